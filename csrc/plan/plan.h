// From a described call and its operands to launches, for every backend.
//
// A plan is made afresh for each forward and each backward. That takes about as long as hashing the shapes
// would, so there is no cache to miss when shapes change, and no pointer or alignment is ever stale.
#pragma once

#include <memory>
#include <memory_resource>
#include <string>
#include <vector>

#include "plan/operand.h"

namespace fusednll {

// Everything about a call but its operands.
struct Recipe {
  Formula formula;
  Reduction reduction;
  Dims reduced;  // For kSum and kMean.
  DType dtype;   // The loss's.
  int inputs;
  bool drop_in;
  pybind11::tuple names;  // Of each source, for errors.
};

// The tensors to fill. A None is not wanted.
struct Request {
  pybind11::handle loss;
  pybind11::tuple gradients;
};

class Plan : public Problem {
 public:
  static void* operator new(size_t bytes) { return pool().allocate(bytes); }
  static void operator delete(void* memory, size_t bytes) { pool().deallocate(memory, bytes); }

  // `operands` are the family's inputs and then, optionally, mask, weight and total weight; `upstream` is a
  // tensor of the loss's shape or a number. Null if the kernels cannot take them.
  static std::unique_ptr<Plan> make(const Recipe& recipe, const pybind11::tuple& operands,
                                    pybind11::handle upstream);

  Outputs read_outputs(const Request& request) const;

  void guess_upstream(double value) {
    upstream = pybind11::float_(value);
    read(formula.slots.upstream(), upstream);
  }

  pybind11::tuple shape() const;  // The elements'.
  pybind11::object empty_loss();
  // `torch.empty_like` for each argument that is needed, and None for the others.
  pybind11::tuple empty_gradients(const pybind11::tuple& arguments, const pybind11::tuple& needed);

  pybind11::object device;
  pybind11::tuple operands;  // Keeps the pointers alive.
  pybind11::object upstream;
  bool differentiable = false;

 private:
  // A tensor that the plan allocated, and so need not examine.
  struct OwnOutput {
    pybind11::object tensor;
    char* data;
  };

  // Plans and launches are too large for malloc's quick path. The GIL guards it.
  static std::pmr::memory_resource& pool();

  bool read(int source, pybind11::handle object);
  bool broadcast();
  void order_dimensions();
  bool fits_views() const;
  Strided align_with_elements(const Strided& loss_shaped) const;

  Operand loss_layout() const;
  Strided read_output(int output, pybind11::handle tensor) const;

  Recipe recipe_;
  OwnOutput own_outputs_[kMaxOutputs];
};

}  // namespace fusednll
