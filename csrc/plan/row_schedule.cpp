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
// A batch that spans two sets of planes is copied, so they must be several batches wide.
constexpr int64_t kSmallestPlane = 4096, kMostPlanes = 64, kWholePacks = 64;

// A thread keeps a few dozen values for each row of a slab, so the rows must be long and not too many.
constexpr int64_t kShortestInSlab = 128, kWidestSlab = 1 << 14;
// Values that sweeps leave for later ones. A slab no larger than a batch may keep what the batch would.
constexpr int64_t kMostKept = 1 << 20;
constexpr int64_t kSmallestSegment = 1 << 14, kShortestSegment = 32, kMostSegments = 64;

}  // namespace

RowSchedule::RowSchedule(const Problem& problem, Tiling tiling)
    : problem_(problem),
      tiling_(tiling),
      row_dims_(problem.spanned & ~problem.along),
      rows_(count(problem, row_dims_)),
      length_(count(problem, problem.along)) {
  if (length_ == 1 || __builtin_popcount(problem.spanned) > kMaxAxes) return;
  choose_outputs();
  if (!choose_slabs() && !choose_batches()) taken_ = 0;
}

void RowSchedule::choose_outputs() {
  for (int output = 0; output < problem_.formula.slots.summand(0); ++output) {
    if (output != kLoss && !problem_.sources[input_of(output)].data) continue;
    const Dims summed = summed_dims(problem_, output), across = summed & row_dims_;
    const bool is_partial = across && across != row_dims_;
    if (summed & problem_.along) {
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

bool RowSchedule::choose_slabs() {
  const int64_t width = count(problem_, inside(problem_, problem_.along)), elements = width * length_;
  if (problem_.in_double || column_sums_ || width == 1 || width > kWidestSlab) return false;
  if (length_ < kShortestInSlab || elements < kSmallestSegment) return false;
  whole_.width = width, whole_.groups = 1;
  const int64_t wanted =
      power_of_two_below(std::min({elements / kSmallestSegment, length_ / kShortestSegment, kMostSegments}));
  whole_.segment_size = round_up(divide_up(elements, wanted), tiling_.tile);
  whole_.segments = divide_up(elements, whole_.segment_size);
  return elements <= kLargestBatch || elements * plan_kept_registers() <= kMostKept;
}

// Plans as if every output were wanted, and counts the registers that sweeps leave for later ones.
int64_t RowSchedule::plan_kept_registers() {
  Launch launch;
  begin_launch(problem_, taken_, steps_, launch);
  view_sources(launch);
  for (uint32_t left = taken_; left; left &= left - 1)
    launch.outputs[__builtin_ctz(left)].sum = sums_[__builtin_ctz(left)];
  plan_phases(launch, steps_, whole_);
  return std::count_if(whole_.registers, std::end(whole_.registers), [](auto each) { return each.is_kept; });
}

bool RowSchedule::choose_batches() {
  const int64_t neighbours = count(problem_, inside(problem_, problem_.along));
  const int64_t fitting = kSmallBatch / length_;
  const auto fits = [&](int64_t width) {
    return width * length_ <=
           (rows_ >= std::max(kManyRows, kManyBatches * width) ? kLargestBatch : kLargestOfFew);
  };
  int64_t width = 1;
  const bool is_stored_as_computed =
      problem_.sources[0].dtype == (problem_.in_double ? DType::kFloat64 : DType::kFloat32);
  if (neighbours >= kSmallestPlane && length_ <= kMostPlanes && is_stored_as_computed && !column_sums_) {
    width = tiling_.tile;
  } else if (neighbours > 1) {
    width = std::min({std::max(power_of_two_below(fitting), power_of_two_above(neighbours)), kWidest,
                      power_of_two_above(rows_)});
    // A lone large batch would leave the other threads idle.
    const auto is_lone = [&] { return rows_ < 2 * width && width * length_ > 4 * kSmallBatch; };
    while (width > kShortestPiece && (!fits(width) || is_lone())) width /= 2;
  } else if (length_ <= kLongestTurned && rows_ > 1) {
    width = std::max(std::min({power_of_two_below(fitting), kWidest, power_of_two_above(rows_)}),
                     kNarrowestTurned);
  }
  whole_.width = width, whole_.segments = 0;
  whole_.groups = width > 1 ? 1 : std::clamp(fitting, int64_t(1), std::min(rows_, kMostGroups));
  return fits(width);
}

Grid RowSchedule::cut() const {
  if (whole_.segments) return {rows_, length_, whole_.width, length_, rows_ / whole_.width, 1};
  int64_t blocks = wanted_blocks(problem_, tiling_);
  if (column_sums_) {
    // Each block keeps a sum for each column. Long rows get a few blocks whatever that takes, or threads
    // would be idle.
    constexpr int64_t kFreePartials = 48 << 10, kFewBlocks = 32, kFewestRows = 16;
    blocks = std::min(blocks, std::max({kFreePartials / column_sums_ / length_,
                                        std::min(rows_ / kFewestRows, kFewBlocks), int64_t(1)}));
  }
  int64_t step = whole_.width * whole_.groups;
  if (whole_.width == tiling_.tile) {
    // Such a batch costs only what it holds, so a few can be made equal.
    blocks = std::min(blocks, round_up(divide_up(rows_, whole_.width), 4)), step = kWholePacks;
  }
  const int64_t block_rows = round_up(divide_up(rows_, blocks), step);
  return {rows_, length_, block_rows, length_, divide_up(rows_, block_rows), 1};
}

void RowSchedule::view(const Strided& operand, View& elements, RowView& rows) const {
  const Dims beside = whole_.segments ? inside(problem_, problem_.along) : 0;
  make_view(problem_, operand, {beside, problem_.along, row_dims_ & ~beside}, elements);
  make_view(problem_, operand, {row_dims_}, rows.starts);
  rows.step = operand.stride(__builtin_ctz(problem_.along));
}

void RowSchedule::view_sources(Launch& launch) {
  for (int slot = 0; slot < problem_.formula.slots.count(); ++slot) {
    if (steps_.reads >> slot & 1) view(problem_.sources[slot], launch.sources[slot], whole_.sources[slot]);
  }
}

void RowSchedule::describe(const Outputs& outputs, Launch& launch) {
  begin_launch(problem_, outputs.wanted, steps_, launch);
  launch.whole_rows = &whole_;
  const Grid& grid = launch.grid = cut();
  view_sources(launch);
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
