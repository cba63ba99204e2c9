#pragma once

#include "plan/plan.h"

namespace fusednll {

// Recipe and Plan, which every backend uses.
void bind_plan(pybind11::module_& module);

// Read-only launches and the polynomial tables, for the Triton backend.
void bind_launch(pybind11::module_& module);

}  // namespace fusednll
