// What a GPU kernel is compiled for, and how it finds its arguments.
//
// A KernelKind holds all that is the same for every element: the formula, the dtypes and the kind of each
// operand's layout. Sizes, strides, pointers and numbers are the arguments, one 64-bit word each. Every field
// of a kind has 32 bits, so that it can be hashed, and printed as source, in one loop.
#pragma once

#include "core/dtype.h"
#include "core/formula.h"
#include "core/sum.h"

namespace fusednll::gpu {

// In a CUDA block. Only one that sweeps long rows has more than the first.
constexpr int kThreads = 128, kMostThreads = 512;

// The words that every kernel has. A floor for each parameter follows, and then the operands' words.
enum Word : int {
  kRows,
  kColumns,
  kBlockRows,
  kBlockColumns,
  kRowBlocks,
  kColumnBlocks,
  kWidthBits,        // A block's threads stand in rows of 2^this.
  kGradientScale,    // In the compute type, as are floors, options and operands that are numbers.
  kLossScale,        // A double, for the finished sums.
  kError,            // Host memory, or null.
  kOwnFamilyNumber,  // Of a family that was defined at run time, for its errors.
  kTickets,          // Zeroed counters: one for totals, then one for each band of rows and each strip.
  kGuess,            // A double.
  kSeen,             // Host memory, or null.
  kUpstreams,        // How many values the upstream gradient has.
  kBlocksEach,       // How many of the matrix's blocks one of the GPU's takes, in a recheck.
  kUpstreamsEach,    // How many upstream values are theirs alone. 0 if all concern every block.
  kOptions,
  kFloors = kOptions + kMaxOptions,
};

// How a block goes through its elements.
enum Walk : int32_t {
  kFlat,         // There is one row.
  kAlongRows,    // Each row of threads takes one row of the matrix after another.
  kDownColumns,  // Each thread keeps its columns, and their sums.
  kWholeRows     // The matrix's rows are a row program's, and a block takes each through all its passes.
};

// In a kernel's steps, for a family whose number differs from one process to the next.
constexpr int32_t kOwnFamily = -1;

constexpr int32_t kAnySpacing = -1;
constexpr int kMaxInterleaved = 4;

// How a kernel reaches one operand.
//
// An offset is the sum of the row's and the column's. For either, with index i over axes of sizes n0, n1, ...
// it is i * w0 + (i / n0) * w1 + (i / n0 / n1) * w2 + ..., which needs no remainders. The words are w0, and
// then for each further axis a multiplier and a shift that divide by the size before it, and its own w.
struct Access {
  int32_t data;  // The word with its pointer or number. 0 if there is no such operand.
  int32_t is_number;
  int32_t is_position;  // In a row program's row: the offset itself, from a null pointer, in bytes.
  DType dtype;
  int32_t size;  // Of an element, in bytes.
  int32_t row_axes, column_axes;
  int32_t axes;     // The first word of the row axes. The column axes' follow.
  int32_t spacing;  // The innermost column axis's stride, if it is 0, 1 or that of an interleaved head.
  int32_t run;      // How many neighbouring elements one aligned access takes.
  // If a piece may straddle the end of the innermost axis, but only once: the word with that axis's size.
  int32_t straddled;
  // Of an interleaved head, `data` points at the first part. This is part `part`, and `parts` has each part's
  // slot or output in a byte.
  int32_t part, parts;
  Sum sum;           // A summed output's columns are its results.
  int32_t partials;  // The word with the pointer to its blocks' partial sums.
};

struct KernelKind {
  FormulaKind formula;
  int32_t in_double;
  int32_t wide_indices;  // 64 bits rather than 32.
  int32_t walk;
  int32_t threads;  // In a block.
  // A thread takes a pack of elements in one step, in pieces of neighbours. A piece is the whole pack unless
  // a parameter's own runs are shorter. Then neighbouring threads take neighbouring pieces, which coalesces.
  int32_t pack, piece;
  // If strips keep within runs of columns: the word with a run's length. Its number of strips follows.
  int32_t runs;
  int32_t row_threads;  // How many share a row of such a strip, or a whole row.
  // These two are for whole rows.
  int32_t holds_row;  // They take it in one step. A thread's last piece may lie beyond the row's end.
  int32_t across;     // Neighbouring threads take neighbouring rows, which is how those lie in memory.
  int32_t words;
  // In a reduced loss's backward: the upstream gradient again, with its values as columns.
  Access upstream_values;
  Access operands[kMaxSlots + kMaxOutputs];  // The sources by slot, and then the outputs.

  // A number as the upstream gradient is a guess, which is never 0.
  FUSEDNLL_INLINE constexpr bool has_guess() const { return operands[formula.slots.upstream()].is_number; }
  // Whether all that varies is a mask whose packs each come in one access, as in a mean's denominator.
  FUSEDNLL_INLINE constexpr bool counts_mask() const {
    for (int slot = 0; slot < formula.slots.count(); ++slot) {
      if (slot != formula.slots.mask() && operands[slot].data && !operands[slot].is_number) return false;
    }
    const Access& mask = operands[formula.slots.mask()];
    const Sum sum = operands[output_operand(kLoss)].sum;
    return mask.size == 1 && mask.spacing == 1 && mask.run == pack &&
           (sum == Sum::kTotal || sum == Sum::kPerRow);
  }
  FUSEDNLL_INLINE constexpr int output_operand(int output) const { return formula.slots.count() + output; }
  FUSEDNLL_INLINE constexpr int operand_count() const { return output_operand(formula.slots.outputs()); }
};

// The most that one instruction moves of a run of `bytes`, which is also the alignment that the run needs.
FUSEDNLL_INLINE constexpr int access_bytes(int bytes) { return (bytes & -bytes) < 16 ? bytes & -bytes : 16; }

}  // namespace fusednll::gpu
