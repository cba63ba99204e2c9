// fusednll._native: the plan, and the CPU and CUDA kernels behind it. fusednll/_native.pyi documents it.
#include <pybind11/stl.h>

#include "cpu/run.h"
#include "cuda/runtime.h"
#include "python/bindings.h"

namespace py = pybind11;

namespace fusednll {
namespace {

// Below this, giving up the GIL and taking it back costs a visible share of the call.
constexpr int64_t kReleaseGilFrom = 1 << 15;

int64_t count_partials(const Launch& launch) {
  int64_t count = 0;
  for (const Output& output : launch.outputs) count += output.parts > 1 ? output.parts * output.results : 0;
  return count;
}

void place_partials(Launch& launch, double* next) {
  for (Output& output : launch.outputs) {
    if (output.parts > 1) output.partials = std::exchange(next, next + output.parts * output.results);
  }
}

// Places the launch's partial sums in a tensor from `allocate(count, device)`, and returns that tensor.
py::object attach_workspace(Launch& launch, const Plan& plan, py::handle allocate) {
  if (count_partials(launch) == 0) return {};
  py::object workspace = allocate(count_partials(launch), plan.device);
  Operand operand;
  if (!read_operand(workspace, operand) || !operand.data) {
    throw std::runtime_error("the workspace has no memory");
  }
  place_partials(launch, reinterpret_cast<double*>(operand.data));
  return workspace;
}

int32_t run_cpu(const Plan& plan, py::handle loss, const py::tuple& gradients, py::handle allocate,
                size_t instruction_set, int threads) {
  if (!is_cpu(plan.device)) throw py::value_error("the tensors are not on the CPU");
  const cpu::Kernel& kernel = *cpu::instruction_sets().at(instruction_set).kernel;
  int32_t error = 0;
  for (Launch& launch : plan.schedule({loss, gradients}, cpu::kTiling)) {
    double
        few_partials[kOutputCount * cpu::kTiling.max_blocks];  // Enough for totals, and saves an allocation.
    py::object workspace;
    if (count_partials(launch) <= int64_t(std::size(few_partials))) {
      place_partials(launch, few_partials);
    } else {
      workspace = attach_workspace(launch, plan, allocate);
    }
    std::optional<py::gil_scoped_release> released;
    if (plan.elements >= kReleaseGilFrom) released.emplace();
    error = std::max(error, cpu::run(launch, kernel, threads));
  }
  return error;
}

#ifdef FUSEDNLL_CUDA_ARCHITECTURES
void run_cuda(const Plan& plan, py::handle loss, const py::tuple& gradients, py::handle allocate, int device,
              uintptr_t stream, uintptr_t error, py::handle upstream, double guess, uintptr_t seen) {
  if (plan.device.attr("type").cast<std::string>() != cuda::device_type()) {
    throw py::value_error("the tensors are not on a GPU");
  }
  Operand witness;
  if (!upstream.is_none() &&
      !(read_operand(upstream, witness) && witness.data && plan.device.equal(witness.device))) {
    throw py::value_error("the upstream gradient has no memory on this device");
  }
  for (Launch& launch : plan.schedule({loss, gradients}, cuda::tiling(plan.in_double))) {
    const py::object workspace = attach_workspace(launch, plan, allocate);
    launch.error = reinterpret_cast<int32_t*>(error);
    launch.recheck = {witness.data, witness.dtype, guess, reinterpret_cast<double*>(seen)};
    cuda::run(launch, device, stream);
  }
}
#endif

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

#ifdef FUSEDNLL_CUDA_ARCHITECTURES
  module.attr("cuda_architectures") = FUSEDNLL_CUDA_ARCHITECTURES;
  module.attr("cuda_device_type") = cuda::device_type();
  module.def("cuda_obstacle", cuda::obstacle);
  module.def("run_cuda", run_cuda);
#else
  module.attr("cuda_architectures") = "";
  module.attr("cuda_device_type") = "cuda";
#endif
}
