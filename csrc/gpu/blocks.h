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

// How a compiler's kernels like their work.
struct Appetite {
  int64_t threads;
  int64_t steps;        // The fewest that pay for a block's start and end.
  int64_t widest_pack;  // A long formula has registers for fewer elements.
  int64_t row_pack;  // The most float32 elements of a row that a thread holds. 0 if it takes no whole rows.
  // In whole rows too, a pack is a power of two and a row is whole pieces long. Strips ignore runs.
  bool in_tiles;
  bool widens;  // A block that sweeps long rows has the registers for up to kMostThreads.
};

// What one step of a block takes, and how many steps a block should have at least.
struct Pace {
  int64_t threads, per_block, pack, piece;
};

struct Blocks {
  Walk walk;
  int64_t block_rows, block_columns, row_blocks, column_blocks;
  int width_bits;
  int64_t run = 0;  // If not 0, each run of so many columns has strips of its own, the short one first.

  int64_t count() const { return row_blocks * column_blocks; }
  int64_t parts(Sum sum) const {
    return sum == Sum::kNone        ? 1
           : sum == Sum::kPerRow    ? column_blocks
           : sum == Sum::kPerColumn ? row_blocks
                                    : count();
  }
};

// 16 bytes of the narrowest parameter, or of the narrowest tensor if all parameters are numbers.
int64_t choose_pack(const Problem& problem, Appetite appetite);

int64_t wanted_blocks(const Matrix& matrix, Pace pace);

Blocks cut(const Matrices& matrices, const Matrix& matrix, Pace pace);

// Cuts the strips again, if that adds few, so that none leaves its run of the innermost dimension. Then a
// thread's elements are a constant distance apart, and one address serves for all of them.
void keep_strips_in_runs(const Problem& problem, const Matrix& matrix, Blocks& blocks);

}  // namespace fusednll::gpu
