// Written by tools/write_headers.py from fusednll/families/given.py. Edit that, not this.
//
// Not a likelihood: a loss that was computed elsewhere.
#pragma once

#include "core/family.h"

namespace fusednll::families {

// The loss is the parameter itself.
//
// It lends masks, weights and reductions to other losses, and with a constant parameter it gives a mean's
// denominator.
struct given : Family</*parameters=*/1> {
  enum { kLoss, kTarget };
  static constexpr const char* kName = "given";
  static constexpr bool kFiniteInputs = false;

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kLoss: return {-kUnbounded, kUnbounded, 1};
      default: return {-kUnbounded, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& loss = parameters[kLoss];
    return {loss.value, {1, 0}};
  }
};

}  // namespace fusednll::families
