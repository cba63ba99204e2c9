// The sum or mean of a `log_prob` that torch computed on the CPU, negated, and its gradient.
//
// The engine can do this too, but torch's operators have pushed its code out of the caches by then, and it
// takes as long as a small `log_prob`. So the usual case has these two flat loops, and the rest is declined.
#include <algorithm>
#include <vector>

#include "math/lane.h"
#include "python/bindings.h"
#include "python/blocks.h"
#include "python/tensor.h"

namespace fusednll::flat {
namespace {

constexpr int64_t kLanes = 8;

// The number of elements of a contiguous tensor on the CPU, and 0 for anything else.
int64_t read_flat(py::handle object, Strided& tensor, py::handle& device) {
  if (!read_tensor(object, tensor, device) || !is_cpu(device)) return 0;
  int64_t elements = 1;
  for (int dim = 0; dim < tensor.rank; elements *= tensor.size(dim++)) {
    if (tensor.size(dim) != 1 && tensor.stride(dim) != elements) return 0;
  }
  return elements;
}

bool is_wide(DType dtype) { return dtype == DType::kFloat32 || dtype == DType::kFloat64; }

// A branch would be mispredicted all through a random mask.
template <class T>
T or_zero(char is_kept, T x) {
  using Bits = typename Format<T>::Bits;
  return bit_cast<T>(bit_cast<Bits>(x) & -Bits(is_kept != 0));
}

struct Sum {
  double values = 0;
  int64_t count = 0;

  void add(const Sum& other) { values += other.values, count += other.count; }
};

// `kept` may be null.
template <class T>
Sum sum_chunk(const T* x, const char* kept, int count) {
  T chosen[kChunk];
  int kept_count = count;
  if (kept) {
    kept_count = 0;
    for (int i = 0; i < count; ++i) chosen[i] = or_zero(kept[i], x[i]), kept_count += kept[i] != 0;
    x = chosen;
  }
  double lanes[kLanes] = {}, sum = 0;
  int done = 0;
  for (; done + kLanes <= count; done += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] += x[done + lane];
  }
  for (; done < count; ++done) sum += x[done];
  for (const double each : lanes) sum += each;
  return {sum, kept_count};
}

// The blocks are added in order, so the bits do not depend on the threads.
template <class T>
Sum sum_kept(const T* x, const char* kept, int64_t elements) {
  const auto sum_block = [&](int64_t first, int64_t end) {
    Sum sum;
    for (; first < end; first += kChunk) {
      sum.add(sum_chunk(x + first, kept ? kept + first : nullptr, std::min(kChunk, end - first)));
    }
    return sum;
  };
  if (elements <= kBlock) return sum_block(0, elements);
  std::vector<Sum> blocks(divide_up(elements, kBlock));
  for_blocks(elements, [&](int64_t first, int64_t end) { blocks[first / kBlock] = sum_block(first, end); });
  Sum sum;
  for (const Sum& each : blocks) sum.add(each);
  return sum;
}

template <class Visitor>
void visit_wide(DType dtype, Visitor visitor) {
  dtype == DType::kFloat32 ? visitor(float{}) : visitor(double{});
}

py::object negated_total(Objects arguments) {
  Strided values, mask, loss;
  py::handle device;
  const int64_t elements = read_flat(arguments[0], values, device);
  if (!elements || !is_wide(values.dtype)) return {};
  py::object kept = py::reinterpret_borrow<py::object>(arguments[1]);
  if (!kept.is_none()) {
    if (read_flat(kept, mask, device) != elements || mask.dtype != DType::kBool) return {};
    kept = savable(kept);
  }
  loss.dtype = values.dtype;
  const py::object result = allocate(loss, device);
  double divisor = 1;
  visit_wide(values.dtype, [&](auto zero) {
    using T = decltype(zero);
    const Sum sum = sum_kept(reinterpret_cast<const T*>(values.data), mask.data, elements);
    if (is_true(arguments[2]) && sum.count) divisor = sum.count;
    *reinterpret_cast<T*>(loss.data) = T(0 - sum.values / divisor);  // Never -0.
  });
  return checked(PyTuple_Pack(3, result.ptr(), kept.ptr(), py::float_(divisor).ptr()));
}

// With no mask it is one value, expanded to `shape`.
bool lay_out_gradient(py::handle kept, py::handle shape, Strided& mask, Strided& gradient, int64_t& stored) {
  if (kept.is_none()) {
    const Objects sizes = Objects::of(shape);
    if ((gradient.rank = sizes.count) > kMaxRank) return false;
    for (int i = 0; i < sizes.count; ++i)
      gradient.sizes[i] = sizes[i].cast<int64_t>(), gradient.strides[i] = 0;
    stored = 1;
    return true;
  }
  py::handle device;
  stored = read_flat(kept, mask, device);
  gradient = mask;
  return stored && mask.dtype == DType::kBool;
}

py::object negated_total_gradient(Objects arguments) {
  Strided upstream, mask, gradient;
  py::handle device;
  int64_t stored;
  if (read_flat(arguments[0], upstream, device) != 1 || !is_wide(upstream.dtype) ||
      !lay_out_gradient(arguments[1], arguments[2], mask, gradient, stored)) {
    return {};
  }
  const double divisor = arguments[3].cast<double>();
  gradient.dtype = upstream.dtype;
  py::object result = allocate(gradient, device);
  visit_wide(upstream.dtype, [&](auto zero) {
    using T = decltype(zero);
    for_blocks(stored, [&](int64_t first, int64_t end) {
      const T each = *reinterpret_cast<const T*>(upstream.data) / T(-divisor);
      const char is_kept = true, *const kept = mask.data ? mask.data : &is_kept;
      T* const __restrict out = reinterpret_cast<T*>(gradient.data);
      for (int64_t i = first; i < end; ++i) out[i] = or_zero(kept[i], each);
    });
  });
  return result;
}

}  // namespace
}  // namespace fusednll::flat

void fusednll::bind_total(py::module_& module) {
  define_fast<flat::negated_total>(module, "negated_total");
  define_fast<flat::negated_total_gradient>(module, "negated_total_gradient");
}
