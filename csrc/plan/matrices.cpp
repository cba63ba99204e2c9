#include "plan/matrices.h"

#include <algorithm>
#include <stdexcept>

namespace fusednll {

int64_t count(const Problem& problem, Dims dims) {
  int64_t product = 1;
  for (dims &= problem.spanned; dims; dims &= dims - 1) product *= problem.sizes[__builtin_ctz(dims)];
  return product;
}

int innermost(const Problem& problem) {
  return *std::find_if(problem.order, problem.order + problem.rank,
                       [&](int dim) { return problem.sizes[dim] > 1; });
}

int merge_axes(const Problem& problem, const Strided& operand, std::initializer_list<Dims> groups,
               Axis (&axes)[kMaxAxes], Dims apart) {
  int rank = 0;
  bool may_merge = false;
  Dims walked = 0;
  for (const Dims dims : groups) {
    walked |= dims;
    for (int position = 0; dims && position < problem.rank; ++position) {
      const int dim = problem.order[position];
      if (!(dims >> dim & 1)) continue;
      const bool is_apart = apart >> dim & 1;
      if (may_merge && !is_apart && axes[rank - 1].size * axes[rank - 1].stride == operand.stride(dim)) {
        axes[rank - 1].size *= problem.sizes[dim];
      } else {
        if (rank == kMaxAxes) throw std::runtime_error("an output has too many separate dimensions");
        axes[rank++] = {problem.sizes[dim], operand.stride(dim), 0};
      }
      may_merge = !is_apart;
    }
  }
  return rank == 1 && axes[0].stride == 0 && !(walked & apart) ? 0 : rank;
}

// The first output with a partial sum sets the first matrix. Others join it if they can, or get their own.
Matrices::Matrices(const Problem& problem, uint32_t wanted, int64_t strip, Dims plain_columns)
    : problem_(problem), waiting_(wanted) {
  const int outputs = problem.formula.slots.outputs();
  Dims first = problem.spanned;
  bool row_sums = false, column_sums = false;
  // A pass that finds statistics has no other outputs, so it need not suit their sums.
  const int summands = problem.formula.slots.summand(0), ignored = wanted >> summands ? summands : 0;
  for (int output = 0; output < outputs; ++output) {
    const Dims summed = output < ignored ? 0 : summed_dims(problem, output);
    if (summed == 0 || summed == problem.spanned) {
      sums_[output] = summed == 0 ? Sum::kNone : Sum::kTotal;
      continue;
    }
    // The innermost dimension is always among the columns.
    const bool per_row = summed >> innermost(problem) & 1;
    sums_[output] = per_row ? Sum::kPerRow : Sum::kPerColumn;
    const Dims own = columns_[output] = per_row ? summed : problem.spanned & ~summed;
    const bool both_ways = per_row ? column_sums : row_sums;
    const bool joins =
        first == problem.spanned
            ? output == kLoss || keeps_long_runs(own)
            : first == own && (!both_ways || count(problem, own) <= strip || row_sums_fit(strip));
    if (joins) first = own, (per_row ? row_sums : column_sums) = true;
    apart_ |= uint32_t(!joins) << output;
  }
  for (int output = 0; output < outputs; ++output) {
    if (!(apart_ >> output & 1)) columns_[output] = first == problem.spanned ? plain_columns : first;
  }
}

void Matrices::join_elementwise_outputs() {
  const uint32_t others = waiting_ & apart_, first = waiting_ & ~apart_;
  if (!others) return;
  for (uint32_t each = first; each; each &= each - 1) {
    if (sums_[__builtin_ctz(each)] != Sum::kNone) return;
  }
  for (uint32_t each = first; each; each &= each - 1)
    columns_[__builtin_ctz(each)] = columns_[__builtin_ctz(others)];
  joined_ = first;
}

bool Matrices::next(Matrix& matrix) {
  if (!waiting_) return false;
  const int lead = __builtin_ctz(waiting_ & ~joined_);
  const bool is_apart = apart_ >> lead & 1;
  matrix = {columns_[lead], problem_.spanned & ~columns_[lead]};
  matrix.rows = count(problem_, matrix.row_dims), matrix.columns = count(problem_, matrix.column_dims);
  for (int output = 0; output < problem_.formula.slots.outputs(); ++output) {
    const bool belongs =
        is_apart ? apart_ >> output & 1 && sums_[output] == sums_[lead] : !(apart_ >> output & 1);
    if (columns_[output] != matrix.column_dims || !(belongs || joined_ >> output & 1)) continue;
    matrix.outputs |= waiting_ & 1u << output;
    matrix.row_sums += sums_[output] == Sum::kPerRow;
    matrix.column_sums += sums_[output] == Sum::kPerColumn;
  }
  waiting_ &= ~matrix.outputs;
  return true;
}

// The loss is summed over the reduced dimensions, a gradient over those its input is broadcast along, and a
// statistic along the row.
Dims summed_dims(const Problem& problem, int output) {
  if (output == kLoss) return problem.reduced & problem.spanned;
  if (output >= problem.formula.slots.summand(0)) return problem.along & problem.spanned;
  Dims dims = 0;
  for (int dim = 0; dim < problem.rank; ++dim)
    dims |= Dims(problem.sources[input_of(output)].size(dim) == 1) << dim;
  return dims & problem.spanned;
}

// With few consecutive elements, leaving memory order costs more than a second launch.
bool Matrices::keeps_long_runs(Dims columns) const {
  constexpr int64_t kShortestRun = 64;
  int64_t run = 1;
  for (int position = 0; position < problem_.rank; ++position) {
    const int dim = problem_.order[position];
    if (problem_.sizes[dim] > 1 && !(columns >> dim & 1)) break;
    run *= problem_.sizes[dim];
  }
  return run >= kShortestRun || run == count(problem_, columns);
}

// 384 KiB, or outside the drop-ins 1% of the first parameter's bytes if that is more.
int64_t Matrices::workspace_budget() const {
  constexpr int64_t kAlways = 48 << 10;
  if (problem_.drop_in) return kAlways;
  const int64_t elements = count(problem_, ~summed_dims(problem_, gradient_of(0)));
  return std::max(kAlways, elements / 800 * size_of(problem_.sources[0].dtype));
}

// Each strip keeps a partial sum for each row.
bool Matrices::row_sums_fit(int64_t strip) const {
  return 2 * divide_up(problem_.elements, strip) <= workspace_budget();
}

}  // namespace fusednll
