// Exponential(rate): rate y - log(rate).
#pragma once

#include "families/family.h"

namespace fusednll {

struct Exponential : Family<1, 0b11> {
  static constexpr const char* kName = "exponential";

  template <class V>
  static FUSEDNLL_INLINE Terms<V> evaluate(const Parameter<V>* parameters, V y, const Formula& formula) {
    const Parameter<V>& rate = parameters[0];
    Terms<V> terms{0, {0, rate.value, 0, 0}};
    if (formula.wants_loss()) terms.loss = fma(rate.value, y, -rate.log());
    if (formula.wants_gradient(0)) terms.gradient[0] = fma(rate.slope, y, -rate.log_slope());
    return terms;
  }
};

}  // namespace fusednll
