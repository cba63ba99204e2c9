#include "plan/program.h"

#include <algorithm>
#include <bitset>
#include <numeric>

namespace fusednll {
namespace {

using Role = DeclaredStep::Role;

// Where each register's values really are: nowhere for an empty slot, and in the mask if that alone drops.
struct Places {
  Places(const Program& program, const FormulaKind& formula) {
    const Slots slots = formula.slots;
    std::iota(of, of + kMaxRegisters, 0);
    for (int slot = 0; slot <= slots.upstream(); ++slot) {
      if (!formula.has(slot)) of[slot] = kNoRegister;
    }
    if (formula.ignore_nan || formula.has(slots.weight())) return;
    for (const DeclaredStep& step : program.steps) {
      if (step.role == Role::kKeeper) of[step.results[kLoss]] = of[slots.mask()];
    }
  }

  int32_t operator()(int32_t declared) const { return declared == kNoRegister ? declared : of[declared]; }

  int32_t of[kMaxRegisters];
};

void take_links(const DeclaredStep& declared, const FormulaKind& call, Step& step) {
  for (size_t i = 0; i < declared.links.size(); ++i) {
    const int32_t from = declared.links[i];
    if (from == DeclaredStep::kExpLink) step.formula.links[i] = Link::kExp;
    if (from < 0) continue;
    step.formula.links[i] = call.links[from];
    step.formula.floored |= uint32_t(call.has_floor(from)) << i;
    step.formula.small_floors |= uint32_t(call.has_small_floor(from)) << i;
    step.floors[i] = from;
  }
}

// `wanted` has a bit for each result.
Step cut_down(const DeclaredStep& declared, uint32_t wanted, const FormulaKind& call, const Places& place) {
  Step step{declared.kind};
  FormulaKind& formula = step.formula;
  formula.family = declared.index;
  formula.slots = {int32_t(declared.links.size())};
  formula.outputs = wanted;
  formula.constant = call.constant;
  formula.positive_options = call.positive_options;
  formula.ignore_nan = declared.role != Role::kInner && call.ignore_nan;
  step.is_outermost = declared.role == Role::kOutermost;
  take_links(declared, call, step);

  uint32_t needed = formula.ignore_nan << formula.slots.target();
  std::fill(std::begin(step.results), std::end(step.results), kNoRegister);
  for (size_t i = 0; i < declared.results.size(); ++i) {
    if (formula.wants(i)) step.results[i] = declared.results[i], needed |= declared.needs[i];
  }
  std::fill(std::begin(step.sources), std::end(step.sources), kNoRegister);
  for (size_t i = 0; i < declared.sources.size(); ++i) {
    if (needed >> i & 1) step.sources[i] = place(declared.sources[i]);
    formula.sources |= uint32_t(step.sources[i] != kNoRegister) << i;
  }
  return step;
}

}  // namespace

// For the call that reads the most. Links and empty slots do not change which statistics reach a step.
void Program::find_statistics_read(Slots slots) {
  FormulaKind formula{};
  formula.slots = slots;
  formula.sources = (1u << slots.count()) - 1;
  formula.ignore_nan = true;
  for (size_t output = 0; output < outputs.size(); ++output) {
    formula.outputs = 1u << output;
    Steps needed;
    specialise(formula, needed);
    statistics_read_by.push_back(needed.reads >> slots.statistic(0));
  }
}

uint32_t Program::statistics_read(uint32_t wanted) const {
  uint32_t read = 0;
  for (size_t output = 0; output < outputs.size(); ++output) {
    if (wanted >> output & 1) read |= statistics_read_by[output];
  }
  return read;
}

void Program::specialise(const FormulaKind& formula, Steps& special) const {
  const Places place(*this, formula);
  std::bitset<kMaxRegisters> live;
  std::fill(std::begin(special.outputs), std::end(special.outputs), kNoRegister);
  for (size_t output = 0; output < outputs.size(); ++output) {
    if (formula.wants(output)) live[special.outputs[output] = outputs[output]] = true;
  }

  special.count = 0;
  for (auto declared = steps.rbegin(); declared != steps.rend(); ++declared) {
    if (declared->kind >= StepKind::kSum && formula.has(declared->results[0])) continue;
    uint32_t wanted = 0;
    for (size_t i = 0; i < declared->results.size(); ++i) wanted |= uint32_t(live[declared->results[i]]) << i;
    if (!wanted) continue;
    const Step& step = special.steps[special.count++] = cut_down(*declared, wanted, formula, place);
    for (const int32_t source : step.sources) {
      if (source != kNoRegister) live[source] = true;
    }
  }
  std::reverse(special.steps, special.steps + special.count);

  special.reads = 0;
  for (int slot = 0; slot < formula.slots.count(); ++slot) special.reads |= uint32_t(live[slot]) << slot;
  special.reads &= formula.sources;
}

}  // namespace fusednll
