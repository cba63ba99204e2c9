// Cuts a row program into the CPU's blocks of whole rows.
//
// Which outputs it takes, and the order of every sum, follow from the inputs alone.
#pragma once

#include "core/row_launch.h"
#include "plan/problem.h"

namespace fusednll {

class RowSchedule {
 public:
  RowSchedule(const Problem& problem, Tiling tiling);

  // A bit for each output that whole rows can give. The others take the passes.
  uint32_t outputs() const { return taken_; }

  // Of those, the ones that are summed along the row and over only some of the rows. A launch leaves a sum
  // for each row, and another must add those.
  uint32_t unfinished() const { return unfinished_; }

  // Partials are left for the caller to point at a workspace.
  void describe(const Outputs& outputs, Launch& launch);

 private:
  void choose_outputs();
  bool choose_slabs();
  int64_t plan_kept_registers();
  bool choose_batches();
  void view_sources(Launch& launch);
  Grid cut() const;
  void view(const Strided& operand, View& elements, RowView& rows) const;

  const Problem& problem_;
  const Tiling tiling_;
  const Dims row_dims_;
  const int64_t rows_, length_;
  uint32_t taken_ = 0, unfinished_ = 0;
  int column_sums_ = 0;  // Whether they are wanted or not.
  Sum sums_[kMaxOutputs];
  Steps steps_;
  WholeRows whole_;
};

}  // namespace fusednll
