// What goes from a loss's forward to its backward, eagerly and between the operators of a compiled graph.
#pragma once

#include "python/guess.h"
#include "python/plan.h"

namespace fusednll {

// What backward needs besides the saved tensors. Python holds it in a capsule.
struct Job {
  static constexpr const char* kName = "fusednll.Job";

  static Job& from(py::handle capsule) {
    void* const job = PyCapsule_GetPointer(capsule.ptr(), kName);
    if (!job) throw py::error_already_set();
    return *static_cast<Job*>(job);
  }

  static py::object wrap(std::unique_ptr<Job> job) {
    py::object capsule = checked(PyCapsule_New(job.get(), kName, [](PyObject* self) { delete &from(self); }));
    job.release();
    return capsule;
  }

  // The operands as forward had them, in `slots`.
  Objects restore(Objects saved, PyObject** slots) const {
    const int count = kind->formula.slots.upstream();
    for (int slot = 0; slot < count; ++slot) slots[slot] = numbers[slot] ? numbers[slot].ptr() : Py_None;
    int next = 0;
    Plan::for_each_slot(tensors, kind->packing, [&](int slot) { slots[slot] = saved[next++].ptr(); });
    return {slots, count};
  }

  std::shared_ptr<const Kind> kind;
  uint32_t tensors = 0, differentiated = 0;  // A bit for each slot.
  py::object backend_object;
  Backend* backend = nullptr;
  py::object numbers[kMaxSlots];
  std::shared_ptr<History> history;
  py::object early_gradients;  // Written during forward,
  double guess = NAN;          // for this upstream gradient,
  uint64_t capture = 0;        // under this capture.
};

// The attribute that holds one, of an autograd node or a ticket.
inline py::handle job_attribute() {
  static const py::handle name = PyUnicode_InternFromString("job");
  return name;
}

// A tuple of `leading` Nones, and then of `make(slot)` for each of the slots.
template <class Make>
py::tuple for_slots(uint32_t slots, const Packing& packing, int leading, Make make) {
  py::tuple tuple(leading + __builtin_popcount(slots & ~packing.slots) + bool(slots & packing.slots));
  int next = 0;
  while (next < leading) PyTuple_SET_ITEM(tuple.ptr(), next++, Py_NewRef(Py_None));
  Plan::for_each_slot(slots, packing,
                      [&](int slot) { PyTuple_SET_ITEM(tuple.ptr(), next++, make(slot).release().ptr()); });
  return tuple;
}

// Has forward write the gradients too, if there is a guess and it would gain.
void guess_gradients(Plan& plan, Job& job);

// As the autograd Function returns them, after a None for its first argument. Null if the kernels cannot.
py::object kernel_gradients(Job& job, Objects operands, py::handle upstream);

}  // namespace fusednll
