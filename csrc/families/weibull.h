// Written by tools/write_headers.py from fusednll/families/weibull.py. Edit that, not this.
//
// The Weibull distribution, and its cumulative hazard, which its tails share.
#pragma once

#include "core/family.h"
#include "math/logarithms.h"
#include "math/ranges.h"
#include "math/wide.h"

namespace fusednll::families {

// H - log H + log(y / k), with k = concentration and the cumulative hazard H = (y / scale)^k.
//
// Near k = 1, log H cancels log y. So from k = 1/2 on it is H - (k - 1) log(y / scale) + log(scale / k).
struct weibull : Family</*parameters=*/2> {
  enum { kScale, kConcentration, kTarget };
  static constexpr const char* kName = "weibull";

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kScale: return {0, kUnbounded, 1};
      case kConcentration: return {0, kUnbounded, 1};
      default: return {0, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& scale = parameters[kScale];
    const Parameter<V>& concentration = parameters[kConcentration];
    V k = concentration.value;
    V inverse_scale = scale.inverse();
    V ratio = y * inverse_scale;
    V log_ratio = log(ratio);
    // exp magnifies the rounding of its argument, so the ratio's first power stays out of it.
    auto is_flat = k < 0.5;
    V expm1_of_raw_concentration{};
    if (concentration.is_exp_of_raw) {
      expm1_of_raw_concentration = concentration.once(0, FUSEDNLL_LAZY(expm1(concentration.raw, k)));
    } else {
      expm1_of_raw_concentration = k - 1;
    }
    V exponent = select(is_flat, k, expm1_of_raw_concentration) * log_ratio;
    V hazard = select(is_flat, 1, ratio) * exp(exponent);
    V log_hazard = k * log_ratio;
    V least = at_most(at_most(k, y), scale.value);
    V total = k + y + (scale.value + abs(log_hazard));
    auto extreme = far_apart(least, total) | overflows(hazard * (k + abs(log_hazard)));
    V excess{};
    if (formula.wants_gradient(kScale) || formula.wants_gradient(kConcentration)) {
      excess = expm1(log_hazard, hazard);
    }
    V loss{};
    if (formula.wants_loss()) {
      V base = select(is_flat, y, scale.value);
      loss = hazard - exponent + quick_log(base * concentration.inverse());
    }
    V scale_gradient{};
    if (formula.wants_gradient(kScale)) {
      scale_gradient = -excess * (k * scale.log_slope());
    }
    V concentration_gradient{};
    if (formula.wants_gradient(kConcentration)) {
      concentration_gradient = fma(log_hazard, excess, -1) * concentration.log_slope();
    }
    V target_gradient{};
    if (formula.wants_gradient(kTarget)) {
      target_gradient = fma(k, hazard, -expm1_of_raw_concentration) / y;
    }
    if (FUSEDNLL_RARELY(detours.take(extreme))) {
      WideParameter<V> wide_concentration = concentration.wide();
      // The same in wide numbers, and at y = 0.
      Wide<V> careful_k = wide_concentration.value;
      WideParameter<V> wide_scale = scale.wide();
      Wide<V> careful_ratio = wide(y) / wide_scale.value;
      V careful_log_ratio = wide_log(careful_ratio);
      auto careful_is_flat = (k < 0.5) | overflows(abs(careful_log_ratio));
      Wide<V> select_wide_of_k = select_wide(overflows(k), careful_k, wide(expm1_of_raw_concentration));
      V careful_exponent =
          narrow(select_wide(careful_is_flat, careful_k, select_wide_of_k) * wide(careful_log_ratio));
      Wide<V> careful_hazard =
          select_wide(careful_is_flat, Wide<V>{1, 0}, careful_ratio) * wide_exp(careful_exponent);
      Wide<V> careful_log_hazard = careful_k * wide(careful_log_ratio);
      V plain = narrow(careful_hazard);
      Wide<V> careful_excess =
          select_wide(overflows(plain), careful_hazard, wide(expm1(narrow(careful_log_hazard), plain)));
      Wide<V> base = select_wide(careful_is_flat, wide(y), wide_scale.value);
      // With k = 1 it is an exponential distribution, whose density at 0 is neither 0 nor infinite.
      auto at_origin = (y == 0) & (expm1_of_raw_concentration == 0);
      V at_zero = select(at_origin, scale.log(), expm1_of_raw_concentration * INFINITY);
      loss = select(extreme, select(y == 0, at_zero, plain - careful_exponent + wide_log(base / careful_k)),
                    loss);
      scale_gradient =
          select(extreme, -narrow(careful_excess * careful_k * wide_scale.log_slope), scale_gradient);
      concentration_gradient =
          select(extreme,
                 narrow((careful_log_hazard * careful_excess - Wide<V>{1, 0}) * wide_concentration.log_slope),
                 concentration_gradient);
      target_gradient = select(
          extreme,
          select(at_origin, inverse_scale, narrow((careful_k * careful_hazard - select_wide_of_k) / wide(y))),
          target_gradient);
    }
    return {loss, {scale_gradient, concentration_gradient, target_gradient}};
  }
};

}  // namespace fusednll::families
