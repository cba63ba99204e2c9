// A call once its tensors have been read: plain numbers, with no Python left in them.
#pragma once

#include "core/dtype.h"
#include "plan/program.h"

namespace fusednll {

constexpr int kMaxRank = 16;

enum class Reduction { kNone, kSum, kMean };

// A set of dimensions. Bit k is dimension -1 - k.
using Dims = uint32_t;

// A tensor, or a number.
struct Strided {
  char* data = nullptr;  // Null for a number.
  double value = 1;      // That number, and what an empty slot stands for.
  DType dtype = DType::kFloat32;
  int rank = 0;
  int64_t sizes[kMaxRank], strides[kMaxRank];

  // Dimensions are counted from the last, as broadcasting aligns them.
  int64_t size(int dim) const { return dim < rank ? sizes[rank - 1 - dim] : 1; }
  int64_t stride(int dim) const { return size(dim) == 1 ? 0 : strides[rank - 1 - dim]; }
};

struct Problem {
  Formula formula;                   // Its `outputs` is left to each launch.
  const Program* program = nullptr;  // Null for a plain family.
  Reduction reduction;
  bool drop_in;
  bool in_double;  // The compute type.
  // By slot. The denominator and the upstream gradient are aligned with the elements: where they have the
  // loss's shape, the reduced dimensions are back, with size 1.
  Strided sources[kMaxSlots];

  int64_t elements = 1;
  int rank = 0;
  int64_t sizes[kMaxRank];  // From the last dimension.
  int order[kMaxRank];      // The dimensions, innermost in memory first.
  Dims reduced = 0;         // Those that the loss lacks.
  Dims spanned = 0;         // Those longer than 1.
  Dims along = 0;           // The one that a row program's rows lie along.
  Dims event = 0;           // The same if a row is one outcome: it is reduced, but a mean does not count it.
};

// The tensors to fill, aligned with the elements.
struct Outputs {
  uint32_t wanted = 0;  // A bit for each.
  Strided tensors[kMaxOutputs];
};

}  // namespace fusednll
