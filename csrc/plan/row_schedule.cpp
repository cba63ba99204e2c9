#include "plan/row_schedule.h"

#include <algorithm>

#include "plan/row_phases.h"
#include "plan/schedule.h"

namespace fusednll {
namespace {

// Elements. A few buffers of the first size stay in L1, and of the second in L3.
constexpr int64_t kSmallBatch = 4096, kLargestBatch = 1 << 18;
// A larger batch is too much to leave to one thread, unless there are many. Fewer will do where rows lie
// side by side, since the passes then redo a row's own steps for every element.
constexpr int64_t kLargestOfFew = 1 << 16, kManyRows = 8, kManyBatches = 4;
constexpr int64_t kLongestTurned = 256, kNarrowestTurned = 16, kWidest = 256, kMostGroups = 16;
constexpr int64_t kShortestPiece = 8;  // Of rows that lie side by side in memory.

}  // namespace

RowSchedule::RowSchedule(const Problem& problem, Tiling tiling)
    : problem_(problem),
      tiling_(tiling),
      row_dims_(problem.spanned & ~problem.along),
      rows_(count(problem, row_dims_)),
      length_(count(problem, problem.along)) {
  if (length_ == 1 || __builtin_popcount(problem.spanned) > kMaxAxes || !choose_batches()) return;
  for (int output = 0; output < problem.formula.slots.summand(0); ++output) {
    if (output != kLoss && !problem.sources[input_of(output)].data) continue;
    const Dims summed = summed_dims(problem, output), across = summed & row_dims_;
    const bool is_partial = across && across != row_dims_;
    if (summed & problem.along) {
      sums_[output] = across == row_dims_ ? Sum::kTotal : Sum::kPerRow;
      unfinished_ |= uint32_t(is_partial) << output;
    } else {
      if (is_partial) continue;
      sums_[output] = across ? Sum::kPerColumn : Sum::kNone;
      column_sums_ += across != 0;
    }
    taken_ |= 1u << output;
  }
}

bool RowSchedule::choose_batches() {
  const int64_t neighbours = count(problem_, inside(problem_, problem_.along));
  const int64_t fitting = kSmallBatch / length_;
  const auto fits = [&](int64_t width) {
    return width * length_ <=
           (rows_ >= std::max(kManyRows, kManyBatches * width) ? kLargestBatch : kLargestOfFew);
  };
  int64_t width = 1;
  if (neighbours > 1) {
    width = std::min({std::max(power_of_two_below(fitting), power_of_two_above(neighbours)), kWidest,
                      power_of_two_above(rows_)});
    // A lone large batch would leave the other threads idle.
    const auto is_lone = [&] { return rows_ < 2 * width && width * length_ > 4 * kSmallBatch; };
    while (width > kShortestPiece && (!fits(width) || is_lone())) width /= 2;
  } else if (length_ <= kLongestTurned && rows_ > 1) {
    width = std::max(std::min({power_of_two_below(fitting), kWidest, power_of_two_above(rows_)}),
                     kNarrowestTurned);
  }
  whole_.width = width;
  whole_.groups = width > 1 ? 1 : std::clamp(fitting, int64_t(1), std::min(rows_, kMostGroups));
  return fits(width);
}

Grid RowSchedule::cut() const {
  int64_t blocks = wanted_blocks(problem_, tiling_);
  if (column_sums_) {
    // Each block keeps a sum for each column. Long rows get a few blocks whatever that takes, or threads
    // would be idle.
    constexpr int64_t kFreePartials = 48 << 10, kFewBlocks = 32, kFewestRows = 16;
    blocks = std::min(blocks, std::max({kFreePartials / column_sums_ / length_,
                                        std::min(rows_ / kFewestRows, kFewBlocks), int64_t(1)}));
  }
  const int64_t block_rows = round_up(divide_up(rows_, blocks), whole_.width * whole_.groups);
  return {rows_, length_, block_rows, length_, divide_up(rows_, block_rows), 1};
}

void RowSchedule::view(const Strided& operand, View& elements, RowView& rows) const {
  make_view(problem_, operand, {problem_.along, row_dims_}, elements);
  make_view(problem_, operand, {row_dims_}, rows.starts);
  rows.step = operand.stride(__builtin_ctz(problem_.along));
}

void RowSchedule::describe(const Outputs& outputs, Launch& launch) {
  begin_launch(problem_, outputs.wanted, steps_, launch);
  launch.whole_rows = &whole_;
  const Grid& grid = launch.grid = cut();
  for (int slot = 0; slot < problem_.formula.slots.count(); ++slot) {
    if (steps_.reads >> slot & 1) view(problem_.sources[slot], launch.sources[slot], whole_.sources[slot]);
  }
  for (uint32_t left = outputs.wanted; left; left &= left - 1) {
    const int output = __builtin_ctz(left);
    const Strided& tensor = outputs.tensors[output];
    Output& out = launch.outputs[output];
    switch (out.sum = sums_[output]) {
      case Sum::kNone: view(tensor, out.view, whole_.outputs[output]); break;
      case Sum::kPerRow: make_view(problem_, tensor, {row_dims_}, out.view); break;
      case Sum::kPerColumn:
      case Sum::kTotal:
        make_view(problem_, tensor, {problem_.along}, out.view);
        out.results = out.sum == Sum::kTotal ? 1 : length_, out.parts = grid.blocks();
        break;
    }
  }
  plan_phases(launch, steps_, whole_);
}

}  // namespace fusednll
