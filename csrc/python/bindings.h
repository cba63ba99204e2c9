#pragma once

#include "python/objects.h"

namespace fusednll {

// The base class of all backends, and the CPU's.
void bind_backends(py::module_& module);

// The registry of families, and programs' steps.
void bind_programs(py::module_& module);

// The two ways to run a call: eagerly, or as the kernel of an operator.
void bind_engine(py::module_& module);
void bind_operators(py::module_& module);

// What likelihoods with no kernel need to know of their dropped elements.
void bind_dropped(py::module_& module);

// The sum or mean of their losses, on the CPU.
void bind_total(py::module_& module);

}  // namespace fusednll
