#include <pybind11/stl.h>

#include <algorithm>
#include <optional>

#include "cpu/loaded_loops.h"
#include "cpu/run.h"
#include "plan/backend.h"
#include "plan/passes.h"
#include "plan/registry.h"
#include "plan/schedule.h"
#include "python/bindings.h"
#include "python/tensor.h"

namespace fusednll {
namespace {

// Below this, giving up the GIL and taking it back costs a visible share of the call.
constexpr int64_t kReleaseGilFrom = 1 << 15;

class CpuBackend : public Backend {
 public:
  CpuBackend(py::object device, py::object load_loops)
      : device_(std::move(device)), load_loops_(std::move(load_loops)) {
    if (!is_cpu(device_)) throw py::value_error("the device is not the CPU");
  }

  bool takes(const Problem& problem) override {
    if (!problem.program) return has_loops(problem.formula, problem.in_double);
    const auto is_own = [](const auto& step) {
      return step.kind == StepKind::kFamily && definition_of(step.index).is_own;
    };
    if (std::none_of(problem.program->steps.begin(), problem.program->steps.end(), is_own)) return true;
    FormulaKind everything = problem.formula;
    everything.outputs = ~0u;
    Steps steps;
    problem.program->specialise(everything, steps);
    return std::all_of(steps.begin(), steps.end(), [&](const Step& step) {
      return step.kind != StepKind::kFamily || has_loops(step.formula, problem.in_double);
    });
  }

  int32_t run(const Pass& pass) override {
    if (!pass.problem.formula.slots.statistics) return run_launches(pass.problem, pass.outputs);
    return run_in_passes(pass.problem, pass.outputs);
  }

  uint64_t capture() override { return pretended_capture; }

  size_t instruction_set = 0;
  uint64_t pretended_capture = 0;  // For tests. Nothing captures CPU kernels.

 private:
  const cpu::Kernel& kernel() const { return *cpu::instruction_sets().at(instruction_set).kernel; }

  // Has Python compile and load those of a user's family.
  bool has_loops(const FormulaKind& formula, bool in_double) {
    if (!definition_of(formula.family).is_own) return true;
    const cpu::Kernel& chosen = kernel();
    if (cpu::find_loaded_loops(chosen, formula, in_double)) return true;
    const auto address = load_loops_(formula, in_double, chosen.instruction_set).cast<uintptr_t>();
    if (address) cpu::add_loaded_loops(chosen, formula, in_double, reinterpret_cast<const void*>(address));
    return address;
  }

  int32_t run_in_passes(const Problem& problem, const Outputs& outputs) {
    RowPasses passes(problem, outputs);
    double* statistics = nullptr;
    const py::object workspace = allocate_doubles(passes.doubles(), device_, statistics);
    passes.place(reinterpret_cast<char*>(statistics));
    int32_t error = 0;
    while (passes.next()) error = std::max(error, run_launches(passes.problem, passes.outputs));
    return error;
  }

  int32_t run_launches(const Problem& problem, const Outputs& outputs) {
    int32_t error = 0;
    Launch launch;
    for (Schedule schedule(problem, outputs, cpu::kTiling); schedule.next(launch);) {
      double few[kMaxOutputs * cpu::kTiling.max_blocks];  // Enough for totals, and saves an allocation.
      double* partials = few;
      py::object workspace;
      if (launch.partials() > int64_t(std::size(few))) {
        workspace = allocate_doubles(launch.partials(), device_, partials);
      }
      launch.place_partials(partials);
      // A new thread does not inherit torch's thread count, so it is asked for every time.
      const int threads = launch.grid.blocks() > 1 ? thread_count() : 1;
      std::optional<py::gil_scoped_release> released;
      if (problem.elements >= kReleaseGilFrom) released.emplace();
      error = std::max(error, cpu::run(launch, kernel(), threads));
    }
    return error;
  }

  py::object device_, load_loops_;
};

}  // namespace

void bind_backends(py::module_& module) {
  py::class_<Backend>(module, "Backend")
      .def_readonly("is_asynchronous", &Backend::is_asynchronous)
      .def_readwrite("one_pass_from", &Backend::one_pass_from);
  py::class_<CpuBackend, Backend>(module, "CpuBackend")
      .def(py::init<py::object, py::object>())
      .def_readwrite("instruction_set", &CpuBackend::instruction_set)
      .def_readwrite("pretended_capture", &CpuBackend::pretended_capture);

  py::list names;
  for (const cpu::InstructionSet& set : cpu::instruction_sets()) names.append(set.name);
  module.attr("instruction_sets") = py::tuple(names);
}

}  // namespace fusednll
