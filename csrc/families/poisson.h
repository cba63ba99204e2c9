// Poisson(rate, exposure): mean - y log(mean) + lgamma(y + 1), with mean = rate exposure.
#pragma once

#include "families/family.h"

namespace fusednll {

// mean - y log(mean) + lgamma(y + 1) without cancellation at large y. Gamma and the drop-ins share it.
//
// Stirling's series at n = y + 1 and q = mean / n turn it into
// y (q - 1 - log q) + q - 1 + log(2 pi n) / 2 + remainder(n), where rounding q only moves the mean by an ulp.
// With `exact` off, n = max(y, 1) instead gives torch's Stirling approximation wherever y > 1.
template <class V>
struct PoissonTerms {
  V y, n, ratio, log_ratio;
  bool exact;

  template <class LogMean>
  FUSEDNLL_INLINE PoissonTerms(V mean, LogMean log_mean, V count, bool is_exact)
      : y(count), n(is_exact ? y + 1 : at_least(y, 1)), ratio(mean / n), exact(is_exact) {
    log_ratio = log_or(ratio, [&]() FUSEDNLL_INLINE_LAMBDA { return log_mean() - log(n); });
  }

  FUSEDNLL_INLINE V loss() const {
    const V common = fma(y, (ratio - 1) - log_ratio, fma(0.5, log(n), kLog2Pi / 2));
    if (exact) return select(y == 0, ratio, common + ((ratio - 1) + stirling_remainder(1 / n)));
    return select(y > 1, common, ratio - xmul(y, log_ratio));
  }

  // The derivative in y.
  FUSEDNLL_INLINE V slope() const {
    return (exact ? digamma_remainder(1 / n) : select(y > 1, 0.5 / n, 0)) - log_ratio;
  }
};

struct Poisson : Family<2, 0b111> {
  static constexpr const char* kName = "poisson";

  template <class V>
  static FUSEDNLL_INLINE Terms<V> evaluate(const Parameter<V>* parameters, V y, const Formula& formula) {
    const Mean<V> mean(parameters[0], parameters[1]);
    Terms<V> terms;
    if (formula.wants_gradient(0)) terms.gradient[0] = mean.rate_gradient(y);
    if (formula.wants_gradient(1)) terms.gradient[1] = mean.exposure_gradient(y);
    if (!formula.wants_loss() && !formula.wants_gradient(2)) return terms;
    if (formula.constant == Constant::kDrop) {
      terms.gradient[2] = -mean.log();
      terms.loss = mean.value + xmul(y, terms.gradient[2]);
    } else {
      const PoissonTerms<V> poisson(
          mean.value, [&]() FUSEDNLL_INLINE_LAMBDA { return mean.careful_log(); }, y,
          formula.constant == Constant::kExact);
      terms.loss = poisson.loss();
      if (formula.wants_gradient(2)) terms.gradient[2] = poisson.slope();
    }
    return terms;
  }
};

}  // namespace fusednll
