#include "plan/schedule.h"

#include <algorithm>
#include <stdexcept>

namespace fusednll {
namespace {

// Below this many consecutive elements, leaving memory order costs more than a second launch.
constexpr int64_t kShortestRun = 64;

int64_t divide_up(int64_t a, int64_t b) { return (a - 1) / b + 1; }
int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }
int64_t next_power_of_two(int64_t a) { return a <= 1 ? 1 : int64_t(1) << (64 - __builtin_clzll(a - 1)); }

uint64_t reciprocal(int64_t size) {
  return (static_cast<unsigned __int128>(next_power_of_two(size) - size) << 64) / size + 1;
}

}  // namespace

int64_t Schedule::count(Dims dims) const {
  int64_t product = 1;
  for (int dim = 0; dim < problem_.rank; ++dim) product *= dims >> dim & 1 ? problem_.sizes[dim] : 1;
  return product;
}

// The loss is summed over the reduced dimensions, and a gradient over those its input is broadcast along.
Dims Schedule::summed_dims(int output) const {
  if (output == kLoss) return problem_.reduced & problem_.spanned;
  Dims dims = 0;
  for (int dim = 0; dim < problem_.rank; ++dim)
    dims |= Dims(problem_.sources[input_of(output)].size(dim) == 1) << dim;
  return dims & problem_.spanned;
}

// For more than one element.
int Schedule::innermost() const {
  return *std::find_if(problem_.order, problem_.order + problem_.rank,
                       [&](int dim) { return problem_.sizes[dim] > 1; });
}

// The innermost dimension is always among the columns.
Sum Schedule::sum_kind(int output) const {
  const Dims dims = summed_dims(output);
  if (dims == 0) return Sum::kNone;
  if (dims == problem_.spanned) return Sum::kTotal;
  return dims >> innermost() & 1 ? Sum::kPerRow : Sum::kPerColumn;
}

// How many partial sums a launch may keep for its columns, and as many for its rows: 384 KiB each, or
// outside the drop-ins 1% of the first parameter's bytes if that is more.
int64_t Schedule::workspace_budget() const {
  constexpr int64_t kAlways = 48 << 10;
  if (problem_.drop_in) return kAlways;
  return std::max(kAlways, count(problem_.spanned & ~summed_dims(gradient_of(0))) / 800 *
                               size_of(problem_.sources[0].dtype));
}

// Each strip keeps a partial sum for each row.
bool Schedule::row_sums_fit_strips() const {
  return 2 * divide_up(problem_.elements, tiling_.strip) <= workspace_budget();
}

// The dimensions that come before `dim` in memory order.
Dims Schedule::inside(Dims dim) const {
  Dims dims = 0;
  for (int position = 0; 1u << problem_.order[position] != dim; ++position)
    dims |= 1u << problem_.order[position];
  return dims & problem_.spanned;
}

// The dimension along which a source that is transposed against the elements' order is contiguous, or 0.
Dims Schedule::transposed_dim() const {
  if (tiling_.band == 1 || problem_.elements <= tiling_.tile) return 0;
  // A reduced loss's upstream gradient may be a guess in one pass and a tensor in the next.
  const int sources = problem_.reduction == Reduction::kNone ? slots_.count() : slots_.spanning();
  for (int source = 0; source < sources; ++source) {
    if (problem_.sources[source].stride(innermost()) < tiling_.band) continue;
    for (int dim = 0; dim < problem_.rank; ++dim) {
      if (problem_.sources[source].stride(dim) == 1 && problem_.sizes[dim] >= tiling_.band) return 1u << dim;
    }
  }
  return 0;
}

// The first output with a partial sum sets the main layout. Others join it if they can, or get their own.
void Schedule::assign_layouts() {
  const auto keeps_long_runs = [&](Dims columns) {
    int64_t run = 1;
    for (int position = 0; position < problem_.rank; ++position) {
      if (problem_.sizes[problem_.order[position]] > 1 && !(columns >> problem_.order[position] & 1)) break;
      run *= problem_.sizes[problem_.order[position]];
    }
    return run >= kShortestRun || run == count(columns);
  };

  Layout main{problem_.spanned, false, false};
  bool joins[kMaxOutputs];
  for (int output = 0; output < slots_.outputs(); ++output) {
    const Sum sum = sum_kind(output);
    joins[output] = sum == Sum::kNone || sum == Sum::kTotal;
    if (joins[output]) continue;
    const bool per_row = sum == Sum::kPerRow;
    const Layout own{per_row ? summed_dims(output) : problem_.spanned & ~summed_dims(output), per_row,
                     !per_row};
    const Layout both{own.columns, own.row_sums || main.row_sums, own.column_sums || main.column_sums};
    const bool rows_fit =
        !(both.row_sums && both.column_sums) || count(own.columns) <= tiling_.strip || row_sums_fit_strips();
    joins[output] = main.columns == problem_.spanned ? output == kLoss || keeps_long_runs(own.columns)
                                                     : main.columns == own.columns && rows_fit;
    if (joins[output]) main = both;
    layouts_[output] = own;
  }
  if (transposed_ && main.columns == problem_.spanned) main.columns = inside(transposed_);
  for (int output = 0; output < slots_.outputs(); ++output) {
    if (joins[output]) layouts_[output] = main;
  }
}

