// Which dimensions are rows and which are columns, so that each output is elementwise or a sum along either.
//
// Every choice that orders a sum is made from the inputs, never from which outputs are wanted. That is what
// gives one pass and two passes the same bits.
#pragma once

#include <initializer_list>

#include "core/launch.h"
#include "plan/problem.h"

namespace fusednll {

inline int64_t divide_up(int64_t a, int64_t b) { return (a - 1) / b + 1; }
inline int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }
inline int log2_up(int64_t a) { return a <= 1 ? 0 : 64 - __builtin_clzll(a - 1); }
inline int64_t power_of_two_below(int64_t a) { return a <= 1 ? 1 : int64_t(1) << (63 - __builtin_clzll(a)); }
inline int64_t power_of_two_above(int64_t a) { return int64_t(1) << log2_up(a); }

// The elements as one launch sees them.
struct Matrix {
  Dims column_dims, row_dims;
  int64_t rows, columns;
  int row_sums, column_sums;  // How many outputs may be summed each way, whether they are wanted or not.
  uint32_t outputs;           // A bit for each that the launch writes.
};

// Usually there is one. An output that is summed across another's grain takes a matrix of its own.
class Matrices {
 public:
  // `strip` is the widest block that can keep a sum for each column. If nothing is summed along either,
  // `plain_columns` are the columns.
  Matrices(const Problem& problem, uint32_t wanted, int64_t strip, Dims plain_columns);

  // Saves a launch where the first matrix would sum nothing, by moving its outputs to the next.
  void join_elementwise_outputs();

  // False once every wanted output has been in a matrix.
  bool next(Matrix& matrix);

  Sum sum_of(int output) const { return sums_[output]; }

  // How many partial sums a launch may keep for its columns, and as many for its rows.
  int64_t workspace_budget() const;
  bool row_sums_fit(int64_t strip) const;

 private:
  bool keeps_long_runs(Dims columns) const;

  const Problem& problem_;
  uint32_t waiting_;
  Sum sums_[kMaxOutputs];
  Dims columns_[kMaxOutputs];
  uint32_t apart_ = 0;   // A bit for each output that is not in the first matrix,
  uint32_t joined_ = 0;  // and for each that has moved out of it.
};

// The number of elements along some dimensions.
int64_t count(const Problem& problem, Dims dims);

Dims summed_dims(const Problem& problem, int output);

// What a mean multiplies its sums by, unless it has a denominator.
inline double mean_scale(const Problem& problem) {
  return problem.reduction == Reduction::kMean ? 1.0 / count(problem, problem.reduced & ~problem.event) : 1.0;
}

// The innermost dimension that is longer than 1, if there is more than one element.
int innermost(const Problem& problem);

// Walks each group of dimensions in memory order, and merges the dimensions that continue each other, unless
// they are to be kept `apart`. Returns the number of axes, which is 0 if the operand has one value along
// them.
int merge_axes(const Problem& problem, const Strided& operand, std::initializer_list<Dims> groups,
               Axis (&axes)[kMaxAxes], Dims apart = 0);

}  // namespace fusednll
