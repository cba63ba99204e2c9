// Written by tools/write_headers.py from fusednll/families/exponential.py. Edit that, not this.
//
// The exponential distribution.
#pragma once

#include "core/family.h"
#include "math/wide.h"

namespace fusednll::families {

// rate y - log(rate)
struct exponential : Family</*parameters=*/1> {
  enum { kRate, kTarget };
  static constexpr const char* kName = "exponential";

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kRate: return {0, kUnbounded, 1};
      default: return {0, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& rate = parameters[kRate];
    auto overflowed = rate.value > V::kHuge;
    V log_slope_rate{}, rate_gradient{};
    if (formula.wants_gradient(kRate)) {
      log_slope_rate = rate.log_slope();
      rate_gradient = fma(rate.slope, y, -log_slope_rate);
    }
    V loss{};
    if (formula.wants_loss()) {
      loss = fma(rate.value, y, -rate.log());
    }
    if (formula.wants_loss() || formula.wants_gradient(kRate)) {
      if (FUSEDNLL_RARELY(detours.take(overflowed))) {
        V events = narrow(wide(y) * rate.wide().value);
        loss = select(overflowed, events - rate.log(), loss);
        rate_gradient = select(overflowed, (events - 1) * log_slope_rate, rate_gradient);
      }
    }
    return {loss, {rate_gradient, rate.value}};
  }
};

}  // namespace fusednll::families
