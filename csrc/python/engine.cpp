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

  // The operands as forward had them, in `slots`.
  Objects restore(Objects saved, PyObject** slots) const {
    const int count = kind->formula.slots.upstream();
    for (int slot = 0; slot < count; ++slot) slots[slot] = numbers[slot] ? numbers[slot].ptr() : Py_None;
    int next = 0;
    Plan::for_each_slot(tensors, kind->packing, [&](int slot) { slots[slot] = saved[next++].ptr(); });
    return {slots, count};
  }

  std::shared_ptr<const Kind> kind;
  py::object backend_object;
  Backend* backend;
  uint32_t tensors, differentiated;
  py::object numbers[kMaxSlots];
  std::shared_ptr<History> history;
  py::object early_gradients;  // Written during forward,
  double guess = NAN;          // for this upstream gradient,
  uint64_t capture = 0;        // under this capture.
};

py::handle job_attribute() {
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

// As the autograd Function returns them, after a None for its first argument.
py::tuple new_gradients(Plan& plan, const Job& job) {
  return for_slots(job.differentiated, job.kind->packing, 1,
                   [&](int slot) { return plan.new_gradient(slot); });
}

// Has forward write the gradients too, if there is a guess and it would gain.
void guess_gradients(Plan& plan, Job& job) {
  Backend& backend = *job.backend;
  // A recomputed or offloaded forward must not hold gradients: that is the memory its user wants back.
  if (job.kind->reduction == Reduction::kNone || plan.problem.elements < backend.one_pass_from ||
      saved_tensors_are_hooked() || (backend.one_pass_from > 0 && !backend.suits_one_pass(plan.problem))) {
    return;
  }
  job.history = History::of(*job.kind, backend, plan.device);
  if (!job.history || std::isnan(job.guess = job.history->guess())) return;
  job.capture = backend.capture();
  plan.guess_upstream(job.guess);
  job.early_gradients = new_gradients(plan, job);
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
  if (!backend.takes(plan.problem)) return {};
  py::object result = plan.new_loss();
  if (!differentiated) {
    plan.run_forward(backend, 0);
    return result;
  }

  std::unique_ptr<Job> job(new Job{kind, backend_object, &backend, plan.tensors, differentiated});
  for (uint32_t left = plan.numbers; left; left &= left - 1) {
    job->numbers[__builtin_ctz(left)] = py::float_(plan.problem.sources[__builtin_ctz(left)].value);
  }
  guess_gradients(plan, *job);
  plan.run_forward(backend, differentiated);

  const py::tuple saved =
      for_slots(plan.tensors, packing, 0, [&](int slot) { return savable(plan.objects[slot]); });
  const py::object results =
      checked(PyTuple_Pack(3, Job::wrap(std::move(job)).ptr(), saved.ptr(), result.ptr()));
  PyObject* inputs[1 + kMaxInputs] = {results.ptr()};
  size_t count = 1;
  Plan::for_each_slot(differentiated, packing, [&](int slot) { inputs[count++] = plan.objects[slot].ptr(); });
  return checked(PyObject_Vectorcall(policy().record.ptr(), inputs, count, nullptr));
}

// The autograd Function's forward, which `loss` calls once the kernels have run.
py::object record(Objects arguments) {
  const py::handle context = arguments[0];
  const Objects results = Objects::of(arguments[1]);
  py::setattr(context, job_attribute(), results[0]);
  save_for_backward(context, results[1]);
  return py::reinterpret_borrow<py::object>(results[2]);
}

// Null if the kernels cannot give them.
py::object kernel_gradients(Job& job, Objects operands, py::handle upstream) {
  // Taken from the job, so that autograd adopts the buffers without a copy and a second backward gets others.
  py::object gradients = std::move(job.early_gradients);
  if (is_grad_enabled() || is_true(invoke(policy().is_watched))) return {};
  Backend& backend = *job.backend;
  if (gradients && backend.capture() != job.capture) gradients = {};
  if (job.history && !backend.is_asynchronous) {
    Strided values;
    py::handle device;
    if (!read_tensor(upstream, values, device) || !is_cpu(device)) return {};
    const double seen = *job.history->next_cell() = uniform_value(values);
    if (gradients && seen == job.guess) return gradients;
  }

  const Kind& kind = *job.kind;
  Plan plan;
  if (!plan.read(operands, kind.packing) || !plan.describe(kind) || !plan.read_upstream(upstream)) return {};
  plan.widen_for_denominator(backend);
  if (!backend.takes(plan.problem)) return {};
  Pass pass{plan.problem, plan.outputs};
  if (job.history && backend.is_asynchronous) {
    pass.guess = gradients ? job.guess : NAN;
    pass.seen = job.history->next_cell();
  }
  if (gradients) {
    int next = 1;
    Plan::for_each_slot(job.differentiated, kind.packing, [&](int slot) {
      plan.write_gradient_to(slot, Objects::of(gradients)[next++], read_own_tensor);
    });
  } else {
    gradients = new_gradients(plan, job);
  }
  backend.run(pass);
  return gradients;
}

py::object backward(Objects arguments) {
  static const py::handle saved_tensors = PyUnicode_InternFromString("saved_tensors");
  const py::handle context = arguments[0], upstream = arguments[1];
  const py::object capsule = py::getattr(context, job_attribute());
  Job& job = Job::from(capsule);
  // Raises if an input was edited since forward, as any operator's would.
  const py::object saved = py::getattr(context, saved_tensors);
  PyObject* restored[kMaxSlots];
  const Objects operands = job.restore(Objects::of(saved), restored);
  if (py::object gradients = kernel_gradients(job, operands, upstream)) return gradients;

  py::tuple tuple(operands.count);
  for (int slot = 0; slot < operands.count; ++slot) tuple[slot] = operands[slot];
  const py::tuple slots =
      for_slots(job.differentiated, job.kind->packing, 0, [](int slot) { return py::int_(slot); });
  return invoke(policy().differentiate_reference, job.kind->call, tuple, slots, upstream);
}

py::object early_gradients(Objects arguments) {
  return Job::from(py::getattr(arguments[0], job_attribute())).early_gradients;
}

void connect(const py::kwargs& functions) {
  const auto get = [&](const char* name) { return immortal(functions[name]); };
  policy() = {
      get("is_watched"),    get("choose_backend"), get("record"),           get("differentiate_reference"),
      get("raise_pending"), get("raise_error"),    get("make_error_cells"), get("error_cells"),
      get("guess_cells")};
  look_up_torch();
}

}  // namespace

void bind_engine(py::module_& module) {
  define_fast<loss>(module, "loss");
  define_fast<record>(module, "forward");
  define_fast<backward>(module, "backward");
  define_fast<early_gradients>(module, "early_gradients");
  module.attr("backward_method") = checked(PyInstanceMethod_New(module.attr("backward").ptr()));
  module.def("connect", connect);
  module.def("exceeds_storage", exceeds_storage);
  module.def("forget", [] { forget_kinds(), History::forget_all(); });
}

}  // namespace fusednll
