// fusednll._native: the plan, and the CPU and CUDA kernels behind it. fusednll/_native.pyi documents it.
#include <pybind11/stl.h>

#include "cpu/run.h"
#include "plan/schedule.h"
#include "python/bindings.h"

namespace py = pybind11;

namespace fusednll {
namespace {

// Below this, giving up the GIL and taking it back costs a visible share of the call.
constexpr int64_t kReleaseGilFrom = 1 << 15;

// Places the launch's partial sums in a tensor from `allocate(count, device)`, and returns that tensor.
py::object attach_workspace(Launch& launch, const Plan& plan, py::handle allocate) {
  if (launch.partials() == 0) return {};
  py::object workspace = allocate(launch.partials(), plan.device);
  Operand operand;
  if (!read_operand(workspace, operand) || !operand.data) {
    throw std::runtime_error("the workspace has no memory");
  }
  launch.place_partials(reinterpret_cast<double*>(operand.data));
  return workspace;
}

int32_t run_cpu(const Plan& plan, py::handle loss, const py::tuple& gradients, py::handle allocate,
                size_t instruction_set, int threads) {
  if (!is_cpu(plan.device)) throw py::value_error("the tensors are not on the CPU");
  const cpu::Kernel& kernel = *cpu::instruction_sets().at(instruction_set).kernel;
  int32_t error = 0;
  const Outputs outputs = plan.read_outputs({loss, gradients});
  Launch launch;
  for (Schedule schedule(plan, outputs, cpu::kTiling); schedule.next(launch);) {
    double
        few_partials[kMaxOutputs * cpu::kTiling.max_blocks];  // Enough for totals, and saves an allocation.
    py::object workspace;
    if (launch.partials() <= int64_t(std::size(few_partials))) {
      launch.place_partials(few_partials);
    } else {
      workspace = attach_workspace(launch, plan, allocate);
    }
    std::optional<py::gil_scoped_release> released;
    if (plan.elements >= kReleaseGilFrom) released.emplace();
    error = std::max(error, cpu::run(launch, kernel, threads));
  }
  return error;
}

}  // namespace
}  // namespace fusednll

PYBIND11_MODULE(_native, module) {
  using namespace fusednll;
  bind_plan(module);
  bind_launch(module);

  py::list instruction_sets;
  for (const cpu::InstructionSet& set : cpu::instruction_sets()) instruction_sets.append(set.name);
  module.attr("instruction_sets") = py::tuple(instruction_sets);
  module.def("run_cpu", run_cpu);
}
