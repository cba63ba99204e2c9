// Written by tools/write_headers.py from fusednll/families/wrappers.py. Edit that, not this.
//
// The wrappers' own terms, over the loss of any base. The gradient in that loss is the base's share.
#pragma once

#include "core/family.h"

namespace fusednll::families {

// One of the two losses is 0. The width is upper - lower, and passes a NaN in either on.
struct censored : Family</*parameters=*/3> {
  enum { kDensityLoss, kTailLoss, kWidth, kTarget };
  static constexpr const char* kName = "censored";
  static constexpr bool kFiniteInputs = false;
  static constexpr bool kIsPart = true;
  static constexpr uint32_t kFromSteps = 0b0111;
  static constexpr uint32_t kFlat = 0b1100;

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kDensityLoss: return {-kUnbounded, kUnbounded, 1};
      case kTailLoss: return {-kUnbounded, kUnbounded, 1};
      case kWidth: return {0, kUnbounded, 1};
      default: return {-kUnbounded, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& density_loss = parameters[kDensityLoss];
    const Parameter<V>& tail_loss = parameters[kTailLoss];
    const Parameter<V>& width = parameters[kWidth];
    V loss{};
    if (formula.wants_loss()) {
      loss = select(width.raw == width.raw, density_loss.raw + tail_loss.raw, width.raw);
    }
    return {loss, {1, 1, 0, 0}};
  }
};

}  // namespace fusednll::families
