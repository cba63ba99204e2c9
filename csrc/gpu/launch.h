// Turns a problem into GPU launches: the kind of kernel that each needs, and that kernel's words.
#pragma once

#include <string>
#include <string_view>

#include "gpu/blocks.h"

namespace fusednll::gpu {

// How a compiler's kernels like their work.
struct Appetite {
  int64_t threads;
  int64_t steps;        // The fewest that pay for a block's start and end.
  int64_t widest_pack;  // A long formula has registers for fewer elements.
};

struct Launch {
  KernelKind kind;
  int64_t blocks;  // To start.
  // What it needs beside its operands: zeroed counters, and doubles.
  int64_t tickets, partials;
  // Room for every operand to have all its axes.
  uint64_t words[kFloors + kMaxParameters + (1 + kMaxSlots + kMaxOutputs) * 3 * (kMaxAxes + 1)];

  void place_workspace(uint64_t tickets_address, uint64_t partials_address);
};

class Launches {
 public:
  // `guess` is the upstream gradient for which the gradients are already written, or NaN.
  Launches(const Problem& problem, const Outputs& outputs, Appetite appetite, double guess);

  // False once every output has been in a launch. The words for host memory and the workspace are left 0.
  bool next(Launch& launch);

  // Whether the last launch, if it is a recheck, reads few upstream values beside the elements.
  bool rechecks_cheaply() const { return rechecks_cheaply_; }

 private:
  int64_t choose_piece(const Matrix& matrix) const;
  void add_recheck(const Matrix& matrix, const Blocks& blocks, Launch& launch);

  const Problem& problem_;
  const Outputs& outputs_;
  const double guess_;
  const int64_t pack_;
  Step step_;
  Matrices matrices_;
  bool rechecks_cheaply_ = true;
};

// The part of a kind that is in use. Equal kinds have equal bytes.
inline std::string_view bytes_of(const KernelKind& kind) {
  const auto* begin = reinterpret_cast<const char*>(&kind);
  return {begin, size_t(reinterpret_cast<const char*>(kind.operands + kind.operand_count()) - begin)};
}

// The kernel's name, as a profiler shows it, and the line of CUDA C++ that defines it.
std::string kernel_name(const KernelKind& kind, const std::string& family);
std::string kernel_definition(const KernelKind& kind, const std::string& family);

}  // namespace fusednll::gpu
