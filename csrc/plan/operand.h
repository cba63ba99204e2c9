// The native module's only contact with torch: the guard before every pointer, and new tensors.
#pragma once

#include <pybind11/pybind11.h>

#include "plan/problem.h"

namespace fusednll {

struct Operand : Strided {
  pybind11::object device;  // Null for a number.
};

// Whether its elements fill a piece of memory, in some order of the dimensions.
bool is_dense(const Strided& operand);

// False if the object is not a number or a non-empty tensor whose values lie plainly in its storage.
// Throws if the tensor reaches past its storage, which torch's own operators would not survive either.
bool read_operand(pybind11::handle object, Operand& operand);

// False if the kernels have no such type.
bool read_dtype(pybind11::handle object, DType& dtype);

bool requires_grad(pybind11::handle tensor);
bool is_cpu(pybind11::handle device);

// A new tensor of the operand's sizes, strides, dtype and device. Sets its `data`.
pybind11::object allocate(Operand& operand);
pybind11::object empty_like(pybind11::handle tensor);

}  // namespace fusednll
