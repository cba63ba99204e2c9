// Quick looks at dropped elements on the CPU, for likelihoods that have no kernel. In torch's operators they
// would cost as much as a small `log_prob`. fusednll/distributions/harmless.py decides what follows.
#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <limits>
#include <utility>

#include "math/lane.h"
#include "python/bindings.h"
#include "python/blocks.h"
#include "python/tensor.h"

namespace fusednll::flat {
namespace {

// Kinds of unusual value, as bits. Those of kept elements are shifted.
constexpr int kZero = 1, kInfinite = 2, kExtreme = 4, kUnknown = 8, kAnyDropped = 15, kKeptShift = 4;

// Operands that broadcast, with neighbouring dimensions merged where all of them allow it.
template <int N>
class Walk {
 public:
  using Offsets = std::array<int64_t, N>;

  explicit Walk(const std::array<const Strided*, N>& operands) {
    for (int dim = 0; dim < kMaxRank; ++dim) {
      int64_t size = 1;
      Offsets strides;
      bool moves = false, continues = rank_ > 0;
      for (int i = 0; i < N; ++i) {
        size = std::max(size, operands[i]->size(dim));
        strides[i] = operands[i]->stride(dim);
        moves |= strides[i] != 0;
        continues = continues && strides[i] == strides_[rank_ - 1][i] * sizes_[rank_ - 1];
      }
      if (!moves) continue;
      elements_ *= size;
      if (continues) {
        sizes_[rank_ - 1] *= size;
      } else {
        sizes_[rank_] = size, strides_[rank_++] = strides;
      }
    }
  }

  // The union of the bits that `run(offsets, strides, count, bits so far)` gives for each run of elements.
  template <class Run>
  int over_runs(Run run) const {
    std::atomic<int> bits = 0;
    for_blocks(elements_, [&](int64_t first, int64_t end) { bits |= over_range(first, end, run); });
    return bits;
  }

 private:
  template <class Run>
  int over_range(int64_t first, int64_t end, Run run) const {
    int64_t index[kMaxRank] = {};
    Offsets offsets{};
    const auto advance = [&](int dim, int64_t steps) {
      index[dim] += steps;
      for (int i = 0; i < N; ++i) offsets[i] += steps * strides_[dim][i];
    };
    for (int64_t dim = 0, left = first; left; left /= sizes_[dim++]) advance(dim, left % sizes_[dim]);
    for (int bits = 0;;) {
      const int64_t count = std::min({sizes_[0] - index[0], end - first, kChunk});
      bits |= run(offsets, strides_[0], count, bits);
      if ((first += count) == end) return bits;
      advance(0, count);
      for (int dim = 0; index[dim] == sizes_[dim]; ++dim) advance(dim, -sizes_[dim]), advance(dim + 1, 1);
    }
  }

  int rank_ = 0;
  int64_t elements_ = 1, sizes_[kMaxRank] = {1};
  Offsets strides_[kMaxRank] = {};
};

bool read_on_cpu(py::handle object, Strided& tensor) {
  py::handle device;
  return read_tensor(object, tensor, device) && is_cpu(device);
}

bool read_mask(py::handle object, Strided& mask) {
  return read_on_cpu(object, mask) && mask.dtype == DType::kBool;
}

bool add_event(Strided& mask, int event_rank) {
  if (mask.rank + event_rank > kMaxRank) return false;
  for (int i = 0; i < event_rank; ++i) mask.sizes[mask.rank] = 1, mask.strides[mask.rank++] = 0;
  return true;
}

bool broadcasts(const Strided& a, const Strided& b) {
  for (int dim = 0; dim < std::min(a.rank, b.rank); ++dim) {
    if (a.size(dim) != b.size(dim) && a.size(dim) != 1 && b.size(dim) != 1) return false;
  }
  return true;
}

template <class Stored>
auto as_floating(Stored x) {
  if constexpr (std::is_same_v<Stored, BFloat16>) {
    return bit_cast<float>(uint32_t(x) << 16);
  } else {
    return std::conditional_t<std::is_same_v<Stored, double>, double, float>(x);
  }
}

// Sizes in [2^-32, 2^32) are ordinary: a product or quotient of three fits float32. Their exponents, counted
// from the least, fit six bits, so that many values are tested with a subtraction and an OR for each.
template <class T>
struct Exponents {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  static constexpr int kShift = std::numeric_limits<T>::digits - 1;
  static constexpr Bits kLeast = Bits(std::numeric_limits<T>::max_exponent - 1 - 32) << kShift;

