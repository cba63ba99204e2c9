// Runs a row program on blocks of whole rows. core/row_launch.h describes the batches and their phases.
#pragma once

#include "core/launch.h"

namespace fusednll::FUSEDNLL_ISA {

// As `Kernel::run_blocks`.
template <class T>
int32_t run_whole_rows(const Launch& launch, int64_t begin, int64_t end);

}  // namespace fusednll::FUSEDNLL_ISA
