// The loops of users' families, which are compiled at first use and then stay loaded.
#pragma once

#include "cpu/kernel.h"

namespace fusednll::cpu {

// Each is a FormulaLoops of that compute type and of the kernel's instruction set, for the formula's family,
// links and kinds of floor. Null if there is none yet. Any thread may look while another adds.
const void* find_loaded_loops(const Kernel& kernel, const FormulaKind& formula, bool in_double);
void add_loaded_loops(const Kernel& kernel, const FormulaKind& formula, bool in_double, const void* loops);

}  // namespace fusednll::cpu
