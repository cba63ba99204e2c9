// Cuts a matrix into a GPU's blocks. Nothing here depends on which GPU it is, so neither do the bits.
#pragma once

#include "gpu/kind.h"
#include "plan/matrices.h"

namespace fusednll::gpu {

// An H100 has 132 multiprocessors, and is busy with eight blocks on each.
constexpr int64_t kBusyBlocks = 132 * 8;
// Far more than run at once, so that no GPU is left with a long tail. Only very wide column sums take more.
constexpr int64_t kMostBlocks = 8192;
// One for totals, and one for each band and each strip that has several blocks.
constexpr int64_t kMostTickets = 2 * kMostBlocks;

// What one step of a block takes, and how many steps a block should have at least.
struct Step {
  int64_t threads, per_block, pack, piece;
};

struct Blocks {
  Walk walk;
  int64_t block_rows, block_columns, row_blocks, column_blocks;
  int width_bits;

  int64_t count() const { return row_blocks * column_blocks; }
  int64_t parts(Sum sum) const {
    return sum == Sum::kNone        ? 1
           : sum == Sum::kPerRow    ? column_blocks
           : sum == Sum::kPerColumn ? row_blocks
                                    : count();
  }
};

Blocks cut(const Matrices& matrices, const Matrix& matrix, Step step);

}  // namespace fusednll::gpu
