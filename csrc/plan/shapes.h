// Broadcasting, the order of dimensions in memory, and the layouts of parts and outputs.
#pragma once

#include "plan/problem.h"

namespace fusednll {

// How a packed head is cut.
struct Cut {
  int64_t dim;
  int64_t chunks;  // Unless it unbinds.
  bool unbinds;
  int parts;
};

// False if the head, as it is now, does not have that many parts.
bool cut_part(const Strided& head, const Cut& cut, int index, Strided& part);

// Finds the elements that the sources span. False if they do not broadcast.
bool span_elements(Problem& problem, Dims reduced);

// Then gives a row program its `position` and `length`. False if the elements lack that dimension.
bool span_rows(Problem& problem, Dims along, Dims event);

// Gives a tensor that broadcasts to the loss's shape the reduced dimensions back. False if it does not.
bool align_with_elements(const Problem& problem, Strided& loss_shaped);

// Whether every source can be indexed with kMaxAxes axes.
bool fits_views(const Problem& problem);

// These set sizes and strides. An unreduced loss follows its inputs' order, and a reduced one is contiguous.
void lay_out_loss(const Problem& problem, Strided& loss);
// As `torch.empty_like` does, which is what a compiled graph expects of a gradient.
void lay_out_like(const Strided& input, Strided& gradient);

// Whether `holds` does for each value of a floating tensor in host memory.
template <class Stored, class Predicate>
bool all_values(const Strided& x, const Stored* values, Predicate holds, int dim = 0) {
  if (dim == x.rank) return holds(*values);
  const int64_t count = x.strides[dim] == 0 ? 1 : x.sizes[dim];
  for (int64_t i = 0; i < count; ++i, values += x.strides[dim]) {
    if (!(dim + 1 == x.rank ? holds(*values) : all_values(x, values, holds, dim + 1))) return false;
  }
  return true;
}

}  // namespace fusednll
