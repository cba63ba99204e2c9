// Written by tools/write_headers.py from fusednll/families/beta.py. Edit that, not this.
//
// The beta distribution.
#pragma once

#include "core/family.h"
#include "math/beta.h"
#include "math/logarithms.h"
#include "math/ranges.h"
#include "math/stirling.h"
#include "math/wide.h"

namespace fusednll::families {

// With a = concentration1, b = concentration0 and n = a + b:
//   lgamma(a) + lgamma(b) - lgamma(n) - (a - 1) log y - (b - 1) log(1 - y).
//
// The lgammas are taken one step up, by Stirling's series. Their leading terms fold into the last two,
// leaving -a log(1 + u) - b log(1 + v), where 1 + u = y (n + 1) / (a + 1), and v likewise for b and 1 - y.
// As (a + 1) u + (b + 1) v = -1, the terms that are linear in u and v cancel exactly, and are left out.
struct beta : Family</*parameters=*/2> {
  enum { kConcentration1, kConcentration0, kTarget };
  static constexpr const char* kName = "beta";

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kConcentration1: return {0, kUnbounded, 1};
      case kConcentration0: return {0, kUnbounded, 1};
      default: return {0, 1, 0.5};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& concentration1 = parameters[kConcentration1];
    const Parameter<V>& concentration0 = parameters[kConcentration0];
    V a = concentration1.value;
    V b = concentration0.value;
    V rest = 1 - y;
    V n = a + b;
    auto extreme = far_apart(at_most(at_most(a, b), at_most(y, rest)), n + 1);
    Log1p<V> logarithm{};
    V inverse_n1{}, inverse_n{}, at_n{}, inverse_a1{}, u{};
    if (formula.wants_loss() || formula.wants_gradient(kConcentration1) ||
        formula.wants_gradient(kConcentration0)) {
      inverse_n1 = reciprocal(n + 1);
      if (formula.wants_gradient(kConcentration1) || formula.wants_gradient(kConcentration0)) {
        inverse_n = reciprocal(n);
        at_n = digamma_remainder(inverse_n1);
      }
      if (formula.wants_loss() || formula.wants_gradient(kConcentration1)) {
        inverse_a1 = concentration1.once(0, FUSEDNLL_LAZY(reciprocal(a + 1)));
        u = fma(y, b * inverse_a1, -rest);
        // (n + 1) / (a + 1)
        V growth = fma(b, inverse_a1, 1);
        logarithm = log1p(u, y * growth);
      }
    }
    V expm1_of_raw_concentration1{}, expm1_of_raw_concentration0{};
    if (formula.wants_loss() || formula.wants_gradient(kTarget)) {
      if (concentration1.is_exp_of_raw) {
        expm1_of_raw_concentration1 = concentration1.once(1, FUSEDNLL_LAZY(expm1(concentration1.raw, a)));
      } else {
        expm1_of_raw_concentration1 = a - 1;
      }
      if (concentration0.is_exp_of_raw) {
        expm1_of_raw_concentration0 = concentration0.once(1, FUSEDNLL_LAZY(expm1(concentration0.raw, b)));
      } else {
        expm1_of_raw_concentration0 = b - 1;
      }
    }
    Log1p<V> logarithm_2{};
    V inverse_a1_2{}, loss{};
    if (formula.wants_loss() || formula.wants_gradient(kConcentration0)) {
      inverse_a1_2 = concentration0.once(0, FUSEDNLL_LAZY(reciprocal(b + 1)));
      V u_2 = fma(rest, a * inverse_a1_2, -y);
      V growth = fma(a, inverse_a1_2, 1);
      logarithm_2 = log1p(u_2, rest * growth);
      if (formula.wants_loss()) {
        // From a = 1/2 on, log(share) joins -a log(1 + u), which would cancel it at a = 1.
        auto is_small = a < 0.5;
        V misfit = fma(select(is_small, a, expm1_of_raw_concentration1), logarithm.shortfall,
                       select(is_small, u, u + u));
        V factor = select(is_small, y, (a + 1) * inverse_n1) * concentration1.inverse();
        V stirling_remainder_of_inverse_a1 =
            concentration1.once(3, FUSEDNLL_LAZY(stirling_remainder(inverse_a1)));
        auto is_small_2 = b < 0.5;
        V misfit_2 = fma(select(is_small_2, b, expm1_of_raw_concentration0), logarithm_2.shortfall,
                         select(is_small_2, u_2, u_2 + u_2));
        V factor_2 = select(is_small_2, rest, (b + 1) * inverse_n1) * concentration0.inverse();
        V stirling_remainder_of_inverse_a1_2 =
            concentration0.once(3, FUSEDNLL_LAZY(stirling_remainder(inverse_a1_2)));
        V roots =
            fma(0.5, quick_log((a + 1) * inverse_n1 * (b + 1)), kLog2Pi / 2 - stirling_remainder(inverse_n1));
        loss = misfit + stirling_remainder_of_inverse_a1 + (misfit_2 + stirling_remainder_of_inverse_a1_2) +
               (quick_log(factor * n * factor_2) + roots);
      }
    }
    V concentration1_gradient{};
    if (formula.wants_gradient(kConcentration1)) {
      V digamma_remainder_of_inverse_a1 = concentration1.once(2, [&]() FUSEDNLL_INLINE_LAMBDA {
        // digamma(a + 1) - digamma(n + 1) - log(share). The step back down takes off 1 / a - 1 / n.
        return digamma_remainder(inverse_a1);
      });
      V slope = digamma_remainder_of_inverse_a1 - at_n - logarithm.value;
      V gradient = fma(concentration1.slope, slope, -concentration1.log_slope() * (b * inverse_n));
      concentration1_gradient = gradient;
    }
    V concentration0_gradient{};
    if (formula.wants_gradient(kConcentration0)) {
      V digamma_remainder_of_inverse_a1 =
          concentration0.once(2, FUSEDNLL_LAZY(digamma_remainder(inverse_a1_2)));
      V slope = digamma_remainder_of_inverse_a1 - at_n - logarithm_2.value;
      V gradient = fma(concentration0.slope, slope, -concentration0.log_slope() * (a * inverse_n));
      concentration0_gradient = gradient;
    }
    V target_gradient{};
    if (formula.wants_gradient(kTarget)) {
      target_gradient = expm1_of_raw_concentration0 / rest - expm1_of_raw_concentration1 / y;
    }
    if (FUSEDNLL_RARELY(detours.take(extreme))) {
      if (concentration1.is_exp_of_raw) {
        expm1_of_raw_concentration1 = expm1(concentration1.raw, a);
      } else {
        expm1_of_raw_concentration1 = a - 1;
      }
      if (concentration0.is_exp_of_raw) {
        expm1_of_raw_concentration0 = expm1(concentration0.raw, b);
      } else {
        expm1_of_raw_concentration0 = b - 1;
      }
      // The same in wide numbers, and at the ends of the interval. In this order a GPU has registers enough.
      // Where the share is 0, the density is 0 or infinite unless its power is 0.
      V at_end = select(y == 0,
                        select(expm1_of_raw_concentration1 == 0, -concentration0.log(),
                               expm1_of_raw_concentration1 * INFINITY),
                        select(expm1_of_raw_concentration0 == 0, -concentration1.log(),
                               expm1_of_raw_concentration0 * INFINITY));
      WideParameter<V> wide_concentration1 = concentration1.wide();
      Wide<V> careful_a = wide_concentration1.value;
      WideParameter<V> wide_concentration0 = concentration0.wide();
      Wide<V> careful_b = wide_concentration0.value;
      V careful_rest = 1 - y;
      V y_gradient = narrow(
          select_wide(overflows(b), careful_b, wide(expm1_of_raw_concentration0)) / wide(careful_rest) -
          select_wide(overflows(a), careful_a, wide(expm1_of_raw_concentration1)) / wide(y));
      Wide<V> n1 = careful_a + careful_b + Wide<V>{1, 0};
      V roots = fma(0.5, wide_log((careful_a + Wide<V>{1, 0}) * (careful_b + Wide<V>{1, 0}) / n1),
                    kLog2Pi / 2 - stirling_remainder(narrow(Wide<V>{1, 0} / n1)));
      WideBetaSide<V> one = wide_beta_side(careful_a, expm1_of_raw_concentration1,
                                           wide_concentration1.log_slope, careful_b, y, careful_rest);
      V partial = one.misfit + roots;
      Wide<V> factor = one.factor * (careful_a + careful_b);
      WideBetaSide<V> zero = wide_beta_side(careful_b, expm1_of_raw_concentration0,
                                            wide_concentration0.log_slope, careful_a, careful_rest, y);
      V inside = partial + zero.misfit + wide_log(factor * zero.factor);
      loss = select(extreme, select((y == 0) | (y == 1), at_end, inside), loss);
      concentration1_gradient = select(extreme, one.gradient, concentration1_gradient);
      concentration0_gradient = select(extreme, zero.gradient, concentration0_gradient);
      target_gradient = select(extreme, y_gradient, target_gradient);
    }
    return {loss, {concentration1_gradient, concentration0_gradient, target_gradient}};
  }
};

}  // namespace fusednll::families