Grid Schedule::cut(const Layout& layout) const {
  Grid grid;
  grid.columns = count(layout.columns);
  grid.rows = problem_.elements / grid.columns;
  const int64_t widest = layout.column_sums ? std::min(tiling_.tile, tiling_.strip) : tiling_.tile;
  grid.tile_columns = std::clamp(next_power_of_two(std::min(grid.columns, widest)), tiling_.pack, widest);
  const int64_t tile_rows = tiling_.tile / grid.tile_columns;
  const int64_t blocks = std::clamp<int64_t>(problem_.elements / tiling_.grain, 1, tiling_.max_blocks);
  const int64_t share = divide_up(problem_.elements, blocks);

  const bool in_strips =
      layout.column_sums || (transposed_ & ~layout.columns && grid.columns > tiling_.strip &&
                             (!layout.row_sums || row_sums_fit_strips()));
  if (in_strips) {
    int64_t row_blocks = divide_up(blocks, divide_up(grid.columns, tiling_.strip));
    if (layout.column_sums) {
      int sums = 0;
      for (int output = 0; output < slots_.outputs(); ++output) {
        sums += (output == kLoss || problem_.sources[input_of(output)].data) &&
                sum_kind(output) == Sum::kPerColumn;
      }
      row_blocks = std::clamp<int64_t>(workspace_budget() / sums / grid.columns, 1, row_blocks);
    }
    grid.block_columns = std::min(grid.columns, tiling_.strip);
    grid.block_rows = round_up(divide_up(grid.rows, row_blocks), std::max(tile_rows, tiling_.band));
  } else if (grid.columns <= share) {
    grid.block_columns = grid.columns;
    grid.block_rows = round_up(share / grid.columns, tile_rows);
  } else {
    grid.block_columns = round_up(divide_up(grid.columns, divide_up(grid.columns, share)), tiling_.tile);
    grid.block_rows = 1;
  }
  grid.row_blocks = divide_up(grid.rows, grid.block_rows);
  grid.column_blocks = divide_up(grid.columns, grid.block_columns);
  if (grid.blocks() > INT32_MAX) throw std::runtime_error("too many elements");
  return grid;
}

// Walks each group of dimensions in memory order, merging the dimensions that continue each other.
void Schedule::view(const Strided& operand, std::initializer_list<Dims> groups, View& view) const {
  view.data = operand.data, view.value = operand.value, view.dtype = operand.dtype, view.rank = 0;
  view.axes[0] = view.axes[1] = {};
  if (!operand.data) return;
  for (const Dims dims : groups) {
    for (int position = 0; position < problem_.rank; ++position) {
      const int dim = problem_.order[position];
      if (!(dims >> dim & 1)) continue;
      Axis& last = view.axes[std::max(view.rank - 1, 0)];
      if (view.rank > 0 && last.size * last.stride == operand.stride(dim)) {
        last.size *= problem_.sizes[dim];
      } else {
        if (view.rank == kMaxAxes) throw std::runtime_error("an output has too many separate dimensions");
        view.axes[view.rank++] = {problem_.sizes[dim], operand.stride(dim), 0};
      }
    }
  }
  if (view.rank == 1 && view.axes[0].stride == 0) view.rank = 0;
  for (int axis = 0; axis + 1 < view.rank; ++axis)
    view.axes[axis].reciprocal = reciprocal(view.axes[axis].size);
}

Schedule::Schedule(const Problem& problem, const Outputs& outputs, Tiling tiling)
    : problem_(problem),
      outputs_(outputs),
      slots_(problem.formula.slots),
      tiling_(tiling),
      transposed_(transposed_dim()),
      waiting_(outputs.wanted) {
  if (transposed_) tiling_.strip = std::min(tiling_.strip, tiling_.tile);
  assign_layouts();
}

bool Schedule::next(Launch& launch) {
  if (!waiting_) return false;
  const Layout& layout = layouts_[__builtin_ctz(waiting_)];
  // A transposed source's neighbours go in consecutive rows, unless that would scatter short ones.
  const Dims columns = layout.columns,
             lead = transposed_ && count(columns) >= tiling_.band ? transposed_ & ~columns : 0;
  const Dims other_rows = problem_.spanned & ~columns & ~lead;
  const double scale = problem_.reduction == Reduction::kMean ? 1.0 / count(problem_.reduced) : 1.0;

  launch.formula = problem_.formula;
  launch.formula.outputs = 0;
  launch.in_double = problem_.in_double;
  launch.gradient_scale = scale;
  const Grid& grid = launch.grid = cut(layout);
  for (int slot = 0; slot < slots_.count(); ++slot) {
    view(problem_.sources[slot], {columns, lead, other_rows}, launch.sources[slot]);
  }

  for (int output = 0; output < slots_.outputs(); ++output) {
    Output& out = launch.outputs[output];
    out.view.rank = 0, out.sum = Sum::kNone, out.results = 0, out.parts = 1, out.partials = nullptr;
    if (!(waiting_ >> output & 1 && layouts_[output] == layout)) continue;
    launch.formula.outputs |= 1u << output;
    out.scale = output == kLoss ? scale : 1.0;
    const Strided& tensor = outputs_.tensors[output];
    switch (out.sum = sum_kind(output)) {
      case Sum::kNone: view(tensor, {columns, lead, other_rows}, out.view); break;
      case Sum::kPerRow:
        view(tensor, {lead, other_rows}, out.view);
        out.results = grid.rows, out.parts = grid.column_blocks;
        break;
      case Sum::kPerColumn:
        view(tensor, {columns}, out.view);
        out.results = grid.columns, out.parts = grid.row_blocks;
        break;
      case Sum::kTotal:
        view(tensor, {}, out.view);
        out.results = 1, out.parts = grid.blocks();
        break;
    }
  }
  waiting_ &= ~launch.formula.outputs;
  return true;
}

}  // namespace fusednll
