#include "gpu/launch.h"

#include <algorithm>
#include <stdexcept>

#include "gpu/operands.h"
#include "gpu/steps.h"

namespace fusednll::gpu {
namespace {

int64_t extent(const Strided& tensor) {
  int64_t extent = 0;
  for (int dim = 0; tensor.data && dim < tensor.rank; ++dim)
    extent += (tensor.size(dim) - 1) * tensor.stride(dim);
  return extent;
}

// Division by multiplication needs the top bit clear. A later pass's upstream gradient reaches no further
// than there are elements as a rule, so one that does is not foreseen.
bool needs_wide_indices(const Problem& problem, const Outputs& outputs) {
  const Slots slots = problem.formula.slots;
  int64_t furthest = problem.elements;
  for (int slot = 0; slot < slots.count(); ++slot)
    furthest = std::max(furthest, extent(problem.sources[slot]));
  // The gradient of an expanded, packed head reaches further than either.
  for (int output = 0; output < slots.outputs(); ++output) {
    if (outputs.wanted >> output & 1) furthest = std::max(furthest, extent(outputs.tensors[output]));
  }
  return furthest >= int64_t(1) << 31;
}

}  // namespace

// Row and column sums share a launch whenever strips of a whole step keep the workspace near its budget.
Launches::Launches(const Problem& problem, const Outputs& outputs, Appetite appetite, double guess,
                   const WholeRows* rows)
    : problem_(problem),
      outputs_(outputs),
      guess_(guess),
      rows_(rows),
      in_tiles_(appetite.in_tiles),
      pack_(choose_pack(problem, appetite)),
      pace_{appetite.threads, appetite.steps},
      matrices_(problem, outputs.wanted, 2 * pace_.threads * pack_, problem.spanned) {
  matrices_.join_elementwise_outputs();
}

// The parameters decide, since their gradients are laid out like them and scattered stores cost the most.
int64_t Launches::choose_piece(const Matrix& matrix) const {
  int64_t piece = pace_.pack;
  if (matrix.column_sums) piece = std::min(piece, matrix.columns & -matrix.columns);
  for (int slot = 0; slot < problem_.formula.slots.parameters; ++slot) {
    if (!problem_.sources[slot].data || matrices_.sum_of(gradient_of(slot)) != Sum::kNone) continue;
    Axis axes[kMaxAxes];
    const int rank =
        merge_axes(problem_, problem_.sources[slot], {matrix.column_dims, matrix.row_dims}, axes);
    piece = longest_run(axes, rank, piece);
  }
  return piece;
}

bool Launches::next_matrix(Matrix& matrix, Blocks& blocks) {
  if (rows_) {
    matrix = rows_->matrix, matrix.outputs = outputs_.wanted, blocks = rows_->blocks;
    pace_.pack = rows_->pack, pace_.piece = rows_->piece;
    return matrix.outputs && !std::exchange(has_taken_rows_, true);
  }
  if (!matrices_.next(matrix)) return false;
  // A thread that keeps columns has no use for more elements than there are.
  pace_.pack = matrix.column_sums && matrix.columns <= 4 ? std::min<int64_t>(pack_, 4) : pack_;
  pace_.piece = choose_piece(matrix);
  blocks = cut(matrices_, matrix, pace_);
  if (blocks.walk == kDownColumns && pace_.piece == 1 && !in_tiles_)
    keep_strips_in_runs(problem_, matrix, blocks);
  if (blocks.count() > INT32_MAX) throw std::runtime_error("too many elements");
  return true;
}

Sum Launches::sum_of(int output) const {
  return rows_ ? sum_in_whole_rows(problem_, output).value() : matrices_.sum_of(output);
}

bool Launches::next(Launch& launch) {
  Matrix matrix;
  Blocks blocks;
  if (!next_matrix(matrix, blocks)) return false;
  const Formula& formula = problem_.formula;
  const Slots slots = formula.slots;

  KernelKind& kind = launch.kind;
  kind.formula = formula;
  kind.formula.outputs = matrix.outputs;
  kind.formula.sources &= ~(1u << slots.upstream());
  kind.formula.sources |= uint32_t(kind.formula.wants_gradients()) << slots.upstream();
  kind.in_double = problem_.in_double, kind.wide_indices = needs_wide_indices(problem_, outputs_);
  kind.walk = blocks.walk, kind.pack = pace_.pack, kind.piece = pace_.piece;
  kind.threads = std::max<int64_t>(pace_.threads, 1 << blocks.width_bits);
  kind.row_threads = rows_ || blocks.run ? 1 << blocks.width_bits : 0;
  kind.holds_row = rows_ && rows_->are_held, kind.across = rows_ && rows_->are_across;
  kind.words = kFloors + slots.parameters;
  kind.upstream_values = {};
  std::fill_n(kind.operands, kind.operand_count(), Access{});

  uint64_t* const words = launch.words;
  std::fill_n(words, kOptions, 0);
  words[kRows] = matrix.rows, words[kColumns] = matrix.columns;
  words[kBlockRows] = blocks.block_rows, words[kBlockColumns] = blocks.block_columns;
  words[kRowBlocks] = blocks.row_blocks, words[kColumnBlocks] = blocks.column_blocks;
  words[kWidthBits] = blocks.width_bits;
  words[kGradientScale] = number_word(mean_scale(problem_), kind.in_double);
  words[kLossScale] = number_word(mean_scale(problem_), true);
  words[kOwnFamilyNumber] = own_family(problem_.program, formula.family);
  for (int i = 0; i < kMaxOptions; ++i) words[kOptions + i] = number_word(formula.options[i], kind.in_double);
  for (int i = 0; i < slots.parameters; ++i)
    words[kFloors + i] = number_word(formula.floors[i], kind.in_double || formula.has_small_floor(i));
  kind.runs = blocks.run ? kind.words : 0;
  if (blocks.run) {
    words[kind.words++] = blocks.run;
    words[kind.words++] = divide_up(blocks.run, blocks.block_columns);
  }
  launch.blocks = blocks.count(), launch.tickets = launch.partials = 0, launch.rechecks_cheaply = true;

  // Forward prepares a reduced loss's backward, and cannot know how the upstream gradient will lie.
  const bool is_reduced = problem_.reduction != Reduction::kNone;
  const Dims kept = is_reduced ? problem_.spanned & ~problem_.reduced : 0;
  OperandWriter writer(problem_, matrix, launch);
  for (int slot = 0; slot < slots.count(); ++slot) {
    const Strided& source = problem_.sources[slot];
    if (!kind.formula.has(slot)) continue;
    if (slot == slots.position()) {
      writer.add_position(slot, source);
    } else if (source.data) {
      writer.add_elementwise(slot, source, slot == slots.upstream() ? kept : 0);
    } else {
      writer.add_number(kind.operands[slot], source.value);
    }
  }
  writer.settle_runs(0, slots.count());

  for (int output = 0; output < slots.outputs(); ++output) {
    if (!kind.formula.wants(output)) continue;
    const Sum sum = sum_of(output);
    if (sum == Sum::kNone) {
      writer.add_elementwise(kind.output_operand(output), outputs_.tensors[output]);
      continue;
    }
    const Dims dims = sum == Sum::kPerRow ? matrix.row_dims : sum == Sum::kPerColumn ? matrix.column_dims : 0;
    Access& access = kind.operands[kind.output_operand(output)];
    writer.add_vector(access, outputs_.tensors[output], dims);
    access.sum = sum;
    words[access.partials = kind.words++] = launch.partials * sizeof(double);
    if (blocks.parts(sum) > 1) launch.partials += blocks.parts(sum) * count(problem_, dims);
  }
  writer.settle_runs(kind.output_operand(0), kind.operand_count());
  if (launch.partials) {
    launch.tickets = 1 + (blocks.column_blocks > 1 ? blocks.row_blocks : 0) +
                     (blocks.row_blocks > 1 ? blocks.column_blocks : 0);
  }

  const Strided& upstream = problem_.sources[slots.upstream()];
  if (is_reduced && upstream.data && kind.formula.wants_gradients()) {
    writer.add_vector(kind.upstream_values, upstream, kept, kept);
    add_recheck(matrix, blocks, launch);
  }
  return true;
}

void Launches::add_recheck(const Matrix& matrix, const Blocks& blocks, Launch& launch) {
  constexpr int64_t kFewUpstreams = 1024;
  const Dims kept = problem_.spanned & ~problem_.reduced;
  const int64_t upstreams = count(problem_, kept);

  // Blocks that share a partial sum must all do their part, or none.
  int64_t own = kept == matrix.row_dims && blocks.column_blocks == 1   ? blocks.block_rows
                : kept == matrix.column_dims && blocks.row_blocks == 1 ? blocks.block_columns
                                                                       : 0;
  // Any block of a later launch may need a statistic.
  if (launch.partials || launch.finds_statistics()) own = 0;
  // A softmax's gradient depends on the upstream values all along it, which may be other blocks'.
  if (kept & problem_.along) own = 0;

  // Enough thread blocks to recompute at a fair speed, but not so many that reading the upstream values
  // shows.
  const int64_t affordable = own ? kBusyBlocks : problem_.elements / upstreams / 4;
  const int64_t started = std::clamp(affordable, kBusyBlocks / 8, kBusyBlocks / 2);
  launch.rechecks_cheaply = affordable >= started || upstreams <= kFewUpstreams;

  // With no guess, the first block only takes a look for the next one.
  const bool has_guess = guess_ == guess_;
  const int64_t each = has_guess ? divide_up(blocks.count(), started) : 1;
  launch.blocks = divide_up(blocks.count(), each);
  launch.words[kGuess] = number_word(guess_, true);
  launch.words[kBlocksEach] = each;
  launch.words[kUpstreams] = has_guess ? upstreams : std::min(upstreams, kFewUpstreams);
  launch.words[kUpstreamsEach] = has_guess ? own * each : 0;
}

void Launch::place_workspace(uint64_t tickets_address, uint64_t partials_address) {
  words[kTickets] = tickets_address;
  for (int operand = kind.output_operand(0); operand < kind.operand_count(); ++operand) {
    if (kind.operands[operand].partials) words[kind.operands[operand].partials] += partials_address;
  }
}

}  // namespace fusednll::gpu
