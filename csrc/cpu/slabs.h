// Runs a row program on slabs: long rows that lie side by side in memory, as tracks do when they come last.
#pragma once

#include "cpu/kernel.h"

namespace fusednll::FUSEDNLL_ISA {

// As `Kernel::run_slabs`.
int32_t run_slabs(const Launch& launch, int member, int members, const void** workers);

}  // namespace fusednll::FUSEDNLL_ISA
