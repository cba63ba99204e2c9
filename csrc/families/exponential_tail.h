// Written by tools/write_headers.py from fusednll/families/hazard_tails.py. Edit that, not this.
//
// The tails of the families with P(Y >= y) = exp(-H) for a simple cumulative hazard H, for `Censored`.
//
// Each is -log P(Y >= y) where `side` is 1, and -log P(Y <= y) where it is -1. A y below 0 counts as 0.
#pragma once

#include "core/family.h"
#include "math/ranges.h"
#include "math/tails.h"
#include "math/wide.h"

namespace fusednll::families {

// H or -log(1 - exp(-H)), with H = rate y.
struct exponential_tail : Family</*parameters=*/2> {
  enum { kRate, kSide, kTarget };
  static constexpr const char* kName = "exponential_tail";
  static constexpr bool kIsPart = true;
  static constexpr uint32_t kFromSteps = 0b110;
  static constexpr uint32_t kFlat = 0b010;

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kRate: return {0, kUnbounded, 1};
      case kSide: return {-kUnbounded, kUnbounded, 1};
      default: return {-kUnbounded, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& rate = parameters[kRate];
    const Parameter<V>& side = parameters[kSide];
    auto is_upper = side.value > 0;
    V hazard = rate.value * y;
    V loss{}, rate_gradient{}, y_gradient{};
    if (formula.wants_loss() || formula.wants_gradient(kRate) || formula.wants_gradient(kTarget)) {
      HazardTail<V> tail = hazard_tail(is_upper, hazard, quick_log(hazard));
      auto extreme = far_apart(at_most(rate.value, y), rate.value + y) | out_of_range(hazard);
      if (formula.wants_loss()) {
        loss = tail.loss;
      }
      if (formula.wants_gradient(kRate)) {
        rate_gradient = tail.log_slope * rate.log_slope();
      }
      if (formula.wants_gradient(kTarget)) {
        y_gradient = tail.log_slope / y;
      }
      if (FUSEDNLL_RARELY(detours.take(extreme))) {
        Wide<V> reached = wide(select(y < 0, 0, y));
        WideParameter<V> wide_rate = rate.wide();
        Wide<V> product = reached * wide_rate.value;
        WideHazardTail<V> far = wide_hazard_tail(is_upper, product, wide_log(product));
        // The upper tail's gradients are not 0 where one factor of H is.
        loss = select(extreme, far.loss, loss);
        rate_gradient = select(
            extreme,
            select(is_upper, narrow(reached * wide_rate.slope), narrow(far.log_slope * wide_rate.log_slope)),
            rate_gradient);
        y_gradient =
            select(extreme, select(y < 0, 0, select(is_upper, rate.value, narrow(far.log_slope / reached))),
                   y_gradient);
      }
    }
    return {loss, {rate_gradient, 0, y_gradient}};
  }
};

}  // namespace fusednll::families
