#include "gpu/rows.h"

#include <algorithm>

#include "gpu/operands.h"

namespace fusednll::gpu {
namespace {

// Where neighbouring threads take neighbouring rows, so many float32 ones fill a 32-byte sector.
constexpr int64_t kRowsAcross = 8;

// Whether memory goes through several rows before it takes a step along them.
bool lie_across(const Problem& problem) {
  int64_t rows = 1;
  for (int position = 0; !(problem.along >> problem.order[position] & 1); ++position)
    rows *= problem.sizes[problem.order[position]];
  return rows >= kRowsAcross;
}

// Long rows across would have left the cache by the next pass, and the ordinary launches read them wider.
// Long rows of the other kind must be enough to keep the GPU busy.
bool are_worth_a_block(const WholeRows& rows, int64_t widening) {
  const int64_t length = rows.matrix.columns;
  if (rows.are_across) return length <= 512;
  return length <= 4096 || rows.matrix.rows >= std::min(length / 64, kBusyBlocks / 2 / widening);
}

int64_t widest_piece(const Problem& problem, const WholeRows& rows, int64_t piece) {
  if (rows.are_across) return 1;
  for (int slot = 0; slot < problem.formula.slots.parameters; ++slot) {
    const Strided& parameter = problem.sources[slot];
    if (!parameter.data || parameter.size(__builtin_ctz(problem.along)) == 1) continue;
    Axis axes[kMaxAxes];
    const int rank = merge_axes(problem, parameter, {rows.matrix.column_dims, rows.matrix.row_dims}, axes);
    piece = longest_run(axes, rank, piece);
  }
  return piece;
}

// The pieces that leave the threads least to do. Each costs about a seventh of an element.
void hold(int64_t threads, int64_t widest, bool in_tiles, WholeRows& rows) {
  const int64_t length = rows.matrix.columns;
  const auto pack_of = [&](int64_t piece) {
    const int64_t pack = divide_up(length, threads * piece) * piece;
    return in_tiles ? power_of_two_above(pack) : pack;
  };
  const auto cost = [&](int64_t piece) { return 7 * pack_of(piece) + pack_of(piece) / piece; };
  rows.piece = 1;
  for (int64_t piece = 2; piece <= widest && length % piece == 0 && threads * piece <= length; piece *= 2) {
    if (cost(piece) <= cost(rows.piece)) rows.piece = piece;
  }
  rows.pack = pack_of(rows.piece);
}

}  // namespace

std::optional<WholeRows> whole_rows(const Problem& problem, Appetite appetite) {
  if (!appetite.row_pack) return {};
  WholeRows rows{{problem.along & problem.spanned, problem.spanned & ~problem.along}, {kWholeRows}};
  Matrix& matrix = rows.matrix;
  matrix.rows = count(problem, matrix.row_dims);
  const int64_t length = matrix.columns = count(problem, matrix.column_dims);
  rows.are_across = lie_across(problem);

  const int64_t most_held = appetite.row_pack / (problem.in_double ? 2 : 1),
                pack = choose_pack(problem, appetite);
  const int64_t most_threads = rows.are_across ? appetite.threads / kRowsAcross : appetite.threads;
  int64_t threads = power_of_two_above(divide_up(length, most_held));
  if ((rows.are_held = threads <= most_threads)) {
    hold(threads, widest_piece(problem, rows, std::min(pack, most_held)), appetite.in_tiles, rows);
  } else {
    // The early passes mostly wait for memory, so a short program takes twice as much at once.
    rows.pack = appetite.row_pack >= 16 ? std::min(2 * pack, most_held) : pack;
    rows.piece =
        widest_piece(problem, rows, appetite.in_tiles ? std::min(rows.pack, length & -length) : rows.pack);
    // In wider blocks fewer rows are under way at once, so the cache keeps longer ones.
    const bool may_widen = appetite.widens && !problem.in_double && !rows.are_across;
    threads = std::min(power_of_two_below(length / rows.pack / 4),
                       may_widen ? std::max<int64_t>(most_threads, kMostThreads) : most_threads);
  }
  if (!are_worth_a_block(rows, divide_up(threads, appetite.threads))) return {};

  Blocks& blocks = rows.blocks;
  const int64_t wanted = wanted_blocks(matrix, {appetite.threads, appetite.steps, pack});
  blocks.width_bits = log2_up(threads);
  blocks.block_rows = round_up(divide_up(matrix.rows, wanted), divide_up(appetite.threads, threads));
  blocks.row_blocks = divide_up(matrix.rows, blocks.block_rows);
  blocks.block_columns = length, blocks.column_blocks = 1;
  return rows;
}

std::optional<Sum> sum_in_whole_rows(const Problem& problem, int output) {
  const Dims summed = summed_dims(problem, output);
  if (summed == 0) return Sum::kNone;
  if (summed == (problem.along & problem.spanned)) return Sum::kPerRow;
  if (summed == problem.spanned) return Sum::kTotal;
  return {};
}

bool whole_rows_suffice(const Problem& problem) {
  for (int slot = 0; slot < problem.formula.slots.inputs(); ++slot) {
    const Strided& input = problem.sources[slot];
    if (input.data && is_floating(input.dtype) && !sum_in_whole_rows(problem, gradient_of(slot)))
      return false;
  }
  return sum_in_whole_rows(problem, kLoss).has_value();
}

}  // namespace fusednll::gpu
