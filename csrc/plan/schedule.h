// Geometry: which dimensions are rows and which are columns, and how the matrix is cut into blocks.
//
// Every choice that orders a sum is made from the inputs, never from which outputs are wanted. That is what
// gives one pass and two passes the same bits.
#pragma once

#include <initializer_list>

#include "core/launch.h"
#include "plan/problem.h"

namespace fusednll {

// Usually there is one launch. An output that is summed across another's grain takes a launch of its own.
class Schedule {
 public:
  Schedule(const Problem& problem, const Outputs& outputs, Tiling tiling);

  // False once every output has been in a launch. Partials are left for the caller to point at a workspace.
  bool next(Launch& launch);

 private:
  // One way to see the dimensions as rows x columns, and what is summed along each.
  struct Layout {
    Dims columns;
    bool row_sums, column_sums;
    bool operator==(const Layout& other) const {
      return columns == other.columns && row_sums == other.row_sums && column_sums == other.column_sums;
    }
  };

  Dims summed_dims(int output) const;
  int innermost() const;
  Sum sum_kind(int output) const;
  int64_t count(Dims dims) const;
  int64_t workspace_budget() const;
  bool row_sums_fit_strips() const;
  Dims inside(Dims dim) const;
  Dims transposed_dim() const;
  void assign_layouts();
  Grid cut(const Layout& layout) const;
  void view(const Strided& operand, std::initializer_list<Dims> groups, View& view) const;

  const Problem& problem_;
  const Outputs& outputs_;
  const Slots slots_;
  Tiling tiling_;
  Dims transposed_;
  Layout layouts_[kMaxOutputs];
  uint32_t waiting_;
};

}  // namespace fusednll
