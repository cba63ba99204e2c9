// Written by tools/write_headers.py from fusednll/families/location_tails.py. Edit that, not this.
//
// The tails of the families with a location and a scale, for `Censored`.
//
// Each is -log P(Y >= y) where `side` is 1, and -log P(Y <= y) where it is -1.
#pragma once

#include "core/family.h"
#include "math/logarithms.h"
#include "math/ranges.h"
#include "math/wide.h"

namespace fusednll::families {

// -log P(Z <= side (loc - y) / scale), for a standard Laplace Z.
struct laplace_tail : Family</*parameters=*/3> {
  enum { kLoc, kScale, kSide, kTarget };
  static constexpr const char* kName = "laplace_tail";
  static constexpr bool kIsPart = true;
  static constexpr uint32_t kFromSteps = 0b1100;
  static constexpr uint32_t kFlat = 0b0100;

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kLoc: return {-kUnbounded, kUnbounded, 1};
      case kScale: return {0, kUnbounded, 1};
      case kSide: return {-kUnbounded, kUnbounded, 1};
      default: return {-kUnbounded, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& loc = parameters[kLoc];
    const Parameter<V>& scale = parameters[kScale];
    const Parameter<V>& side = parameters[kSide];
    V loss{}, loc_gradient{}, spread_gradient{}, y_gradient{};
    if (formula.wants_loss() || formula.wants_gradient(kLoc) || formula.wants_gradient(kScale) ||
        formula.wants_gradient(kTarget)) {
      V inverse_scale = scale.inverse();
      // The slope of z in loc.
      V rise = side.value * inverse_scale;
      V z = (loc.value - y) * rise;
      // P(Z > |z|), and the density too.
      V beyond = 0.5 * exp(-abs(z));
      V within = 1 - beyond;
      // The most that tail.slope is multiplied by. While that is in range, tail.slope may underflow
      // unnoticed.
      V lever = (abs(z) + 1) * inverse_scale;
      auto overflows_2 = overflows(lever + scale.value);
      V select_2{}, pull{};
      if (formula.wants_gradient(kLoc) || formula.wants_gradient(kScale) || formula.wants_gradient(kTarget)) {
        select_2 = select(z < 0, 1, beyond / within);
        if (formula.wants_gradient(kLoc) || formula.wants_gradient(kTarget)) {
          pull = select_2 * rise;
        }
      }
      if (formula.wants_loss()) {
        loss = -select(z < 0, z - kLog2, log1p(-beyond, within).value);
      }
      if (formula.wants_gradient(kLoc)) {
        loc_gradient = -pull * loc.slope;
      }
      if (formula.wants_gradient(kScale)) {
        spread_gradient = select_2 * scale.log_slope() * z;
      }
      if (formula.wants_gradient(kTarget)) {
        y_gradient = pull;
      }
      if (FUSEDNLL_RARELY(detours.take(overflows_2))) {
        WideParameter<V> wide_scale = scale.wide();
        // The same in wide numbers.
        Wide<V> careful_scale = Wide<V>{side.value, 0} * wide_scale.value;
        WideParameter<V> wide_loc = loc.wide();
        Wide<V> careful_z = (wide_loc.value - wide(y)) / careful_scale;
        V plain = narrow(careful_z);
        V careful_beyond = 0.5 * exp(-abs(plain));
        V careful_within = 1 - careful_beyond;
        V careful_select = select(plain < 0, 1, careful_beyond / careful_within);
        // Where the slope underflows, the probability is 1.
        Wide<V> slope =
            select_wide(careful_select < V::kTiny, wide_exp(-abs(plain) - kLog2), wide(careful_select));
        Wide<V> careful_pull = slope / careful_scale;
        Wide<V> careful_spread_gradient = slope * careful_z * wide_scale.log_slope;
        loss = select(overflows_2,
                      -select(plain < 0, plain - kLog2, log1p(-careful_beyond, careful_within).value), loss);
        loc_gradient = select(overflows_2, -narrow(careful_pull * wide_loc.slope), loc_gradient);
        spread_gradient = select(overflows_2, narrow(careful_spread_gradient), spread_gradient);
        y_gradient = select(overflows_2, narrow(careful_pull), y_gradient);
      }
    }
    return {loss, {loc_gradient, spread_gradient, 0, y_gradient}};
  }
};

}  // namespace fusednll::families
