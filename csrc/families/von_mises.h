// Written by tools/write_headers.py from fusednll/families/von_mises.py. Edit that, not this.
//
// The von Mises distribution.
#pragma once

#include "core/family.h"
#include "math/circular.h"
#include "math/wide.h"

namespace fusednll::families {

// log(2 pi I0(k)) - k cos(y - loc), with concentration k.
//
// Both terms grow like k, so k is taken out of each: k (1 - cos) = 2 k sin^2 of the half angle.
struct von_mises : Family</*parameters=*/2> {
  enum { kLoc, kConcentration, kTarget };
  static constexpr const char* kName = "von_mises";

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kLoc: return {-kUnbounded, kUnbounded, 1};
      case kConcentration: return {0, kUnbounded, 1};
      default: return {-kUnbounded, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& loc = parameters[kLoc];
    const Parameter<V>& concentration = parameters[kConcentration];
    V k = concentration.value;
    HalfAngle<V> half = half_angle(y - loc.value);
    V twice_sine = 2 * half.sine;
    V versine = twice_sine * half.sine;
    V pull = k * (twice_sine * half.cosine);
    auto extreme = k > V::kHuge;
    V target_gradient = pull;
    V plain{}, concentration_gradient{};
    if (formula.wants_loss() || formula.wants_gradient(kConcentration)) {
      V u = concentration.once(0, FUSEDNLL_LAZY(bessel_argument(k)));
      if (formula.wants_loss()) {
        V log_normaliser = concentration.once(1, FUSEDNLL_LAZY(log_scaled_i0(u)));
        plain = fma(k, versine, log_normaliser);
      }
      if (formula.wants_gradient(kConcentration)) {
        V mean_versine = concentration.once(2, FUSEDNLL_LAZY(bessel_ratio_shortfall(u)));
        concentration_gradient = (versine - mean_versine) * concentration.slope;
      }
    }
    V loc_gradient{};
    if (formula.wants_gradient(kLoc)) {
      loc_gradient = -pull * loc.slope;
    }
    if (FUSEDNLL_RARELY(detours.take(extreme))) {
      WideParameter<V> wide_loc = loc.wide();
      // The same in wide numbers. At such a k, I0(k) = exp(k) / sqrt(2 pi k).
      Wide<V> angle = wide(y) - wide_loc.value;
      Wide<V> chord = select_wide(abs(y - loc.value) < 1e-09, angle, wide(2 * half.sine));
      Wide<V> careful_pull = chord * concentration.wide().value * wide(half.cosine);
      V misfit = narrow(Wide<V>{0.5, 0} * chord * chord * concentration.wide().value);
      plain = select(extreme, fma(-0.5, concentration.log() + kLog2Pi, misfit), plain);
      loc_gradient = select(extreme, -narrow(careful_pull * wide_loc.slope), loc_gradient);
      concentration_gradient =
          select(extreme, (misfit - 0.5) * concentration.log_slope(), concentration_gradient);
      target_gradient = select(extreme, narrow(careful_pull), target_gradient);
    }
    V loss{};
    if (formula.wants_loss()) {
      loss = formula.constant == Constant::kExact ? plain + kLog2Pi : plain;
    }
    return {loss, {loc_gradient, concentration_gradient, target_gradient}};
  }
};

}  // namespace fusednll::families
