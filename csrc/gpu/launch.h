// Turns a problem into GPU launches: the kind of kernel that each needs, and that kernel's words.
#pragma once

#include <string_view>

#include "gpu/rows.h"

namespace fusednll::gpu {

struct Launch {
  KernelKind kind;
  int64_t blocks;  // To start.
  // What it needs beside its operands: zeroed counters, and doubles.
  int64_t tickets, partials;
  bool rechecks_cheaply;  // If it is a recheck, it reads few upstream values beside the elements.
  // Room for the runs, and for every operand to have all its axes.
  uint64_t words[kFloors + kMaxParameters + 2 + (1 + kMaxSlots + kMaxOutputs) * 3 * (kMaxAxes + 1)];

  // If so, it writes them for a later launch, and no output.
  bool finds_statistics() const { return kind.formula.outputs >> kind.formula.slots.summand(0); }

  void place_workspace(uint64_t tickets_address, uint64_t partials_address);
};

class Launches {
 public:
  // `guess` is the upstream gradient for which the gradients are already written, or NaN.
  // With `rows` there is one launch, which takes them whole.
  Launches(const Problem& problem, const Outputs& outputs, Appetite appetite, double guess,
           const WholeRows* rows = nullptr);

  // False once every output has been in a launch. The words for host memory and the workspace are left 0.
  bool next(Launch& launch);

 private:
  bool next_matrix(Matrix& matrix, Blocks& blocks);
  Sum sum_of(int output) const;
  int64_t choose_piece(const Matrix& matrix) const;
  void add_recheck(const Matrix& matrix, const Blocks& blocks, Launch& launch);

  const Problem& problem_;
  const Outputs& outputs_;
  const double guess_;
  const WholeRows* const rows_;
  const bool in_tiles_;
  const int64_t pack_;
  Pace pace_;
  Matrices matrices_;
  bool has_taken_rows_ = false;
};

// The part of a kind that is in use. Equal kinds have equal bytes.
inline std::string_view bytes_of(const KernelKind& kind) {
  const auto* begin = reinterpret_cast<const char*>(&kind);
  return {begin, size_t(reinterpret_cast<const char*>(kind.operands + kind.operand_count()) - begin)};
}

}  // namespace fusednll::gpu
