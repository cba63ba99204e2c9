#include <pybind11/stl.h>

#include <algorithm>
#include <optional>

#include "cpu/loaded_loops.h"
#include "cpu/run.h"
#include "plan/backend.h"
#include "plan/passes.h"
#include "plan/registry.h"
#include "plan/row_schedule.h"
#include "plan/schedule.h"
#include "python/bindings.h"
#include "python/joined_loops.h"
#include "python/kind.h"
#include "python/tensor.h"

namespace fusednll {
namespace {

// Below this, giving up the GIL and taking it back costs a visible share of the call.
constexpr int64_t kReleaseGilFrom = 1 << 15;

class CpuBackend : public Backend {
 public:
  CpuBackend(py::object device, py::object load_loops, py::object load_joined)
      : joined(std::move(load_joined)), device_(std::move(device)), load_loops_(std::move(load_loops)) {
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
    RowSchedule schedule(pass.problem, cpu::kTiling);
    Outputs outputs = pass.outputs;
    outputs.wanted = pass.outputs.wanted & schedule.outputs();
    const int32_t error = outputs.wanted ? run_whole_rows(pass.problem, outputs, schedule) : 0;
    outputs.wanted = pass.outputs.wanted & ~schedule.outputs();
    return outputs.wanted ? std::max(error, run_in_passes(pass.problem, outputs)) : error;
  }

  uint64_t capture() override { return pretended_capture; }

  JoinedLoops joined;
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

  // These are kept out of line, or their large frames would add up and overflow a thread's small stack.
  __attribute__((noinline)) int32_t run_in_passes(const Problem& problem, const Outputs& outputs) {
    RowPasses passes(problem, outputs);
    double* statistics = nullptr;
    const py::object workspace = allocate_doubles(passes.doubles(), device_, statistics);
    passes.place(reinterpret_cast<char*>(statistics));
    int32_t error = 0;
    while (passes.next()) error = std::max(error, run_launches(passes.problem, passes.outputs));
    return error;
  }

  __attribute__((noinline)) int32_t run_whole_rows(const Problem& problem, Outputs outputs,
                                                   RowSchedule& schedule) {
    const uint32_t unfinished = outputs.wanted & schedule.unfinished();
    const Outputs finished = outputs;
    py::object row_sums[kMaxOutputs];
    for (int output = 0; unfinished >> output; ++output) {
      if (!(unfinished >> output & 1)) continue;
      double* data;
      row_sums[output] = allocate_doubles(doubles_in_statistic(problem), device_, data);
      outputs.tensors[output] = lay_out_statistic(problem, reinterpret_cast<char*>(data));
    }
    Launch launch;
    schedule.describe(outputs, launch);
    const int32_t error = run_launch(launch);
    for (int output = 0; unfinished >> output; ++output) {
      if (unfinished >> output & 1)
        add_up(outputs.tensors[output], summed_dims(problem, output), finished.tensors[output]);
    }
    return error;
  }

  __attribute__((noinline)) void add_up(const Strided& terms, Dims dims, const Strided& sums) {
    Problem sum;
    sum.formula = weight_sum_formula(/*ignore_nan=*/false);
    sum.formula.sources = 1;
    sum.sources[0] = terms;
    sum.reduction = Reduction::kSum, sum.drop_in = false, sum.in_double = terms.dtype == DType::kFloat64;
    span_elements(sum, dims);
    Outputs outputs;
    outputs.wanted = 1u << kLoss, outputs.tensors[kLoss] = sums;
    run_launches(sum, outputs);
  }

  __attribute__((noinline)) int32_t run_launches(const Problem& problem, const Outputs& outputs) {
    int32_t error = 0;
    Launch launch;
    for (Schedule schedule(problem, outputs, cpu::kTiling); schedule.next(launch);) {
      error = std::max(error, run_launch(launch));
    }
    return error;
  }

  __attribute__((noinline)) int32_t run_launch(Launch& launch) {
    double few[8 * cpu::kTiling.max_blocks];  // Enough for most calls' totals, and saves an allocation.
    double* partials = few;
    py::object workspace;
    if (launch.partials() > int64_t(std::size(few))) {
      workspace = allocate_doubles(launch.partials(), device_, partials);
    }
    launch.place_partials(partials);
    launch.joined = joined.find(launch, kernel());
    // A new thread does not inherit torch's thread count, so it is asked for every time.
    const int threads = cpu::is_divisible(launch) ? thread_count() : 1;
    std::optional<py::gil_scoped_release> released;
    if (launch.grid.rows * launch.grid.columns >= kReleaseGilFrom) released.emplace();
    return cpu::run(launch, kernel(), threads);
  }

  py::object device_, load_loops_;
};

}  // namespace

void bind_backends(py::module_& module) {
  py::class_<Backend>(module, "Backend")
      .def_readonly("is_asynchronous", &Backend::is_asynchronous)
      .def_readwrite("one_pass_from", &Backend::one_pass_from);
  py::class_<CpuBackend, Backend>(module, "CpuBackend")
      .def(py::init<py::object, py::object, py::object>())
      .def_property(
          "join_from", [](const CpuBackend& backend) { return backend.joined.from; },
          [](CpuBackend& backend, int64_t from) { backend.joined.from = from; })
      .def_readwrite("instruction_set", &CpuBackend::instruction_set)
      .def_readwrite("pretended_capture", &CpuBackend::pretended_capture);

  py::list names;
  for (const cpu::InstructionSet& set : cpu::instruction_sets()) names.append(set.name);
  module.attr("instruction_sets") = py::tuple(names);
}

}  // namespace fusednll
