// What each instruction set's build of kernel.cpp provides.
#pragma once

#include "core/launch.h"

namespace fusednll::cpu {

constexpr Tiling kTiling{/*tile=*/1024, /*strip=*/2048,
                         /*grain=*/8192, /*max_blocks=*/256, /*band=*/16};

constexpr int32_t kOutOfMemory = INT32_MAX;  // Above every `error_code`.

struct Kernel {
  const char* instruction_set;  // What FUSEDNLL_ISA was.
  // Runs blocks [begin, end) and returns an `error_code`, kOutOfMemory, or 0.
  int32_t (*run_blocks)(const Launch& launch, int64_t begin, int64_t end);
  // The same for one thread's share of a launch that has slabs. All `members` call it, and `workers` has room
  // for each.
  int32_t (*run_slabs)(const Launch& launch, int member, int members, const void** workers);
  void (*add_partials)(const Launch& launch, const Output& output);
};

}  // namespace fusednll::cpu
