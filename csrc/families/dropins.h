// torch's poisson_nll_loss and gaussian_nll_loss.
#pragma once

#include "families/poisson.h"

namespace fusednll {

// exp(x) - y x
struct PoissonLogInput : DropIn<1, 0b00, Constant::kStirling> {
  static constexpr const char* kName = "poisson_nll_log_input";

  template <class V>
  static FUSEDNLL_INLINE Terms<V> evaluate(const Parameter<V>* parameters, V y, const Formula& formula) {
    const V x = parameters[0].value, rate = parameters[0].once(kLossTerm, FUSEDNLL_LAZY(exp(x)));
    Terms<V> terms{fma(-y, x, rate), {rate - y, -x, 0, 0}};
    if (formula.constant == kFull && (formula.wants_loss() || formula.wants_gradient(1))) {
      PoissonTerms<V> full(rate, y, /*is_exact=*/false);
      full.fit_by_log(x);
      terms.loss = select(y > 1, full.loss(), terms.loss);
      if (formula.wants_gradient(1)) terms.gradient[1] = full.slope();
    }
    return terms;
  }
};

// x - y log(x + eps)
struct PoissonRateInput : DropIn<1, 0b00, Constant::kStirling> {
  static constexpr const char* kName = "poisson_nll_rate_input";

  template <class V>
  static FUSEDNLL_INLINE Terms<V> evaluate(const Parameter<V>* parameters, V y, const Formula& formula) {
    const V x = parameters[0].value, eps = formula.options[0], rate = x + eps;
    Terms<V> terms;
    if (formula.wants_gradient(0)) terms.gradient[0] = 1 - y / rate;
    if (!formula.wants_loss() && !formula.wants_gradient(1)) return terms;
    if (formula.constant == kFull) {
      PoissonTerms<V> full(rate, y, /*is_exact=*/false);
      full.fit_by_ratio(FUSEDNLL_LAZY(log(rate)));
      terms.loss = select(y > 1, full.loss() - eps, fma(-y, full.log_q, x));
      if (formula.wants_gradient(1)) terms.gradient[1] = full.slope();
    } else {
      terms.gradient[1] = -parameters[0].once(kLossTerm, FUSEDNLL_LAZY(log(rate)));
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
    const V error = parameters[0].value - y, variance = at_least(parameters[1].value, formula.options[0]);
    // Dividing before squaring keeps every intermediate in range whenever the result is.
    // One reciprocal serves both divisions. If eps lets the variance be subnormal, that is lifted first.
    const bool may_be_subnormal = FUSEDNLL_RARELY(!formula.is_positive(0));
    const V lift = may_be_subnormal ? select(variance < V::kTiny, V(V::Lane::kIntegerStep), 1) : 1;
    const V inverse = 1 / (may_be_subnormal ? variance * lift : variance);
    const auto over_variance = [&](V x) FUSEDNLL_INLINE_LAMBDA {
      return may_be_subnormal ? x * inverse * lift : x * inverse;
    };
    const V pull = over_variance(error), half_square = 0.5 * error * pull;
    Terms<V> terms{0, {pull, 0, -pull, 0}};
    if (formula.wants_loss()) {
      terms.loss = fma(0.5, parameters[1].once(kLossTerm, FUSEDNLL_LAZY(log(variance))), half_square);
      if (formula.constant == kFull) terms.loss = terms.loss + kLog2Pi / 2;
    }
    if (formula.wants_gradient(1)) terms.gradient[1] = over_variance(0.5 - half_square);
    return terms;
  }
};

}  // namespace fusednll
