// Written by tools/write_headers.py from fusednll/families/gamma.py. Edit that, not this.
//
// The gamma distribution.
#pragma once

#include "core/family.h"
#include "math/ranges.h"
#include "math/stirling.h"
#include "math/wide.h"

namespace fusednll::families {

// lgamma(a) - a log b - (a - 1) log y + b y, with concentration a and rate b.
//
// That is a Poisson loss for the "count" a at the "mean" b y, plus log(y / a), and so does not cancel at
// large a.
struct gamma : Family</*parameters=*/2> {
  enum { kConcentration, kRate, kTarget };
  static constexpr const char* kName = "gamma";

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kConcentration: return {0, kUnbounded, 1};
      case kRate: return {0, kUnbounded, 1};
      default: return {0, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& concentration = parameters[kConcentration];
    const Parameter<V>& rate = parameters[kRate];
    V a = concentration.value;
    V b = rate.value;
    // Stirling's series at n = y + 1 and q = mean / n turns the Poisson loss into
    //   n (q - 1) - y log q + log(2 pi n) / 2 + remainder(n),
    // whose first two terms, the misfit, can be had without cancellation from either q or log q.
    // At n = max(y, 1), and with no remainder, it is torch's approximation wherever y > 1.
    V n = a + 1;
    V inverse_n = concentration.once(0, FUSEDNLL_LAZY(reciprocal(n)));
    V q = b * y * inverse_n;
    auto extreme = far_apart(at_most(at_most(a, b), at_most(y, q)), a + b + (y + q));
    V loss{}, concentration_gradient{};
    if (formula.wants_loss() || formula.wants_gradient(kConcentration)) {
      V log_q = log(q);
      if (formula.wants_loss()) {
        V excess = q - 1;
        V shortfall = excess - log_q;
        V fma_of_log_n = concentration.once(1, [&]() FUSEDNLL_INLINE_LAMBDA {
          V log_n = quick_log(n);
          return fma(0.5, log_n, kLog2Pi / 2);
        });
        V leading = fma(a, shortfall, excess) + fma_of_log_n;
        V stirling_remainder_of_inverse_n =
            concentration.once(2, FUSEDNLL_LAZY(stirling_remainder(inverse_n)));
        loss = leading + stirling_remainder_of_inverse_n + log(y * concentration.inverse());
      }
      if (formula.wants_gradient(kConcentration)) {
        V digamma_remainder_of_inverse_n = concentration.once(3, FUSEDNLL_LAZY(digamma_remainder(inverse_n)));
        concentration_gradient =
            fma(concentration.slope, digamma_remainder_of_inverse_n - log_q, -concentration.log_slope());
      }
    }
    V rate_gradient{};
    if (formula.wants_gradient(kRate)) {
      rate_gradient = fma(rate.slope, y, -a * rate.log_slope());
    }
    V target_gradient{};
    if (formula.wants_gradient(kTarget)) {
      target_gradient = b - (a - 1) / y;
    }
    if (FUSEDNLL_RARELY(detours.take(extreme))) {
      WideParameter<V> wide_concentration = concentration.wide();
      // The same in wide numbers, and at y = 0.
      Wide<V> careful_a = wide_concentration.value;
      WideParameter<V> wide_rate = rate.wide();
      Wide<V> careful_b = wide_rate.value;
      Wide<V> outcome = wide(y);
      // At y = 0 with a = 1 the term (a - 1) log y is 0, as it is at y = 1.
      auto at_origin = (y == 0) & (a == 1);
      Wide<V> mean = careful_b * select_wide(at_origin, Wide<V>{1, 0}, outcome);
      Wide<V> careful_n = careful_a + Wide<V>{1, 0};
      Wide<V> excess = (mean - careful_a - Wide<V>{1, 0}) / careful_n;
      V careful_inverse_n = narrow(Wide<V>{1, 0} / careful_n);
      WideLog1p<V> log_q = wide_log1p(excess, mean / careful_n);
      V misfit = narrow(careful_a * log_q.shortfall + excess);
      V rest = fma(0.5, wide_log(careful_n), kLog2Pi / 2) + stirling_remainder(careful_inverse_n) +
               wide_log(outcome / careful_a);
      V at_zero = select(at_origin, -rate.log(), (a - 1) * INFINITY);
      Wide<V> slope = wide(scaled_digamma_remainder(careful_inverse_n)) / careful_n - log_q.value;
      loss = select(extreme, select(y == 0, at_zero, misfit + rest), loss);
      concentration_gradient =
          select(extreme, narrow(wide_concentration.slope * slope - wide_concentration.log_slope),
                 concentration_gradient);
      rate_gradient =
          select(extreme, narrow(wide_rate.slope * outcome - careful_a * wide_rate.log_slope), rate_gradient);
      target_gradient =
          select(extreme, narrow(careful_b - (careful_a - Wide<V>{1, 0}) / outcome), target_gradient);
    }
    return {loss, {concentration_gradient, rate_gradient, target_gradient}};
  }
};

}  // namespace fusednll::families
