// Laplace(loc, scale): log(2 scale) + |y - loc| / scale.
#pragma once

#include "families/family.h"

namespace fusednll {

struct Laplace : Family<2, 0b010> {
  static constexpr const char* kName = "laplace";

  template <class V>
  static FUSEDNLL_INLINE Terms<V> evaluate(const Parameter<V>* parameters, V y, const Formula& formula) {
    const Parameter<V>&loc = parameters[0], &scale = parameters[1];
    const V error = y - loc.value, inverse = scale.inverse();
    const V pull = select(error == 0, 0, select(error < 0, -inverse, inverse));
    const V distance = error * pull;

    Terms<V> terms{0, {-pull * loc.slope, (1 - distance) * scale.log_slope(), pull, 0}};
    if (formula.wants_loss()) {
      terms.loss = scale.log() + distance;
      if (formula.constant == Constant::kExact) terms.loss = terms.loss + kLog2;
    }
    return terms;
  }
};

}  // namespace fusednll
