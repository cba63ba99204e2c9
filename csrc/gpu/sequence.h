// All the launches of one pass over a problem, in order.
#pragma once

#include "gpu/launch.h"
#include "plan/passes.h"

namespace fusednll::gpu {

// Calls `visit(launch)` for each. If a row program's statistics go from one launch to another,
// `allocate(doubles)` first gives the memory for them.
template <class Allocate, class Visit>
void for_each_launch(const Problem& problem, const Outputs& outputs, Appetite appetite, double guess,
                     Allocate allocate, Visit visit) {
  const auto visit_all = [&](const Problem& own, const Outputs& written, const WholeRows* rows) {
    Launch launch;
    for (Launches launches(own, written, appetite, guess, rows); launches.next(launch);) visit(launch);
  };
  if (!problem.formula.slots.statistics) return visit_all(problem, outputs, nullptr);
  const std::optional<WholeRows> rows = whole_rows(problem, appetite);
  if (rows && whole_rows_suffice(problem)) return visit_all(problem, outputs, &*rows);

  RowPasses passes(problem, outputs);
  passes.place(allocate(passes.doubles()));
  uint32_t summands = 0;
  while (passes.next() && !passes.is_last()) {
    summands |= passes.outputs.wanted;
    if (!rows) visit_all(passes.problem, passes.outputs, nullptr);
  }
  if (rows) {  // One launch finds all the statistics.
    passes.outputs.wanted = summands;
    visit_all(problem, passes.outputs, &*rows);
    passes.outputs.wanted = outputs.wanted;
  }
  visit_all(passes.problem, passes.outputs, nullptr);
}

}  // namespace fusednll::gpu
