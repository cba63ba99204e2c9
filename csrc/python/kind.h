// A kind of call: a Call (fusednll/core/call.py) in the form that the kernels take it.
#pragma once

#include <string>
#include <vector>

#include "plan/shapes.h"
#include "python/objects.h"

namespace fusednll {

template <class T>
T field(py::handle record, const char* name) {
  return record.attr(name).cast<T>();
}

// Whether float32 would turn it into 0, a denormal or infinity.
bool needs_double(double number);

// Which parameters are parts of one head. Reads a Packing, or None.
struct Packing {
  explicit Packing(py::handle packing);

  bool has(int slot) const { return slots >> slot & 1; }
  int first_slot() const { return slots ? __builtin_ctz(slots) : -1; }  // It stands for the whole head.

  Cut cut{};
  uint32_t slots = 0;
  int parts[kMaxParameters];
};

struct Kind {
  explicit Kind(py::handle call);

  py::object call;
  Formula formula{};
  Packing packing;
  Reduction reduction;
  Dims reduced;
  const Program* program = nullptr;
  Dims along = 0, event = 0;  // As in a Problem.
  DType dtype;                // The loss's.
  bool drop_in, negated, reports;
  bool in_double;     // Whatever the operands are.
  std::string habit;  // Calls that have it in common are expected to get the same upstream gradient.
};

// The sum of the kept elements' weights, as a formula whose one parameter multiplies them.
Formula weight_sum_formula(bool ignore_nan);

}  // namespace fusednll
