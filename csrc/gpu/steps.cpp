#include "gpu/steps.h"

#include <algorithm>
#include <bitset>
#include <numeric>

#include "families/all.h"
#include "plan/passes.h"
#include "plan/registry.h"
#include "stages/all.h"

namespace fusednll::gpu {
namespace {

const Program* program_of(const KernelKind& kind) {
  const auto& program = definition_of(kind.formula.family).program;
  return program ? &*program : nullptr;
}

Steps one_step(const FormulaKind& formula) {
  Steps steps{1, formula.sources};
  Step& step = steps.steps[0] = {StepKind::kFamily, formula};
  step.is_outermost = true;
  std::iota(step.floors, step.floors + formula.slots.parameters, 0);
  for (int slot = 0; slot < int(std::size(step.sources)); ++slot)
    step.sources[slot] = formula.has(slot) ? slot : kNoRegister;
  std::fill_n(steps.outputs, kMaxOutputs, kNoRegister);
  for (int output = 0; output < int(std::size(step.results)); ++output) {
    steps.outputs[output] = step.results[output] =
        formula.wants(output) ? formula.slots.count() + output : kNoRegister;
  }
  return steps;
}

Steps steps_for(const Program* program, const FormulaKind& formula) {
  int32_t built_in = 0;
  Families::for_each([&](auto) { ++built_in; });
  Steps steps{};
  program ? program->specialise(formula, steps) : void(steps = one_step(formula));
  for (Step& step : steps.steps) {
    if (step.kind == StepKind::kFamily && step.formula.family >= built_in) step.formula.family = kOwnFamily;
  }
  return steps;
}

KernelPass pass_for(const Program* program, const FormulaKind& formula) {
  const Steps steps = steps_for(program, formula);
  return {formula.outputs, steps, steps};
}

// The registers outlive a pass, so the whole program is cut at each reduction.
std::vector<KernelPass> cut_at_reductions(const Program* program, const FormulaKind& whole) {
  std::vector<KernelPass> passes;
  const Steps all = steps_for(program, whole);
  const Step* begin = all.begin();
  FormulaKind formula = whole;
  const auto end_pass = [&](const Step* end, uint32_t outputs) {
    formula.outputs = outputs;
    Steps& added = passes.emplace_back(pass_for(program, formula)).added;
    added.count = std::copy(begin, end, added.steps) - added.steps;
    added.reads = all.reads;
  };
  for (const Step& step : all) {
    if (!step.is_reduction()) continue;
    end_pass(&step, 1u << whole.slots.summand(step.results[0] - whole.slots.statistic(0)));
    formula.sources |= 1u << step.results[0];
    begin = &step + 1;
  }
  end_pass(all.end(), whole.outputs);
  return passes;
}

std::vector<KernelPass> cut_into_rounds(const Program* program, const FormulaKind& whole) {
  Problem problem;
  problem.formula = {whole}, problem.program = program;
  const Rounds rounds(problem, whole.outputs);
  std::vector<KernelPass> passes;
  for (int round = 0; round <= rounds.count; ++round)
    passes.push_back(pass_for(program, rounds.formula(whole, round)));
  return passes;
}

void hoist(const KernelKind& kind, std::vector<KernelPass>& passes) {
  std::bitset<kMaxRegisters> moves;
  for (int slot = 0; slot < kind.formula.slots.count(); ++slot) {
    const Access& source = kind.operands[slot];
    moves[slot] = (kind.walk == kDownColumns ? source.row_axes : source.column_axes) > 0;
  }
  const auto is_still = [&](const Step& step) {
    return std::none_of(std::begin(step.sources), std::end(step.sources),
                        [&](int32_t source) { return source != kNoRegister && moves[source]; });
  };
  for (KernelPass& pass : passes) {
    for (const Step& step : pass.added) {
      for (const int32_t result : step.results) {
        if (result != kNoRegister) moves[result] = !is_still(step);
      }
    }
    Step* const first = pass.added.steps;
    pass.hoisted = std::stable_partition(first, first + pass.added.count, is_still) - first;
    if (!kind.holds_row) pass.steps = pass.added;
  }
}

}  // namespace

std::vector<KernelPass> passes_of(const KernelKind& kind) {
  const Program* const program = program_of(kind);
  std::vector<KernelPass> passes = kind.walk != kWholeRows ? std::vector{pass_for(program, kind.formula)}
                                   : kind.holds_row        ? cut_at_reductions(program, kind.formula)
                                                           : cut_into_rounds(program, kind.formula);
  if (program) hoist(kind, passes);
  return passes;
}

// A program has one base, and what is defined at run time is numbered after all that is built in.
int32_t own_family(const Program* program, int32_t family) {
  if (!program) return family;
  int32_t last = 0;
  for (const DeclaredStep& step : program->steps) {
    if (step.kind == StepKind::kFamily) last = std::max(last, step.index);
  }
  return last;
}

std::string name_of(const Step& step, const KernelKind& kind) {
  const int32_t number = step.formula.family;
  if (step.kind == StepKind::kFamily)
    return definition_of(number == kOwnFamily ? own_family(program_of(kind), kind.formula.family) : number)
        .name;
  std::string name;
  Stages::visit(number, [&](auto stage) { name = stage.kName; });
  return name;
}

}  // namespace fusednll::gpu
