// Written by tools/write_headers.py from fusednll/families/location_tails.py. Edit that, not this.
//
// The tails of the families with a location and a scale, for `Censored`.
//
// Each is -log P(Y >= y) where `side` is 1, and -log P(Y <= y) where it is -1.
#pragma once

#include "core/family.h"
#include "math/normal.h"
#include "math/ranges.h"
#include "math/wide.h"

namespace fusednll::families {

// -log P(Z <= side (loc - y) / std), for a standard normal Z.
struct normal_std_tail : Family</*parameters=*/3> {
  enum { kLoc, kStd, kSide, kTarget };
  static constexpr const char* kName = "normal_std_tail";
  static constexpr bool kIsPart = true;
  static constexpr uint32_t kFromSteps = 0b1100;
  static constexpr uint32_t kFlat = 0b0100;

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kLoc: return {-kUnbounded, kUnbounded, 1};
      case kStd: return {0, kUnbounded, 1};
      case kSide: return {-kUnbounded, kUnbounded, 1};
      default: return {-kUnbounded, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& loc = parameters[kLoc];
    const Parameter<V>& std = parameters[kStd];
    const Parameter<V>& side = parameters[kSide];
    V loss{}, loc_gradient{}, spread_gradient{}, y_gradient{};
    if (formula.wants_loss() || formula.wants_gradient(kLoc) || formula.wants_gradient(kStd) ||
        formula.wants_gradient(kTarget)) {
      V inverse_std = std.inverse();
      // The slope of z in loc.
      V rise = side.value * inverse_std;
      V z = (loc.value - y) * rise;
      LogCdf<V> tail = log_ndtr(z);
      // The most that tail.slope is multiplied by. While that is in range, tail.slope may underflow
      // unnoticed.
      V lever = (abs(z) + 1) * inverse_std;
      auto overflows_2 = overflows(lever + std.value);
      V pull{};
      if (formula.wants_gradient(kLoc) || formula.wants_gradient(kTarget)) {
        pull = tail.slope * rise;
      }
      if (formula.wants_loss()) {
        loss = -tail.value;
      }
      if (formula.wants_gradient(kLoc)) {
        loc_gradient = -pull * loc.slope;
      }
      if (formula.wants_gradient(kStd)) {
        spread_gradient = tail.slope * std.log_slope() * z;
      }
      if (formula.wants_gradient(kTarget)) {
        y_gradient = pull;
      }
      if (FUSEDNLL_RARELY(detours.take(overflows_2))) {
        WideParameter<V> wide_std = std.wide();
        // The same in wide numbers.
        Wide<V> scale = Wide<V>{side.value, 0} * wide_std.value;
        WideParameter<V> wide_loc = loc.wide();
        Wide<V> careful_z = (wide_loc.value - wide(y)) / scale;
        V plain = narrow(careful_z);
        LogCdf<V> careful_tail = log_ndtr(plain);
        // Where the slope underflows, the probability is 1.
        Wide<V> slope = select_wide(careful_tail.slope < V::kTiny, wide_exp(normal_log_density(plain)),
                                    wide(careful_tail.slope));
        Wide<V> careful_pull = slope / scale;
        Wide<V> careful_spread_gradient = slope * careful_z * wide_std.log_slope;
        loss = select(overflows_2, -careful_tail.value, loss);
        loc_gradient = select(overflows_2, -narrow(careful_pull * wide_loc.slope), loc_gradient);
        spread_gradient = select(overflows_2, narrow(careful_spread_gradient), spread_gradient);
        y_gradient = select(overflows_2, narrow(careful_pull), y_gradient);
      }
    }
    return {loss, {loc_gradient, spread_gradient, 0, y_gradient}};
  }
};

}  // namespace fusednll::families
