// Written by tools/write_headers.py from fusednll/families/hazard_tails.py. Edit that, not this.
//
// The tails of the families with P(Y >= y) = exp(-H) for a simple cumulative hazard H, for `Censored`.
//
// Each is -log P(Y >= y) where `side` is 1, and -log P(Y <= y) where it is -1. A y below 0 counts as 0.
#pragma once

#include "core/family.h"
#include "math/logarithms.h"
#include "math/ranges.h"
#include "math/tails.h"
#include "math/wide.h"

namespace fusednll::families {

// H or -log(1 - exp(-H)), with H = (y / scale)^concentration.
struct weibull_tail : Family</*parameters=*/3> {
  enum { kScale, kConcentration, kSide, kTarget };
  static constexpr const char* kName = "weibull_tail";
  static constexpr bool kIsPart = true;
  static constexpr uint32_t kFromSteps = 0b1100;
  static constexpr uint32_t kFlat = 0b0100;

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kScale: return {0, kUnbounded, 1};
      case kConcentration: return {0, kUnbounded, 1};
      case kSide: return {-kUnbounded, kUnbounded, 1};
      default: return {-kUnbounded, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& scale = parameters[kScale];
    const Parameter<V>& concentration = parameters[kConcentration];
    const Parameter<V>& side = parameters[kSide];
    auto is_upper = side.value > 0;
    V k = concentration.value;
    // exp magnifies the rounding of its argument, so the ratio's first power stays out of it.
    auto is_flat = k < 0.5;
    V least = at_most(at_most(k, y), scale.value);
    V loss{}, scale_gradient{}, k_gradient{}, y_gradient{};
    if (formula.wants_loss() || formula.wants_gradient(kScale) || formula.wants_gradient(kConcentration) ||
        formula.wants_gradient(kTarget)) {
      V inverse_scale = scale.inverse();
      V ratio = y * inverse_scale;
      V log_ratio = log(ratio);
      V expm1_of_raw_concentration{};
      if (concentration.is_exp_of_raw) {
        expm1_of_raw_concentration = concentration.once(0, FUSEDNLL_LAZY(expm1(concentration.raw, k)));
      } else {
        expm1_of_raw_concentration = k - 1;
      }
      V exponent = select(is_flat, k, expm1_of_raw_concentration) * log_ratio;
      V hazard = select(is_flat, 1, ratio) * exp(exponent);
      V log_hazard = k * log_ratio;
      V total = k + y + (scale.value + abs(log_hazard));
      auto far_apart_of_least = far_apart(least, total);
      HazardTail<V> tail = hazard_tail(is_upper, hazard, log_hazard);
      if (formula.wants_loss()) {
        loss = tail.loss;
      }
      if (formula.wants_gradient(kScale)) {
        scale_gradient = -tail.log_slope * (k * scale.log_slope());
      }
      if (formula.wants_gradient(kConcentration)) {
        k_gradient = tail.log_slope * (log_hazard * concentration.log_slope());
      }
      if (formula.wants_gradient(kTarget)) {
        y_gradient = tail.log_slope * (k / y);
      }
      if (FUSEDNLL_RARELY(detours.take(far_apart_of_least))) {
        WideParameter<V> wide_concentration = concentration.wide();
        Wide<V> careful_k = wide_concentration.value;
        WideParameter<V> wide_scale = scale.wide();
        Wide<V> careful_ratio = wide(select(y < 0, 0, y)) / wide_scale.value;
        V careful_log_ratio = wide_log(careful_ratio);
        auto careful_is_flat = (k < 0.5) | overflows(abs(careful_log_ratio));
        V careful_exponent =
            narrow(select_wide(careful_is_flat, careful_k,
                               select_wide(overflows(k), careful_k, wide(expm1_of_raw_concentration))) *
                   wide(careful_log_ratio));
        Wide<V> careful_hazard =
            select_wide(careful_is_flat, Wide<V>{1, 0}, careful_ratio) * wide_exp(careful_exponent);
        Wide<V> careful_log_hazard = careful_k * wide(careful_log_ratio);
        WideHazardTail<V> far = wide_hazard_tail(is_upper, careful_hazard, narrow(careful_log_hazard));
        Wide<V> pull = far.log_slope * careful_k;
        // The slope of H at y = 0.
        V at_zero = select(expm1_of_raw_concentration == 0, inverse_scale, select(k > 1, V(0), V(INFINITY)));
        loss = select(far_apart_of_least, far.loss, loss);
        scale_gradient = select(far_apart_of_least, -narrow(pull * wide_scale.log_slope), scale_gradient);
        k_gradient =
            select(far_apart_of_least,
                   narrow(far.log_slope * careful_log_hazard * wide_concentration.log_slope), k_gradient);
        y_gradient = select(far_apart_of_least,
                            select(y < 0, 0, select(is_upper & (y == 0), at_zero, narrow(pull / wide(y)))),
                            y_gradient);
      }
    }
    return {loss, {scale_gradient, k_gradient, 0, y_gradient}};
  }
};

}  // namespace fusednll::families
