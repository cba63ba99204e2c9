// Cuts a problem's matrices into the CPU's blocks.
#pragma once

#include "plan/matrices.h"

namespace fusednll {

// The dimensions that come before `dim` in memory order.
Dims inside(const Problem& problem, Dims dim);

// How many blocks the work should be cut into, unless its sums forbid that.
int64_t wanted_blocks(const Problem& problem, const Tiling& tiling);

// Numbers the operand's elements by each group of dimensions in turn, innermost first.
void make_view(const Problem& problem, const Strided& operand, std::initializer_list<Dims> groups,
               View& view);

// Sets all but the grid and the views, as if nothing were summed. A program's steps go in `steps`.
void begin_launch(const Problem& problem, uint32_t outputs, Steps& steps, Launch& launch);

class Schedule {
 public:
  Schedule(const Problem& problem, const Outputs& outputs, Tiling tiling);

  // False once every output has been in a launch. Partials are left for the caller to point at a workspace.
  bool next(Launch& launch);

 private:
  Grid cut(const Matrix& matrix) const;

  const Problem& problem_;
  const Outputs& outputs_;
  const Dims transposed_;
  const Tiling tiling_;
  Matrices matrices_;
  Steps steps_;  // Of the latest launch.
};

}  // namespace fusednll
