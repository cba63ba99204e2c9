// Runs a row program as ordinary launches, whatever its layout and however long its rows are.
//
// Each pass but the last sums some statistics into a workspace, and the later ones read them as operands that
// are broadcast along the row. A problem with no statistics has just the last pass.
#pragma once

#include "plan/problem.h"

namespace fusednll {

// The statistics that the wanted outputs need, in rounds. Those of a round depend only on earlier rounds.
struct Rounds {
  Rounds(const Problem& problem, uint32_t wanted);

  // The formula of a round, or at `count` of the last pass: what it wants, with all earlier statistics.
  FormulaKind formula(FormulaKind of_problem, int round) const;

  int count = 0;
  uint32_t statistics[kMaxStatistics];  // For each round, a bit for each statistic.
  uint32_t wanted;
};

// A value of the compute type for each row, in the elements' order. Its room is a multiple of 256 bytes.
int64_t doubles_in_statistic(const Problem& problem);
Strided lay_out_statistic(const Problem& problem, char* data);

class RowPasses {
 public:
  RowPasses(const Problem& problem, const Outputs& outputs);

  // The workspace, which must be placed before the first pass.
  int64_t doubles() const;
  void place(char* workspace) { workspace_ = workspace; }

  // Sets the two below. False after the last pass.
  bool next();
  bool is_last() const { return round_ == rounds_.count; }

  Problem problem;
  Outputs outputs;

 private:
  const Rounds rounds_;
  int round_ = -1;
  char* workspace_ = nullptr;
};

}  // namespace fusednll
