#include "gpu/blocks.h"

#include <algorithm>

namespace fusednll::gpu {
namespace {

// So many neighbouring threads fill a 32-byte sector, even with 16-bit elements.
int64_t sector_width(Pace pace) { return std::max<int64_t>(16 / pace.piece, 1); }

void cut_into_bands(const Matrix& matrix, Pace pace, int64_t share, Blocks& blocks) {
  int64_t width = pace.threads;
  if (matrix.rows > 1) {
    const int64_t packs = matrix.columns / pace.pack;
    width = std::max(power_of_two_below(packs / pace.per_block),
                     std::min(power_of_two_below(packs / 2), sector_width(pace)));
    width = std::min(width, pace.threads);
  }
  blocks.width_bits = log2_up(width);
  if (matrix.columns < 2 * share) {
    blocks.block_columns = matrix.columns;
    blocks.block_rows = round_up(divide_up(share, matrix.columns), pace.threads / width);
  } else {
    blocks.block_columns =
        round_up(divide_up(matrix.columns, matrix.columns / share), pace.threads * pace.pack);
    blocks.block_rows = 1;
  }
}

// An H100 runs so many blocks at once if they keep columns: see kResidentBlocks in cuda/specialised.cuh.
constexpr int64_t kWave = 132 * 3;

// The workspace bounds the number of bands, so it takes narrow strips to make many blocks. But row sums take
// room for each strip, so with sums both ways the budget may be too small for a wave. They then go beyond it,
// by an amount that grows as the square root of the elements.
void cut_into_strips(const Matrices& matrices, const Matrix& matrix, Pace pace, int64_t wanted,
                     Blocks& blocks) {
  const int64_t budget = matrices.workspace_budget() * (matrix.row_sums ? 1 : 2) / matrix.column_sums;
  const int64_t most_bands = std::max<int64_t>(budget / matrix.columns, 1);
  const auto should_widen = [&](int64_t width) {
    const int64_t strip = width * pace.pack;
    if (strip >= matrix.columns || width == pace.threads) return false;
    if (width < std::max<int64_t>(8, sector_width(pace))) return true;     // Less than a cache line.
    if (pace.threads / width * pace.per_block > matrix.rows) return true;  // Too few rows for its threads.
    // Twice the width halves the rows' partial sums, and doubles those of a wave's columns.
    const int64_t saved = matrix.row_sums * matrix.rows * divide_up(matrix.columns, strip) / 2;
    if (!matrices.row_sums_fit(strip) && saved > matrix.column_sums * kWave * strip) return true;
    const bool fills = most_bands * (matrix.columns / (2 * strip)) >= std::min(wanted, kBusyBlocks);
    return width < 32 && fills && matrix.columns >= 16 * strip;  // The last strip may be nearly empty.
  };
  int64_t width = 1;
  while (should_widen(width)) width *= 2;
  blocks.width_bits = log2_up(width);
  blocks.block_columns = width * pace.pack;

  // One block adds up a strip's bands while the rest of the GPU idles, so there are more than keep it busy
  // only where that is a tiny share of the work.
  constexpr int64_t kElementsPerPartial = 4096;
  const int64_t strips = divide_up(matrix.columns, blocks.block_columns);
  const int64_t worthwhile = std::max(2 * kBusyBlocks / strips, matrix.rows * strips / kElementsPerPartial);
  const int64_t allowed = std::max(most_bands, matrix.row_sums ? kWave / strips : 0);
  const int64_t bands = std::clamp<int64_t>(std::min(wanted / strips, worthwhile), 1, allowed);
  blocks.block_rows = round_up(divide_up(matrix.rows, bands), pace.threads / width);
}

}  // namespace

int64_t choose_pack(const Problem& problem, Appetite appetite) {
  if (problem.in_double) return 2;
  const Slots slots = problem.formula.slots;
  int narrowest = 0;
  for (int slot = 0; slot < slots.spanning() && !(narrowest && slot == slots.parameters); ++slot) {
    const Strided& source = problem.sources[slot];
    if (source.data) narrowest = std::min(size_of(source.dtype), narrowest ? narrowest : 4);
  }
  return std::clamp<int64_t>(16 / (narrowest ? narrowest : 4), 4, appetite.widest_pack);
}

int64_t wanted_blocks(const Matrix& matrix, Pace pace) {
  return std::clamp<int64_t>(matrix.rows * matrix.columns / (pace.per_block * pace.threads * pace.pack), 1,
                             kMostBlocks);
}

Blocks cut(const Matrices& matrices, const Matrix& matrix, Pace pace) {
  Blocks blocks{matrix.column_sums ? kDownColumns : matrix.rows > 1 ? kAlongRows : kFlat};
  const int64_t elements = matrix.rows * matrix.columns, wanted = wanted_blocks(matrix, pace);
  if (blocks.walk == kDownColumns) {
    cut_into_strips(matrices, matrix, pace, wanted, blocks);
  } else {
    cut_into_bands(matrix, pace, divide_up(elements, wanted), blocks);
  }
  blocks.row_blocks = divide_up(matrix.rows, blocks.block_rows);
  blocks.column_blocks = divide_up(matrix.columns, blocks.block_columns);
  return blocks;
}

void keep_strips_in_runs(const Problem& problem, const Matrix& matrix, Blocks& blocks) {
  const int64_t run = problem.sizes[innermost(problem)];
  if (run < 8 * blocks.block_columns) return;
  // In a recheck, a block that has whole columns finds their upstream values from its number alone.
  const bool keeps_columns = (problem.spanned & ~problem.reduced) == matrix.column_dims;
  if (problem.reduction != Reduction::kNone && keeps_columns && blocks.row_blocks == 1) return;
  blocks.run = run;
  blocks.column_blocks = matrix.columns / run * divide_up(run, blocks.block_columns);
}

}  // namespace fusednll::gpu
