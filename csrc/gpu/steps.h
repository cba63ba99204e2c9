// The steps that a kind of kernel runs. A plain family is a program of one step.
#pragma once

#include <string>
#include <vector>

#include "gpu/kind.h"
#include "plan/program.h"

namespace fusednll::gpu {

// One time through the elements. Only a kernel that takes whole rows has several, and each but its last
// yields summands, whose statistics the later ones read. There are no reductions among the steps.
struct KernelPass {
  uint32_t outputs;  // A bit for each that it yields.
  Steps steps;       // All that those take, from the sources and the earlier passes' statistics.
  Steps added;       // The same, but where threads hold their row: what the earlier passes have not run.
  int32_t hoisted;   // So many of `added` come first, and give the same all along a thread's walk.
};

// A family that was defined at run time is numbered kOwnFamily in them.
std::vector<KernelPass> passes_of(const KernelKind& kind);

// The number that kOwnFamily stands for, if the problem has such a family.
int32_t own_family(const Program* program, int32_t family);

// That of a family or a stage.
std::string name_of(const Step& step, const KernelKind& kind);

}  // namespace fusednll::gpu
