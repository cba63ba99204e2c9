// Normal(loc, std or var): log(2 pi var) / 2 + (y - loc)^2 / (2 var), times stopgrad(var)^beta.
#pragma once

#include "families/family.h"

namespace fusednll {

// The scale parameter is std^kPower.
template <int kPower>
struct Normal : Family<2, 0b010> {
  static constexpr const char* kName = kPower == 1 ? "normal_std" : "normal_var";

  template <class V>
  static FUSEDNLL_INLINE Terms<V> evaluate(const Parameter<V>* parameters, V y, const Formula& formula) {
    const Parameter<V>&loc = parameters[0], &scale = parameters[1];
    const V error = y - loc.value, inverse = scale.inverse();
    const V scaled = select(error == 0, 0, kPower == 1 ? error * inverse : error / scale.value);
    const V pull = kPower == 1 ? xmul(scaled, inverse) : scaled;  // error / var
    const V half_square = 0.5 * scaled * (kPower == 1 ? scaled : error);
    const double beta = formula.scalar;

    Terms<V> terms{0, {-pull * loc.slope, 0, pull, 0}};
    if (formula.wants_gradient(1))
      terms.gradient[1] = (0.5 - half_square) * (2.0 / kPower * scale.log_slope());
    if (!formula.wants_loss() && beta == 0) return terms;

    const V log_std = scale.log() * (1.0 / kPower);
    terms.loss = log_std + half_square;
    if (formula.constant == Constant::kExact) terms.loss = terms.loss + kLog2Pi / 2;
    if (beta != 0) {
      const V emphasis = exp(2 * beta * log_std);
      terms.loss = terms.loss * emphasis;
      FUSEDNLL_UNROLL
      for (int i = 0; i < kInputs; ++i) terms.gradient[i] = terms.gradient[i] * emphasis;
    }
    return terms;
  }
};

}  // namespace fusednll
