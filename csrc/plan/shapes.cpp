#include "plan/shapes.h"

#include <algorithm>

#include "core/launch.h"

namespace fusednll {
namespace {

// Innermost first, by torch's insertion sort. `compare` gives 0 for two that it cannot tell apart.
template <class Compare>
void order_dimensions(int rank, int* order, Compare compare) {
  for (int dim = 0; dim < rank; ++dim) {
    order[dim] = dim;
    for (int moving = dim, other = dim - 1; other >= 0; --other) {
      const int comparison = compare(order[other], order[moving]);
      if (comparison < 0) break;
      if (comparison > 0) std::swap(order[other], order[moving]), moving = other;
    }
  }
}

// Whether its elements fill a piece of memory, in some order of the dimensions.
bool is_dense(const Strided& x) {
  int64_t stride = 1;
  for (int left = x.rank - std::count(x.sizes, x.sizes + x.rank, 1); left > 0; --left) {
    int dim = 0;
    while (dim < x.rank && (x.sizes[dim] == 1 || x.strides[dim] != stride)) ++dim;
    if (dim == x.rank) return false;
    stride *= x.sizes[dim];
  }
  return true;
}

}  // namespace

bool cut_part(const Strided& head, const Cut& cut, int index, Strided& part) {
  const int64_t dim = cut.dim < 0 ? cut.dim + head.rank : cut.dim;
  if (dim < 0 || dim >= head.rank || index >= cut.parts || (!cut.unbinds && cut.chunks < 1)) return false;
  const int64_t size = head.sizes[dim], step = cut.unbinds ? 1 : (size - 1) / cut.chunks + 1;
  if ((size - 1) / step + 1 != cut.parts) return false;
  part.data = head.data + index * step * head.strides[dim] * size_of(head.dtype);
  part.dtype = head.dtype;
  part.rank = 0;
  for (int each = 0; each < head.rank; ++each) {
    if (each == dim && cut.unbinds) continue;
    part.sizes[part.rank] = each == dim ? std::min(step, size - index * step) : head.sizes[each];
    part.strides[part.rank++] = head.strides[each];
  }
  return true;
}

bool span_elements(Problem& problem, Dims reduced) {
  const int count = problem.formula.slots.spanning();
  for (int slot = 0; slot < count; ++slot) problem.rank = std::max(problem.rank, problem.sources[slot].rank);
  for (int dim = 0; dim < problem.rank; ++dim) {
    int64_t size = 1;
    for (int slot = 0; slot < count; ++slot) {
      const int64_t own = problem.sources[slot].size(dim);
      if (own != 1 && size != 1 && own != size) return false;
      size = std::max(size, own);
    }
    problem.sizes[dim] = size;
    if (size > 1) problem.spanned |= 1u << dim;
    if (__builtin_mul_overflow(problem.elements, size, &problem.elements)) return false;
  }
  problem.reduced = reduced & ((1u << problem.rank) - 1);
  // The first tensor that tells two dimensions apart decides, as in torch.
  order_dimensions(problem.rank, problem.order, [&](int a, int b) {
    for (const Strided* x = problem.sources; x < problem.sources + count; ++x) {
      const int64_t first = x->stride(a), second = x->stride(b);
      if (first != 0 && second != 0 && first != second) return first > second ? 1 : -1;
    }
    return 0;
  });
  return true;
}

bool span_rows(Problem& problem, Dims along, Dims event) {
  if (!along || along >> problem.rank) return false;
  problem.along = along, problem.event = event;
  const Slots slots = problem.formula.slots;
  const int dim = __builtin_ctz(along);
  Strided& position = problem.sources[slots.position()];
  position.rank = dim + 1, position.value = 0;  // In rows of one element it is that number.
  std::fill_n(position.sizes, position.rank, 1);
  std::fill_n(position.strides, position.rank, 1);
  problem.sources[slots.length()].value = position.sizes[0] = problem.sizes[dim];
  problem.formula.sources |= 1u << slots.position() | 1u << slots.length();
  problem.in_double |= problem.sizes[dim] > 1 << 24;  // Beyond that, float32 cannot tell positions apart.
  return true;
}

bool align_with_elements(const Problem& problem, Strided& x) {
  if (x.rank == 0) return true;
  if (x.rank > problem.rank - __builtin_popcount(problem.reduced)) return false;
  const Strided loss_shaped = x;
  x.rank = problem.rank;
  for (int dim = 0, own = 0; dim < x.rank; ++dim) {
    const bool is_reduced = problem.reduced >> dim & 1;
    x.sizes[x.rank - 1 - dim] = is_reduced ? 1 : loss_shaped.size(own);
    x.strides[x.rank - 1 - dim] = is_reduced ? 0 : loss_shaped.stride(own++);
    if (x.size(dim) != 1 && x.size(dim) != problem.sizes[dim]) return false;
  }
  return true;
}

// More dimensions than there are axes fit only if they all merge into one.
bool fits_views(const Problem& problem) {
  if (__builtin_popcount(problem.spanned) <= kMaxAxes) return true;
  for (const Strided& source : problem.sources) {
    int64_t dense_stride = 1;
    for (int position = 0; position < problem.rank && source.rank > 0; ++position) {
      const int dim = problem.order[position];
      if (problem.sizes[dim] > 1 && source.stride(dim) != dense_stride) return false;
      dense_stride *= problem.sizes[dim];
    }
  }
  return problem.reduced == 0 || (problem.reduced & problem.spanned) == problem.spanned;
}

void lay_out_loss(const Problem& problem, Strided& loss) {
  loss.rank = problem.rank - __builtin_popcount(problem.reduced);
  int64_t stride = 1;
  for (int position = 0, kept = 0; position < problem.rank; ++position) {
    const int dim = problem.reduced ? position : problem.order[position];
    if (problem.reduced >> dim & 1) continue;
    const int own = loss.rank - 1 - (problem.reduced ? kept++ : dim);
    loss.sizes[own] = problem.sizes[dim];
    loss.strides[own] = stride;
    stride *= problem.sizes[dim];
  }
}

void lay_out_like(const Strided& input, Strided& gradient) {
  gradient.rank = input.rank;
  std::copy_n(input.sizes, input.rank, gradient.sizes);
  if (is_dense(input)) {  // Autograd adopts a gradient without a copy if its strides are the input's.
    std::copy_n(input.strides, input.rank, gradient.strides);
    return;
  }
  int order[kMaxRank];
  order_dimensions(input.rank, order, [&](int a, int b) {
    const int64_t first = input.strides[input.rank - 1 - a], second = input.strides[input.rank - 1 - b];
    if (first == 0 || second == 0) return 0;
    return first == second ? int(input.size(a) > input.size(b)) : first > second ? 1 : -1;
  });
  int64_t stride = 1;
  for (int position = 0; position < input.rank; ++position) {
    gradient.strides[input.rank - 1 - order[position]] = stride;
    stride *= input.size(order[position]);
  }
}

}  // namespace fusednll
