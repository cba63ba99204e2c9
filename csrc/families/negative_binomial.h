// Written by tools/write_headers.py from fusednll/families/negative_binomial.py. Edit that, not this.
//
// The negative binomial distribution.
#pragma once

#include "core/family.h"
#include "math/logarithms.h"
#include "math/ranges.h"
#include "math/stirling.h"
#include "math/wide.h"

namespace fusednll::families {

// With m = mean exposure, r = concentration and n = r + y:
//   lgamma(r) + lgamma(y + 1) - lgamma(n) + r log(1 + m / r) + y log(1 + r / m).
//
// The leading terms of the three lgammas fold into the last two, leaving -r log a - y log b, where
// a = n / (r + m) and b = a m / y. Both tend to 1 for a good fit, and a - 1 and b - 1 have exact forms.
struct negative_binomial : Family</*parameters=*/3> {
  enum { kMean, kConcentration, kExposure, kTarget };
  static constexpr const char* kName = "negative_binomial";
  static constexpr bool kLastIsOptional = true;
  static constexpr bool kIsCheapAtZero = true;

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kMean: return {0, kUnbounded, 1};
      case kConcentration: return {0, kUnbounded, 1};
      case kExposure: return {0, kUnbounded, 1};
      default: return {0, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& mean = parameters[kMean];
    const Parameter<V>& concentration = parameters[kConcentration];
    const Parameter<V>& exposure = parameters[kExposure];
    V m = formula.has(kExposure) ? mean.value * exposure.value : mean.value;
    // Beyond these bounds the remainders no longer change, and the other terms are redone.
    V r = at_most(at_least(concentration.value, V::kTiny), V::kHuge / 4);
    V n = r + y;
    V inverse_total = reciprocal(r + m);
    V p = r * inverse_total;
    V share = m * inverse_total;
    V y_or_1 = select(y == 0, 1, y);
    V least_factor = formula.has(kExposure) ? at_most(m, at_most(mean.value, exposure.value)) : m;
    auto extreme = far_apart(at_most(least_factor, at_most(r, y_or_1)), n + m);
    Log1p<V> log_a{};
    V inverse_r{};
    if (formula.wants_loss() || formula.wants_gradient(kConcentration)) {
      inverse_r = at_most(concentration.inverse(), 1 / V::kTiny);
      log_a = log1p((y - m) * inverse_total, n * inverse_total);
    }
    V inverse_n1{}, at_n{};
    if (formula.wants_gradient(kConcentration) || formula.wants_gradient(kTarget)) {
      // The digammas are taken one step up, where their remainders are small.
      inverse_n1 = reciprocal(n + 1);
      at_n = digamma_remainder(inverse_n1);
    }
    V lgamma_remainders{}, exact{};
    if (formula.wants_loss()) {
      V bases = factorial_base(r) / factorial_base(n) * factorial_base(y);
      V factorial_remainder_of_r = concentration.once(0, FUSEDNLL_LAZY(factorial_remainder(r)));
      V rests = factorial_remainder_of_r - factorial_remainder(n) + (factorial_remainder(y) + kLog2Pi / 2);
      lgamma_remainders = fma(0.5, quick_log(bases), rests);
      V lgammas = log(fma(y, inverse_r, 1)) + lgamma_remainders;
      // log(m (r + x) / (x (r + m))), for x > 0.
      V inverse_x = reciprocal(y_or_1);
      V total = fma(
          -r, log_a.value,
          select(y == 0, 0,
                 fma(-y, log1p(p * (m - y_or_1) * inverse_x, share * fma(r, inverse_x, 1)).value, lgammas)));
      exact = total;
    }
    V digamma_remainders{}, r_gradient{};
    if (formula.wants_gradient(kConcentration)) {
      V step = y * inverse_n1 * inverse_r;
      V digamma_remainder_2 = concentration.once(1, FUSEDNLL_LAZY(digamma_remainder(reciprocal(r + 1))));
      digamma_remainders = r * (log1p(step, 1 + step).value + (digamma_remainder_2 - at_n));
      // r (digamma(r) - digamma(n) + log(1 + m / r) + a - 1), with the logarithms merged.
      V log_r_gradient = fma(r, log_a.shortfall, select(y == 0, 0, digamma_remainders - y / n));
      r_gradient = log_r_gradient * concentration.log_slope();
    }
    V from_y_to_n{}, exact_y_gradient{};
    if (formula.wants_gradient(kTarget)) {
      from_y_to_n = digamma_remainder(reciprocal(y + 1)) - at_n;
      // digamma(y + 1) - digamma(n) + log(1 + r / m)
      V sum_of_y = y + 1;
      V inverse_x = reciprocal(sum_of_y);
      V y_slope = from_y_to_n + reciprocal(n) -
                  log1p(p * (m - sum_of_y) * inverse_x, share * fma(r, inverse_x, 1)).value;
      exact_y_gradient = y_slope;
    }
    V mean_gradient{};
    if (formula.wants_gradient(kMean)) {
      // The gradient of mean - y log(mean) in one factor of the mean.
      mean_gradient = p * fma(mean.slope, exposure.value, -y * mean.log_slope());
    }
    V exposure_gradient{};
    if (formula.wants_gradient(kExposure)) {
      exposure_gradient = p * fma(exposure.slope, mean.value, -y * exposure.log_slope());
    }
    if (FUSEDNLL_RARELY(detours.take(extreme))) {
      WideParameter<V> wide_mean = mean.wide();
      WideParameter<V> wide_concentration = concentration.wide();
      WideParameter<V> wide_exposure = exposure.wide();
      // The same in wide numbers.
      // With r = m = y = 0 the loss is 0, but its gradients depend on m / r. Torch's form has the exposure
      // equal to r, so the zeros are taken as equal small numbers.
      auto has_no_mean = (wide_mean.value.factor == 0) | (wide_exposure.value.factor == 0);
      auto vanishes = ((y == 0) & (wide_concentration.value.factor == 0)) & has_no_mean;
      Wide<V> value =
          select_wide(vanishes & (wide_mean.value.factor == 0), Wide<V>{1, -1000000}, wide_mean.value);
      Wide<V> careful_r = select_wide(vanishes & (wide_concentration.value.factor == 0), Wide<V>{1, -1000000},
                                      wide_concentration.value);
      Wide<V> careful_value = select_wide(vanishes & (wide_exposure.value.factor == 0), Wide<V>{1, -1000000},
                                          wide_exposure.value);
      Wide<V> careful_m = value * careful_value;
      Wide<V> count = wide(y);
      Wide<V> careful_n = careful_r + count;
      Wide<V> total = careful_r + careful_m;
      Wide<V> careful_p = careful_r / total;
      Wide<V> careful_share = careful_m / total;
      WideLog1p<V> careful_log_a = wide_log1p((count - careful_m) / total, careful_n / total);
      V lgammas = wide_log(careful_n / careful_r) + lgamma_remainders;
      V y_over_n = narrow(count / careful_n);
      V digammas = select(narrow(careful_r) > V::kHuge / 4, 0.5 * y_over_n, digamma_remainders) - y_over_n;
      Wide<V> add_of_count = count + Wide<V>{1, 0};
      exact = select(
          extreme,
          select(y == 0, 0, lgammas) - narrow(careful_r * careful_log_a.value +
                                              count * wide_log1p(careful_p * (careful_m - count) / count,
                                                                 careful_share * (careful_r + count) / count)
                                                          .value),
          exact);
      mean_gradient =
          select(extreme, narrow(careful_p * (wide_mean.slope * careful_value - count * wide_mean.log_slope)),
                 mean_gradient);
      r_gradient = select(extreme,
                          narrow(wide_concentration.slope * careful_log_a.shortfall +
                                 wide(digammas) * wide_concentration.log_slope),
                          r_gradient);
      exposure_gradient =
          select(extreme, narrow(careful_p * (wide_exposure.slope * value - count * wide_exposure.log_slope)),
                 exposure_gradient);
      exact_y_gradient =
          select(extreme,
                 from_y_to_n + narrow(Wide<V>{1, 0} / careful_n -
                                      wide_log1p(careful_p * (careful_m - add_of_count) / add_of_count,
                                                 careful_share * (careful_r + add_of_count) / add_of_count)
                                          .value),
                 exact_y_gradient);
    }
    V loss{};
    if (formula.wants_loss()) {
      loss = formula.constant == Constant::kExact ? exact : exact - log_factorial(y);
    }
    V y_gradient{};
    if (formula.wants_gradient(kTarget)) {
      y_gradient =
          formula.constant == Constant::kExact ? exact_y_gradient : exact_y_gradient - log_factorial_slope(y);
    }
    return {loss, {mean_gradient, r_gradient, exposure_gradient, y_gradient}};
  }
};

}  // namespace fusednll::families
