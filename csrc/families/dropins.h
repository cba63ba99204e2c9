// torch's poisson_nll_loss and gaussian_nll_loss.
#pragma once

#include "families/poisson.h"

namespace fusednll {

// exp(x) - y x
struct PoissonLogInput : DropIn<1, 0b00, Constant::kStirling> {
  static constexpr const char* kName = "poisson_nll_log_input";

  template <class V>
  static FUSEDNLL_INLINE Terms<V> evaluate(const Parameter<V>* parameters, V y, const Formula& formula) {
    const V x = parameters[0].value, rate = exp(x);
    Terms<V> terms{fma(-y, x, rate), {rate - y, -x, 0, 0}};
    if (formula.constant == kFull && (formula.wants_loss() || formula.wants_gradient(1))) {
      const PoissonTerms<V> full(rate, [&]() FUSEDNLL_INLINE_LAMBDA { return x; }, y, /*is_exact=*/false);
      terms.loss = select(y > 1, full.loss(), terms.loss);
      if (formula.wants_gradient(1)) terms.gradient[1] = select(y > 1, full.slope(), -x);
    }
    return terms;
  }
};

// x - y log(x + eps)
struct PoissonRateInput : DropIn<1, 0b00, Constant::kStirling> {
  static constexpr const char* kName = "poisson_nll_rate_input";

  template <class V>
  static FUSEDNLL_INLINE Terms<V> evaluate(const Parameter<V>* parameters, V y, const Formula& formula) {
    const V x = parameters[0].value, eps = formula.scalar, rate = x + eps;
    Terms<V> terms;
    if (formula.wants_gradient(0)) terms.gradient[0] = 1 - y / rate;
    if (!formula.wants_loss() && !formula.wants_gradient(1)) return terms;
    if (formula.constant == kFull) {
      const PoissonTerms<V> full(
          rate, [&]() FUSEDNLL_INLINE_LAMBDA { return log(rate); }, y, /*is_exact=*/false);
      terms.loss = select(y > 1, full.loss() - eps, fma(-y, full.log_ratio, x));
      if (formula.wants_gradient(1)) terms.gradient[1] = full.slope();
    } else {
      terms.gradient[1] = -log(rate);
      terms.loss = fma(y, terms.gradient[1], x);
    }
    return terms;
  }
};

// (log c + (x - y)^2 / c) / 2 with c = max(var, eps). The clamp passes the gradient straight through.
struct ClampedGaussian : DropIn<2, 0b010, Constant::kExact> {
  static constexpr const char* kName = "gaussian_nll";

  template <class V>
  static FUSEDNLL_INLINE Terms<V> evaluate(const Parameter<V>* parameters, V y, const Formula& formula) {
    const V error = parameters[0].value - y, variance = at_least(parameters[1].value, formula.scalar);
    // Dividing before squaring keeps every intermediate in range whenever the result is.
    const V pull = error / variance, half_square = 0.5 * error * pull;
    Terms<V> terms{0, {pull, 0, -pull, 0}};
    if (formula.wants_loss()) {
      terms.loss = fma(0.5, log(variance), half_square);
      if (formula.constant == kFull) terms.loss = terms.loss + kLog2Pi / 2;
    }
    if (formula.wants_gradient(1)) terms.gradient[1] = (0.5 - half_square) / variance;
    return terms;
  }
};

}  // namespace fusednll
