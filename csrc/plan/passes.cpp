#include "plan/passes.h"

#include <utility>

#include "plan/matrices.h"

namespace fusednll {

Rounds::Rounds(const Problem& problem, uint32_t outputs) : wanted(outputs) {
  const Slots slots = problem.formula.slots;
  if (!slots.statistics) return;
  uint32_t waiting = problem.program->statistics_read(wanted), reads[kMaxStatistics];
  for (int i = slots.statistics - 1; i >= 0; --i) {  // A statistic depends only on earlier ones.
    if (waiting >> i & 1) waiting |= reads[i] = problem.program->statistics_read(1u << slots.summand(i));
  }
  while (waiting) {
    uint32_t ready = 0;
    for (int i = 0; i < slots.statistics; ++i)
      ready |= uint32_t(waiting >> i & 1 && !(reads[i] & waiting)) << i;
    statistics[count++] = ready;
    waiting &= ~ready;
  }
}

FormulaKind Rounds::formula(FormulaKind formula, int round) const {
  for (int earlier = 0; earlier < round; ++earlier)
    formula.sources |= statistics[earlier] << formula.slots.statistic(0);
  formula.outputs = round == count ? wanted : statistics[round] << formula.slots.summand(0);
  return formula;
}

RowPasses::RowPasses(const Problem& whole, const Outputs& wanted)
    : problem(whole), outputs(wanted), rounds_(whole, wanted.wanted) {}

int64_t RowPasses::doubles() const {
  int statistics = 0;
  for (int round = 0; round < rounds_.count; ++round)
    statistics += __builtin_popcount(rounds_.statistics[round]);
  return statistics * doubles_in_statistic(problem);
}

int64_t doubles_in_statistic(const Problem& problem) {
  return round_up(divide_up(count(problem, ~problem.along), problem.in_double ? 1 : 2), 32);
}

Strided lay_out_statistic(const Problem& problem, char* data) {
  Strided statistic{data, 1, problem.in_double ? DType::kFloat64 : DType::kFloat32, problem.rank};
  int64_t stride = 1;
  for (int position = 0; position < problem.rank; ++position) {
    const int dim = problem.order[position], own = problem.rank - 1 - dim;
    statistic.sizes[own] = problem.along >> dim & 1 ? 1 : problem.sizes[dim];
    statistic.strides[own] = stride;
    stride *= statistic.sizes[own];
  }
  return statistic;
}

bool RowPasses::next() {
  if (is_last()) return false;
  const Slots slots = problem.formula.slots;
  for (int i = 0; round_ >= 0 && i < slots.statistics; ++i) {
    if (rounds_.statistics[round_] >> i & 1)
      problem.sources[slots.statistic(i)] = outputs.tensors[slots.summand(i)];
  }
  const FormulaKind formula = rounds_.formula(problem.formula, ++round_);
  problem.formula.sources = formula.sources;
  outputs.wanted = formula.outputs;
  for (int i = 0; i < slots.statistics; ++i) {
    if (formula.wants(slots.summand(i)))
      outputs.tensors[slots.summand(i)] = lay_out_statistic(
          problem, std::exchange(workspace_, workspace_ + doubles_in_statistic(problem) * sizeof(double)));
  }
  return true;
}

}  // namespace fusednll
