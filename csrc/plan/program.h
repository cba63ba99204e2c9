// A program as fusednll/programs declares it, before anything is known of a call.
#pragma once

#include <vector>

#include "core/program.h"

namespace fusednll {

struct DeclaredStep {
  // Where a parameter's link comes from, unless it is that of one of the call's parameters.
  static constexpr int32_t kNoLink = -1, kExpLink = -2;

  // What it has of the call's mask, weight, `ignore_nan`, denominator and upstream gradient.
  enum class Role : int32_t {
    kInner,      // None.
    kOutermost,  // All.
    kKeeper,     // Its loss is 0 for the dropped elements, and serves inner families as their mask.
  };

  StepKind kind;
  int32_t index;  // Of the family or stage.
  Role role;
  std::vector<int32_t> links;  // For each parameter.
  std::vector<int32_t> sources, results;
  std::vector<uint32_t> needs;  // For each result, a bit for each source that it depends on.
};

struct Program {
  int32_t statistics;
  bool has_event;  // A row is one outcome, so the loss is always summed along it and a mean counts rows.
  std::vector<DeclaredStep> steps;
  std::vector<int32_t> outputs;  // The register of the loss, of each gradient, and of each summand.
  uint32_t maxima;               // As in a FormulaKind.
  std::vector<uint32_t>
      statistics_read_by;  // For each output, a bit for each statistic that it reads directly.

  // Fills that, once the rest is there.
  void find_statistics_read(Slots slots);
  // The same for all of `wanted`, which has a bit for each output.
  uint32_t statistics_read(uint32_t wanted) const;

  // The steps that the formula's wanted outputs need, given the sources that it has.
  void specialise(const FormulaKind& formula, Steps& steps) const;
};

}  // namespace fusednll
