// Cuts a problem's matrices into the CPU's blocks.
#pragma once

#include "plan/matrices.h"

namespace fusednll {

class Schedule {
 public:
  Schedule(const Problem& problem, const Outputs& outputs, Tiling tiling);

  // False once every output has been in a launch. Partials are left for the caller to point at a workspace.
  bool next(Launch& launch);

 private:
  Grid cut(const Matrix& matrix) const;
  void view(const Strided& operand, std::initializer_list<Dims> groups, View& view) const;

  const Problem& problem_;
  const Outputs& outputs_;
  const Dims transposed_;
  const Tiling tiling_;
  Matrices matrices_;
  Steps steps_;  // Of the latest launch.
};

}  // namespace fusednll
