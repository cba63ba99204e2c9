// The one guard before every pointer: what a kernel may know of a Python tensor or number.
#pragma once

#include <pybind11/pybind11.h>

#include <optional>

#include "core/dtype.h"

namespace fusednll {

constexpr int kMaxRank = 16;

struct Operand {
  char* data = nullptr;  // Null for a number.
  double value = 1;      // What an absent operand stands for.
  DType dtype = DType::kFloat32;
  int rank = 0;
  int64_t sizes[kMaxRank], strides[kMaxRank];
  pybind11::object device;  // Null for a number.

  // Dimensions are counted from the last, as broadcasting aligns them.
  int64_t size(int dim) const { return dim < rank ? sizes[rank - 1 - dim] : 1; }
  int64_t stride(int dim) const { return size(dim) == 1 ? 0 : strides[rank - 1 - dim]; }
};

// False if the object is not a number or a non-empty tensor whose values lie plainly in its storage.
// Throws if the tensor reaches past its storage, which torch's own operators would not survive either.
bool read_operand(pybind11::handle object, Operand& operand);

bool requires_grad(pybind11::handle tensor);
bool is_cpu(pybind11::handle device);

}  // namespace fusednll
