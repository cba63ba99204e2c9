// The kernels of the torch.library operators, which have no autograd and make no guess.
#include "python/bindings.h"
#include "python/plan.h"
#include "python/policy.h"

namespace fusednll {
namespace {

// Reads an operator's kind, backend name and operands. The backend, or None.
py::object prepare_operator(Objects arguments, const Kind& kind, Plan& plan) {
  if (!plan.read(Objects::of(arguments[2]), kind.packing) || !plan.describe(kind) ||
      plan.lacks_denominator()) {
    return py::none();
  }
  py::object backend = invoke(policy().choose_backend, plan.device, arguments[1]);
  if (backend.is_none()) return backend;
  plan.widen_for_denominator(backend.cast<Backend&>());
  return backend.cast<Backend&>().takes(plan.problem) ? backend : py::none();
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
  plan.run_forward(backend.cast<Backend&>(), 0);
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

}  // namespace

void bind_operators(py::module_& module) {
  py::class_<Kind>(module, "Kind").def(py::init<py::handle>());
  define_fast<operator_loss>(module, "operator_loss");
  define_fast<operator_gradients>(module, "operator_gradients");
}

}  // namespace fusednll