  static Bits of(T x) { return bit_cast<Bits>(x) - kLeast; }
  static bool are_ordinary(Bits joined) { return joined << 1 >> (kShift + 7) == 0; }
};

template <bool kAllowsZero, class Stored>
bool are_ordinary(const Stored* values, int64_t stride, int64_t count) {
  using Test = Exponents<decltype(as_floating(Stored{}))>;
  using Bits = typename Test::Bits;
  Bits joined = 0;
  const auto join = [&](auto x) {
    const Bits bits = Test::of(x);
    joined |= bits & -Bits(!kAllowsZero | (bits != Test::of(0)));
  };
  if (stride == 1) {
    for (int64_t i = 0; i < count; ++i) join(as_floating(values[i]));
  } else {
    for (int64_t i = 0; i < count; ++i) join(as_floating(values[i * stride]));
  }
  return Test::are_ordinary(joined);
}

template <class T>
int kind_of(T x) {
  const int zero = -(x == 0), infinite = -(std::fabs(x) == T(INFINITY)), nan = -(x != x);
  const int extreme = ~(zero | infinite | nan | -Exponents<T>::are_ordinary(Exponents<T>::of(x)));
  return (zero & kZero) | (infinite & kInfinite) | (extreme & kExtreme) | (nan & kUnknown);
}

template <class Stored>
bool has_unusual(const Strided& values) {
  return Walk<1>({&values}).over_runs([&](auto offsets, auto strides, int64_t count, int found) {
    const Stored* const x = reinterpret_cast<const Stored*>(values.data) + offsets[0];
    return found || !are_ordinary<false>(x, strides[0], count);
  });
}

template <class Stored>
int kinds_in(const Strided& values, const Strided& mask) {
  return Walk<2>({&values, &mask}).over_runs([&](auto offsets, auto strides, int64_t count, int found) {
    const Stored* const x = reinterpret_cast<const Stored*>(values.data) + offsets[0];
    constexpr int kBothZeros = kZero | kZero << kKeptShift;
    if ((found & kBothZeros) == kBothZeros ? are_ordinary<true>(x, strides[0], count)
                                           : are_ordinary<false>(x, strides[0], count)) {
      return 0;
    }
    const char* const kept = mask.data + offsets[1];
    int in_dropped = 0, in_kept = 0;
    for (int64_t i = 0; i < count; ++i) {
      const int kind = kind_of(as_floating(x[i * strides[0]])), dropped = -(kept[i * strides[1]] == 0);
      in_dropped |= kind & dropped, in_kept |= kind & ~dropped;
    }
    return in_dropped | in_kept << kKeptShift;
  });
}

// Gives the mask the dimensions of an event, or else broadcasts it. False if its entries are not the values'.
bool line_up(Strided& mask, const Strided& values) {
  if (values.rank >= mask.rank && std::equal(mask.sizes, mask.sizes + mask.rank, values.sizes)) {
    return add_event(mask, values.rank - mask.rank);
  }
  return values.rank <= mask.rank && broadcasts(values, mask);
}

// The kinds among the dropped values, and shifted those among the kept ones.
int unusual_values(const Strided& values, Strided mask) {
  // Ordinary values overflow float16 too easily to vouch for any.
  if (values.dtype == DType::kFloat16) return kUnknown;
  int bits = 0;
  visit(values.dtype, [&](auto stored) {
    using Stored = decltype(stored);
    if (values.dtype == DType::kBool || !has_unusual<Stored>(values)) return;
    if (line_up(mask, values)) {
      bits = kinds_in<Stored>(values, mask);
    } else {  // Each value may belong to elements of both sorts.
      char dropped = 0;
      mask.data = &dropped, mask.rank = 0;
      bits = kinds_in<Stored>(values, mask) * (1 | 1 << kKeptShift);
    }
  });
  return bits;
}

bool is_one_value(const Strided& values) {
  for (int dim = 0; dim < values.rank; ++dim) {
    if (values.stride(dim)) return false;
  }
  return true;
}

// Numbers, strings and shapes.
bool holds_nothing(PyObject* object) {
  if (PyTuple_Check(object)) {
    const Objects items = Objects::of(object);
    return std::all_of(items.items, items.items + items.count, [](PyObject* x) { return PyLong_Check(x); });
  }
  return object == Py_None || PyLong_Check(object) || PyFloat_Check(object) || PyUnicode_Check(object);
}

py::object look_at(Objects arguments) {
  const py::handle held = arguments[0], matrices = arguments[2];
  if (!PyDict_Check(held.ptr())) throw py::type_error("expected a dict");
  Strided mask;
  if (!read_mask(arguments[1], mask)) return {};
  py::list others;
  PyObject *name, *each;
  for (Py_ssize_t position = 0; PyDict_Next(held.ptr(), &position, &name, &each);) {
    if (holds_nothing(each)) continue;
    if (Strided values; !read_on_cpu(each, values)) {
      others.append(each);
    } else if (const int found = unusual_values(values, mask); found & kAnyDropped) {
      // Flags, open bounds, triangles and a value that all elements share have such entries by design, and
      // then kept elements have them too.
      if (found & kAnyDropped & ~(found >> kKeptShift & ~kUnknown)) return {};
      if (requires_grad(each) && !is_one_value(values) && !matrices.contains(py::handle(name))) return {};
    }
  }
  return std::move(others);
}

py::object has_suspect_losses(Objects arguments) {
  Strided losses, mask;
  const float limit = arguments[2].cast<float>();
  if (!read_on_cpu(arguments[0], losses) || losses.dtype == DType::kFloat16 || !is_floating(losses.dtype) ||
      !read_mask(arguments[1], mask) || !broadcasts(losses, mask)) {
    return py::bool_(true);
  }
  int is_suspect = 0;
  visit_floating(losses.dtype, [&](auto stored) {
    is_suspect = Walk<2>({&losses, &mask}).over_runs([&](auto offsets, auto strides, int64_t count, int) {
      const auto* const x = reinterpret_cast<const decltype(stored)*>(losses.data) + offsets[0];
      const char* const kept = mask.data + offsets[1];
      const auto is_large = [&](int64_t i) { return !(std::fabs(as_floating(x[i])) < limit); };
      int found = 0;
      if (strides[0] == 1) {
        for (int64_t i = 0; i < count; ++i) found |= is_large(i);
        if (!std::exchange(found, 0)) return 0;
      }
      for (int64_t i = 0; i < count; ++i) found |= int(is_large(i * strides[0])) & !kept[i * strides[1]];
      return found;
    });
  });
  return py::bool_(is_suspect);
}

// Narrows `values` to its first kept element or event. False if there is none.
bool narrow_to_first_kept(Strided& values, const Strided& mask, const char* kept, int dim) {
  if (dim < 0) return *kept;
  const int64_t count = mask.stride(dim) ? mask.size(dim) : 1;
  for (int64_t i = 0; i < count; ++i, kept += mask.stride(dim)) {
    if (!narrow_to_first_kept(values, mask, kept, dim - 1)) continue;
    values.data += i * values.stride(dim) * size_of(values.dtype);
    if (mask.size(dim) > 1 && dim < values.rank) values.sizes[values.rank - 1 - dim] = 1;
    return true;
  }
  return false;
}

template <class Bits>
void select(const Strided& mask, const Strided& values, const Strided& stand_ins, const Strided& out) {
  Walk<4>({&mask, &values, &stand_ins, &out}).over_runs([&](auto offsets, auto strides, int64_t count, int) {
    const char* const kept = mask.data + offsets[0];
    const Bits* const x = reinterpret_cast<const Bits*>(values.data) + offsets[1];
    const Bits* const other = reinterpret_cast<const Bits*>(stand_ins.data) + offsets[2];
    Bits* const __restrict chosen = reinterpret_cast<Bits*>(out.data) + offsets[3];
    // A branch would be mispredicted all through a random mask.
    const auto choose = [](char is_kept, Bits a, Bits b) { return b ^ ((a ^ b) & -Bits(is_kept != 0)); };
    if (strides[0] == 1 && strides[1] == 1 && strides[2] == 0) {
      for (int64_t i = 0; i < count; ++i) chosen[i] = choose(kept[i], x[i], *other);
    } else {
      for (int64_t i = 0; i < count; ++i) {
        chosen[i] = choose(kept[i * strides[0]], x[i * strides[1]], other[i * strides[2]]);
      }
    }
    return 0;
  });
}

py::object with_stand_ins(Objects arguments) {
  Strided values, mask, stand_ins, out;
  py::handle device;
  if (!read_tensor(arguments[0], values, device) || !is_cpu(device) || !read_mask(arguments[1], mask) ||
      !add_event(mask, arguments[2].cast<int>()) || !broadcasts(values, mask)) {
    return {};
  }
  if (arguments[3].is_none()) {
    stand_ins = values;
    if (!narrow_to_first_kept(stand_ins, mask, mask.data, mask.rank - 1)) return {};
  } else if (!read_on_cpu(arguments[3], stand_ins) || stand_ins.dtype != values.dtype) {
    return {};
  }
  out.dtype = values.dtype;
  out.rank = std::max(values.rank, mask.rank);
  if (stand_ins.rank > out.rank) return {};
  for (int64_t dim = 0, stride = 1; dim < out.rank; ++dim) {
    const int64_t size = std::max(values.size(dim), mask.size(dim));
    if (stand_ins.size(dim) != 1 && stand_ins.size(dim) != size) return {};
    out.sizes[out.rank - 1 - dim] = size, out.strides[out.rank - 1 - dim] = stride;
    stride *= size;
  }
  py::object result = allocate(out, device);
  switch (size_of(out.dtype)) {
    case 1: select<uint8_t>(mask, values, stand_ins, out); break;
    case 2: select<uint16_t>(mask, values, stand_ins, out); break;
    case 4: select<uint32_t>(mask, values, stand_ins, out); break;
    default: select<uint64_t>(mask, values, stand_ins, out);
  }
  return result;
}

}  // namespace
}  // namespace fusednll::flat

void fusednll::bind_dropped(py::module_& module) {
  define_fast<flat::look_at>(module, "look_at");
  define_fast<flat::has_suspect_losses>(module, "has_suspect_losses");
  define_fast<flat::with_stand_ins>(module, "with_stand_ins");
}
