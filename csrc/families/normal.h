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
    const double beta = formula.options[0];
    const V error = y - loc.value;
    const V log_std = formula.wants_loss() || formula.is_positive(0) ? scale.log() * (1.0 / kPower) : 0;

    V emphasis = 1, pull, half_square;  // var^beta, and that times error / var and error^2 / (2 var).
    if (formula.is_positive(0)) {
      // Taken as one power of the variance, since its two factors may over- and underflow.
      emphasis = exp(2 * beta * log_std);
      pull = xmul(error, exp(2 * (beta - 1) * log_std));
      half_square = 0.5 * pull * error;
    } else if constexpr (kPower == 1) {
      const V z = xmul(error, scale.inverse());
      pull = xmul(z, scale.inverse());
      half_square = 0.5 * z * z;
    } else {
      pull = select(error == 0, 0, error / scale.value);
      half_square = 0.5 * pull * error;
    }

    const V constant = formula.constant == Constant::kExact ? kLog2Pi / 2 : 0;
    Terms<V> terms{fma(log_std + constant, emphasis, half_square), {-pull * loc.slope, 0, pull, 0}};
    if (formula.wants_gradient(1)) {
      terms.gradient[1] = fma(0.5, emphasis, -half_square) * (2.0 / kPower * scale.log_slope());
    }
    return terms;
  }
};

}  // namespace fusednll
