#include "gpu/blocks.h"

#include <algorithm>
#include <stdexcept>

namespace fusednll::gpu {
namespace {

int64_t power_of_two_below(int64_t a) { return a <= 1 ? 1 : int64_t(1) << (63 - __builtin_clzll(a)); }

// So many neighbouring threads fill a 32-byte sector, even with 16-bit elements.
int64_t sector_width(Step step) { return std::max<int64_t>(16 / step.piece, 1); }

void cut_into_bands(const Matrix& matrix, Step step, int64_t share, Blocks& blocks) {
  int64_t width = step.threads;
  if (matrix.rows > 1) {
    const int64_t packs = matrix.columns / step.pack;
    width = std::max(power_of_two_below(packs / step.per_block),
                     std::min(power_of_two_below(packs / 2), sector_width(step)));
    width = std::min(width, step.threads);
  }
  blocks.width_bits = log2_up(width);
  if (matrix.columns < 2 * share) {
    blocks.block_columns = matrix.columns;
    blocks.block_rows = round_up(divide_up(share, matrix.columns), step.threads / width);
  } else {
    blocks.block_columns =
        round_up(divide_up(matrix.columns, matrix.columns / share), step.threads * step.pack);
    blocks.block_rows = 1;
  }
}

// The workspace bounds the number of bands, so it takes narrow strips to make many blocks.
void cut_into_strips(const Matrices& matrices, const Matrix& matrix, Step step, int64_t wanted,
                     Blocks& blocks) {
  const int64_t budget = matrices.workspace_budget() * (matrix.row_sums ? 1 : 2) / matrix.column_sums;
  const int64_t most_bands = std::max<int64_t>(budget / matrix.columns, 1);
  const auto should_widen = [&](int64_t width) {
    const int64_t strip = width * step.pack;
    if (strip >= matrix.columns || width == step.threads) return false;
    if (width < std::max<int64_t>(8, sector_width(step))) return true;     // Less than a cache line.
    if (step.threads / width * step.per_block > matrix.rows) return true;  // Too few rows for its threads.
    if (matrix.row_sums && !matrices.row_sums_fit(strip)) return true;
    const bool fills = most_bands * (matrix.columns / (2 * strip)) >= std::min(wanted, kBusyBlocks);
    return width < 32 && fills && matrix.columns >= 16 * strip;  // The last strip may be nearly empty.
  };
  int64_t width = 1;
  while (should_widen(width)) width *= 2;
  blocks.width_bits = log2_up(width);
  blocks.block_columns = width * step.pack;

  // One block adds up a strip's bands while the rest of the GPU idles, so there are more than keep it busy
  // only where that is a tiny share of the work.
  constexpr int64_t kElementsPerPartial = 4096;
  const int64_t strips = divide_up(matrix.columns, blocks.block_columns);
  const int64_t worthwhile = std::max(2 * kBusyBlocks / strips, matrix.rows * strips / kElementsPerPartial);
  const int64_t bands = std::clamp<int64_t>(std::min(wanted / strips, worthwhile), 1, most_bands);
  blocks.block_rows = round_up(divide_up(matrix.rows, bands), step.threads / width);
}

}  // namespace

Blocks cut(const Matrices& matrices, const Matrix& matrix, Step step) {
  Blocks blocks{matrix.column_sums ? kDownColumns : matrix.rows > 1 ? kAlongRows : kFlat};
  const int64_t elements = matrix.rows * matrix.columns;
  const int64_t wanted =
      std::clamp<int64_t>(elements / (step.per_block * step.threads * step.pack), 1, kMostBlocks);
  if (blocks.walk == kDownColumns) {
    cut_into_strips(matrices, matrix, step, wanted, blocks);
  } else {
    cut_into_bands(matrix, step, divide_up(elements, wanted), blocks);
  }
  blocks.row_blocks = divide_up(matrix.rows, blocks.block_rows);
  blocks.column_blocks = divide_up(matrix.columns, blocks.block_columns);
  if (blocks.count() > INT32_MAX) throw std::runtime_error("too many elements");
  return blocks;
}

}  // namespace fusednll::gpu
