// Kinds of call that Python has checked once, and need not check again.
//
// The key has all that those checks and the resulting Call may depend on: the caller's options, each
// operand's type, rank and sizes of 1, and the settings that decide a result's dtype. Among operands that
// broadcast, that settles every comparison of shapes, so other sizes may change freely.
#pragma once

#include <memory>

#include "python/plan.h"

namespace fusednll {

// `differentiated` has a bit for each slot whose tensor will get a gradient. An unknown kind is made from
// `call`, or is null if that is None.
std::shared_ptr<const Kind> find_kind(py::handle options, py::handle call, py::handle packing,
                                      const Plan& plan, uint32_t differentiated);

void forget_kinds();

}  // namespace fusednll
