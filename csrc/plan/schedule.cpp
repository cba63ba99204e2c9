#include "plan/schedule.h"

#include <algorithm>
#include <stdexcept>

namespace fusednll {
namespace {

uint64_t reciprocal(int64_t size) {
  return (static_cast<unsigned __int128>(power_of_two_above(size) - size) << 64) / size + 1;
}

// The dimension along which a source that is transposed against the elements' order is contiguous, or 0.
Dims transposed_dim(const Problem& problem, const Tiling& tiling) {
  if (tiling.band == 1 || problem.elements <= tiling.tile) return 0;
  // A reduced loss's upstream gradient may be a guess in one pass and a tensor in the next.
  const Slots slots = problem.formula.slots;
  const int sources = problem.reduction == Reduction::kNone ? slots.count() : slots.spanning();
  for (int slot = 0; slot < sources; ++slot) {
    if (problem.sources[slot].stride(innermost(problem)) < tiling.band) continue;
    for (int dim = 0; dim < problem.rank; ++dim) {
      if (problem.sources[slot].stride(dim) == 1 && problem.sizes[dim] >= tiling.band) return 1u << dim;
    }
  }
  return 0;
}

// A band of transposed rows is held one tile wide.
Tiling narrowed(Tiling tiling) {
  tiling.strip = std::min(tiling.strip, tiling.tile);
  return tiling;
}

}  // namespace

Dims inside(const Problem& problem, Dims dim) {
  Dims dims = 0;
  for (int position = 0; 1u << problem.order[position] != dim; ++position)
    dims |= 1u << problem.order[position];
  return dims & problem.spanned;
}

// A power of two, so that the usual numbers of threads get equal shares. A program's elements take longer.
int64_t wanted_blocks(const Problem& problem, const Tiling& tiling) {
  const int64_t grain = problem.program ? tiling.grain / 2 : tiling.grain;
  return power_of_two_above(std::clamp<int64_t>(problem.elements / grain, 1, tiling.max_blocks));
}

void make_view(const Problem& problem, const Strided& operand, std::initializer_list<Dims> groups,
               View& view) {
  view.data = operand.data, view.value = operand.value, view.dtype = operand.dtype;
  view.axes[0] = view.axes[1] = {};
  view.rank = operand.rank ? merge_axes(problem, operand, groups, view.axes) : 0;
  for (int axis = 0; axis + 1 < view.rank; ++axis)
    view.axes[axis].reciprocal = reciprocal(view.axes[axis].size);
}

void begin_launch(const Problem& problem, uint32_t outputs, Steps& steps, Launch& launch) {
  const double scale = mean_scale(problem);
  launch.formula = problem.formula;
  launch.formula.outputs = outputs;
  launch.in_double = problem.in_double;
  launch.gradient_scale = scale;
  launch.dtype = problem.sources[0].dtype;
  launch.whole_rows = nullptr;
  launch.steps = problem.program ? &steps : nullptr;
  if (problem.program) problem.program->specialise(launch.formula, steps);
  for (int output = 0; output < problem.formula.slots.outputs(); ++output) {
    Output& out = launch.outputs[output];
    out.view.rank = 0, out.sum = Sum::kNone, out.results = 0, out.parts = 1, out.partials = nullptr;
    out.is_maximum = launch.formula.is_maximum(output);
    out.scale = output == kLoss ? scale : 1.0;
  }
}

Schedule::Schedule(const Problem& problem, const Outputs& outputs, Tiling tiling)
    : problem_(problem),
      outputs_(outputs),
      transposed_(transposed_dim(problem, tiling)),
      tiling_(transposed_ ? narrowed(tiling) : tiling),
      matrices_(problem, outputs.wanted, tiling_.strip,
                transposed_ ? inside(problem, transposed_) : problem.spanned) {}

Grid Schedule::cut(const Matrix& matrix) const {
  Grid grid{matrix.rows, matrix.columns};
  const int64_t tile_rows = std::max<int64_t>(tiling_.tile >> log2_up(grid.columns), 1);
  const int64_t blocks = wanted_blocks(problem_, tiling_);
  const int64_t share = divide_up(problem_.elements, blocks);

  const bool in_strips =
      matrix.column_sums || (transposed_ & matrix.row_dims && grid.columns > tiling_.strip &&
                             (!matrix.row_sums || matrices_.row_sums_fit(tiling_.strip)));
  if (in_strips) {
    int64_t row_blocks = divide_up(blocks, divide_up(grid.columns, tiling_.strip));
    if (matrix.column_sums) {
      row_blocks = std::clamp<int64_t>(matrices_.workspace_budget() / matrix.column_sums / grid.columns, 1,
                                       row_blocks);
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

bool Schedule::next(Launch& launch) {
  Matrix matrix;
  if (!matrices_.next(matrix)) return false;
  // A transposed source's neighbours go in consecutive rows, unless that would scatter short ones.
  const Dims columns = matrix.column_dims, lead = matrix.columns >= tiling_.band ? transposed_ & ~columns : 0;
  const Dims other_rows = matrix.row_dims & ~lead;

  begin_launch(problem_, matrix.outputs, steps_, launch);
  const Grid& grid = launch.grid = cut(matrix);
  for (int slot = 0; slot < problem_.formula.slots.count(); ++slot) {
    make_view(problem_, problem_.sources[slot], {columns, lead, other_rows}, launch.sources[slot]);
  }

  for (int output = 0; output < problem_.formula.slots.outputs(); ++output) {
    if (!launch.formula.wants(output)) continue;
    Output& out = launch.outputs[output];
    const Strided& tensor = outputs_.tensors[output];
    switch (out.sum = matrices_.sum_of(output)) {
      case Sum::kNone: make_view(problem_, tensor, {columns, lead, other_rows}, out.view); break;
      case Sum::kPerRow:
        make_view(problem_, tensor, {lead, other_rows}, out.view);
        out.results = grid.rows, out.parts = grid.column_blocks;
        break;
      case Sum::kPerColumn:
        make_view(problem_, tensor, {columns}, out.view);
        out.results = grid.columns, out.parts = grid.row_blocks;
        break;
      case Sum::kTotal:
        make_view(problem_, tensor, {}, out.view);
        out.results = 1, out.parts = grid.blocks();
        break;
    }
  }
  return true;
}

}  // namespace fusednll
