// A whole forward or backward in one call: check, read, plan, allocate and run. fusednll/_native.pyi has the
// arguments. Whatever is unusual is declined, and Python then finds another route or says what is wrong.
#include "python/bindings.h"
#include "python/job.h"
#include "python/known_kinds.h"
#include "python/policy.h"
#include "python/tensor.h"

namespace fusednll {
namespace {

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

  std::unique_ptr<Job> job(new Job{kind, plan.tensors, differentiated, backend_object, &backend});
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

py::object backward(Objects arguments) {
  static const py::handle saved_tensors = PyUnicode_InternFromString("saved_tensors");
  const py::handle context = arguments[0], upstream = arguments[1];
  const py::object capsule = py::getattr(context, job_attribute());
  Job& job = Job::from(capsule);
  // Raises if an input was edited since forward, as any operator's would.
  const py::object saved = py::getattr(context, saved_tensors);
  PyObject* restored[kMaxSlots];
  const Objects operands = job.restore(Objects::of(saved), restored);
  if (is_grad_enabled() || is_true(invoke(policy().is_watched))) {
    job.early_gradients = {};
  } else if (py::object gradients = kernel_gradients(job, operands, upstream)) {
    return gradients;
  }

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
  policy() = {get("is_watched"),
              get("choose_backend"),
              get("record"),
              get("differentiate_reference"),
              get("raise_pending"),
              get("raise_error"),
              get("make_error_cells"),
              get("error_cells"),
              get("has_cuda_graph_trees"),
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
