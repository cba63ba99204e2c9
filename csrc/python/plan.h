// From a call's operands to a Problem and the tensors that it fills.
//
// A plan is made afresh for each forward and each backward. That takes about as long as hashing the shapes
// would, so there is no cache to miss when shapes change, and no pointer or alignment is ever stale.
#pragma once

#include "plan/backend.h"
#include "python/kind.h"
#include "python/tensor.h"

namespace fusednll {

// Whether a kernel on a GPU has left an error that is yet to be raised.
bool has_pending_error();

// A step that returns false has found operands that the kernels cannot take.
class Plan {
 public:
  // First, with an object for each slot: a tensor, a number or None. They must outlive the plan.
  bool read(Objects operands, const Packing& packing);
  // Second. Any step below may follow.
  bool describe(const Kind& kind);

  // Whether this is a mean whose denominator depends on the data, and was not among the operands.
  bool lacks_denominator() const;
  bool sum_denominator(Backend& backend);
  void widen_for_denominator(const Backend& backend);

  bool read_upstream(py::handle tensor);
  void guess_upstream(double value);

  // An operator's unreduced loss is laid out like its first full-size operand, as its fake kernel foretells.
  py::object new_loss(bool like_an_operand = false);
  // The slot is an input's, or the first of a packed head's.
  py::object new_gradient(int slot);
  void write_gradient_to(int slot, py::handle tensor);  // One from an earlier `new_gradient`.

  // Fills the outputs and reports bad values. `differentiated` has the slots that a backward may ask for.
  void run_forward(Backend& backend, uint32_t differentiated);

  // Calls `visit` with each tensor's slot, in the order of `tensor_slots` in fusednll/core/call.py.
  template <class Visitor>
  static void for_each_slot(uint32_t slots, const Packing& packing, Visitor visit) {
    for (uint32_t left = slots & ~packing.slots; left; left &= left - 1) visit(__builtin_ctz(left));
    if (slots & packing.slots) visit(packing.first_slot());
  }

  Problem problem;
  Outputs outputs;
  py::handle device;
  py::handle objects[kMaxSlots];
  uint32_t tensors = 0, numbers = 0;  // A bit for each slot that holds one.

 private:
  using Reader = decltype(&read_tensor);

  bool read_tensor_on_device(py::handle object, Strided& tensor, Reader reader = read_tensor);
  void lay_out_like_an_operand(Strided& loss) const;
  const Strided& input(int slot) const { return kind_->packing.has(slot) ? head_ : problem.sources[slot]; }
  void lay_out_gradients(uint32_t slots, Outputs& outputs) const;
  uint32_t with_all_parts(uint32_t slots) const;
  void place_gradient(int slot, const Strided& gradient, Outputs& outputs) const;

  const Kind* kind_ = nullptr;
  Strided head_;
  py::object denominator_;
};

}  // namespace fusednll
