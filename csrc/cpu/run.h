// Runs launches on the CPU.
#pragma once

#include <string>
#include <vector>

#include "cpu/kernel.h"

namespace fusednll::cpu {

struct InstructionSet {
  std::string name;
  const Kernel* kernel;
};

// Those that were built and that this processor has, best first.
const std::vector<InstructionSet>& instruction_sets();

// Whether more than one thread would have work.
bool is_divisible(const Launch& launch);

// Returns an `error_code`, or 0. Throws std::bad_alloc if a thread cannot get its buffers.
int32_t run(const Launch& launch, const Kernel& kernel, int threads);

}  // namespace fusednll::cpu
