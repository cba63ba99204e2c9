// A whole forward or backward in one call: check, read, plan, allocate and run. fusednll/_native.pyi has the
// arguments. Whatever is unusual is declined, and Python then finds another route or says what is wrong.
#include "python/bindings.h"
#include "python/guess.h"
#include "python/known_kinds.h"
#include "python/policy.h"
#include "python/tensor.h"

namespace fusednll {
namespace {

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

  // An object for each slot, as forward had them.
  void restore(Objects saved, PyObject** operands) const {
    for (int slot = 0; slot < kind->formula.slots.upstream(); ++slot) {
      operands[slot] = numbers[slot] ? numbers[slot].ptr() : Py_None;
    }
    int next = 0;
    Plan::for_each_slot(tensors, kind->packing, [&](int slot) { operands[slot] = saved[next++].ptr(); });
  }

  std::shared_ptr<const Kind> kind;
  py::object backend_object;
  Backend* backend;
  uint32_t tensors, differentiated;
  py::object numbers[kMaxSlots];
  std::shared_ptr<History> history;
  double guess = NAN;  // For which forward wrote the gradients.
  uint64_t capture = 0;
};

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

// As the autograd Function returns them, after a None for its first argument.
py::tuple new_gradients(Plan& plan, const Job& job) {
  return for_slots(job.differentiated, job.kind->packing, 1,
                   [&](int slot) { return plan.new_gradient(slot); });
}

void run_forward(Plan& plan, const Kind& kind, Backend& backend, uint32_t differentiated) {
  Pass pass{plan.problem, plan.outputs};
  if (kind.reports) {
    invoke(policy().raise_pending);
    if (backend.is_asynchronous) {
      pass.error = static_cast<int32_t*>(address_from(invoke(policy().error_cell, plan.device)));
    }
  }
  pass.differentiated = plan.with_all_parts(differentiated);
  pass.lay_out_gradients = [&plan, differentiated](Outputs& outputs) {
    plan.lay_out_gradients(differentiated, outputs);
  };
  const int32_t error = backend.run(pass);
  if (error && kind.reports) invoke(policy().raise_error, py::int_(error));
}

// The gradients, if forward is to write them.
py::object guess_gradients(Plan& plan, Job& job) {
  Backend& backend = *job.backend;
  // A recomputed or offloaded forward must not hold gradients: that is the memory its user wants back.
  if (job.kind->reduction == Reduction::kNone || plan.problem.elements < backend.one_pass_from ||
      saved_tensors_are_hooked() || (backend.one_pass_from > 0 && !backend.suits_one_pass(plan.problem))) {
    return py::none();
  }
  job.history = History::of(*job.kind, backend, plan.device);
  if (!job.history || std::isnan(job.guess = job.history->guess())) return py::none();
  job.capture = backend.capture();
  plan.guess_upstream(job.guess);
  return new_gradients(plan, job);
}

py::object loss(Objects arguments) {
  const py::handle options = arguments[0], call = arguments[1];
  const Packing packing(arguments[2]);
  Plan plan;
  if (is_true(invoke(policy().is_watched)) || !plan.read(arguments.from(3), packing)) return {};
  uint32_t differentiated = 0;
  if (is_grad_enabled()) {
    Plan::for_each_slot(plan.tensors, packing, [&](int slot) {
      differentiated |= uint32_t(requires_grad(plan.objects[slot])) << slot;
    });
  }
  const std::shared_ptr<const Kind> kind = find_kind(options, call, arguments[2], plan, differentiated);
  if (!kind || kind->packing.slots != packing.slots || !plan.describe(*kind)) return {};
  if (differentiated >> kind->formula.slots.inputs()) return {};
  py::object backend_object = invoke(policy().choose_backend, plan.device);
  if (backend_object.is_none()) return {};
  Backend& backend = backend_object.cast<Backend&>();

  if (plan.lacks_denominator() && !plan.sum_denominator(backend)) return {};
  plan.widen_for_denominator(backend);
  py::object result = plan.new_loss();
  if (!differentiated) {
    run_forward(plan, *kind, backend, 0);
    return result;
  }

  std::unique_ptr<Job> job(new Job{kind, backend_object, &backend, plan.tensors, differentiated});
  for (uint32_t left = plan.numbers; left; left &= left - 1) {
    job->numbers[__builtin_ctz(left)] = py::float_(plan.problem.sources[__builtin_ctz(left)].value);
  }
  const py::object early = guess_gradients(plan, *job);
  run_forward(plan, *kind, backend, differentiated);

  const py::tuple saved =
      for_slots(plan.tensors, packing, 0, [&](int slot) { return savable(plan.objects[slot]); });
  const py::object results =
      checked(PyTuple_Pack(4, Job::wrap(std::move(job)).ptr(), early.ptr(), saved.ptr(), result.ptr()));
  PyObject* inputs[1 + kMaxInputs] = {results.ptr()};
  size_t count = 1;
  Plan::for_each_slot(differentiated, packing, [&](int slot) { inputs[count++] = plan.objects[slot].ptr(); });
  return checked(PyObject_Vectorcall(policy().record.ptr(), inputs, count, nullptr));
}

py::object backward(Objects arguments) {
  const Job& job = Job::from(arguments[0]);
  const py::handle upstream = arguments[2];
  Backend& backend = *job.backend;
  if (is_grad_enabled() || is_true(invoke(policy().is_watched))) return {};
  py::object gradients;
  if (!arguments[3].is_none() && backend.capture() == job.capture) {
    gradients = py::reinterpret_borrow<py::object>(arguments[3]);
  }
  if (job.history && !backend.is_asynchronous) {
    Strided values;
    if (!read_tensor(upstream, values) || !is_cpu(device_of(upstream))) return {};
    const double seen = *job.history->next_cell() = uniform_value(values);
    if (gradients && seen == job.guess) return gradients;
  }

  const Kind& kind = *job.kind;
  PyObject* operands[kMaxSlots];
  job.restore(Objects::of(arguments[1]), operands);
  Plan plan;
  if (!plan.read({operands, kind.formula.slots.upstream()}, kind.packing) || !plan.describe(kind) ||
      !plan.read_upstream(upstream)) {
    return {};
  }
  plan.widen_for_denominator(backend);
  Pass pass{plan.problem, plan.outputs};
  if (job.history && backend.is_asynchronous) {
    pass.guess = gradients ? job.guess : NAN;
    pass.seen = job.history->next_cell();
  }
  if (gradients) {
    int next = 1;
    Plan::for_each_slot(job.differentiated, kind.packing,
                        [&](int slot) { plan.write_gradient_to(slot, Objects::of(gradients)[next++]); });
  } else {
    gradients = new_gradients(plan, job);
  }
  backend.run(pass);
  return gradients;
}

py::object unpack(Objects arguments) {
  const Job& job = Job::from(arguments[0]);
  PyObject* operands[kMaxSlots];
  job.restore(Objects::of(arguments[1]), operands);
  py::tuple restored(job.kind->formula.slots.upstream());
  for (size_t slot = 0; slot < restored.size(); ++slot) restored[slot] = py::handle(operands[slot]);
  const py::tuple slots =
      for_slots(job.differentiated, job.kind->packing, 0, [](int slot) { return py::int_(slot); });
  return py::make_tuple(job.kind->call, restored, slots);
}

// Reads an operator's kind, backend name and operands. The backend, or None.
py::object prepare_operator(Objects arguments, const Kind& kind, Plan& plan) {
  if (!plan.read(Objects::of(arguments[2]), kind.packing) || !plan.describe(kind) ||
      plan.lacks_denominator()) {
    return py::none();
  }
  py::object backend = invoke(policy().choose_backend, plan.device, arguments[1]);
  if (!backend.is_none()) plan.widen_for_denominator(backend.cast<Backend&>());
  return backend;
}

py::object operator_loss(Objects arguments) {
  const Kind& kind = arguments[0].cast<const Kind&>();
  Plan plan;
  const py::object backend = prepare_operator(arguments, kind, plan);
  if (backend.is_none()) return {};
  py::object result = py::reinterpret_borrow<py::object>(arguments[3]);
  if (result.is_none()) {
    result = plan.new_loss();
  } else {
    plan.write_loss_to(result);
  }
  run_forward(plan, kind, backend.cast<Backend&>(), 0);
  return result;
}

py::object operator_gradients(Objects arguments) {
  const Kind& kind = arguments[0].cast<const Kind&>();
  Plan plan;
  const py::object backend = prepare_operator(arguments, kind, plan);
  if (backend.is_none() || !plan.read_upstream(arguments[3])) return py::bool_(false);
  const Objects slots = Objects::of(arguments[4]), gradients = Objects::of(arguments[5]);
  for (int i = 0; i < slots.count; ++i) plan.write_gradient_to(slots[i].cast<int>(), gradients[i]);
  if (slots.count) backend.cast<Backend&>().run({plan.problem, plan.outputs});
  return py::bool_(true);
}

void connect(const py::kwargs& functions) {
  const auto get = [&](const char* name) { return immortal(functions[name]); };
  policy() = {get("is_watched"),  get("choose_backend"), get("record"),     get("raise_pending"),
              get("raise_error"), get("error_cell"),     get("guess_cells")};
}

}  // namespace

void bind_engine(py::module_& module) {
  py::class_<Kind>(module, "Kind").def(py::init<py::handle>());
  define_fast<loss>(module, "loss");
  define_fast<backward>(module, "backward");
  define_fast<unpack>(module, "unpack");
  define_fast<operator_loss>(module, "operator_loss");
  define_fast<operator_gradients>(module, "operator_gradients");
  module.def("connect", connect);
  module.def("exceeds_storage", exceeds_storage);
  module.def("forget", [] { forget_kinds(), History::forget_all(); });
}

}  // namespace fusednll
