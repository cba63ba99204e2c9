// Written by tools/write_headers.py from fusednll/families/log_normal.py. Edit that, not this.
//
// The log-normal distribution.
#pragma once

#include "core/family.h"
#include "math/ranges.h"
#include "math/wide.h"

namespace fusednll::families {

// log(2 pi) / 2 + log(scale y) + z^2 / 2, with z = (log y - loc) / scale.
struct log_normal : Family</*parameters=*/2> {
  enum { kLoc, kScale, kTarget };
  static constexpr const char* kName = "log_normal";

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kLoc: return {-kUnbounded, kUnbounded, 1};
      case kScale: return {0, kUnbounded, 1};
      default: return {0, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& loc = parameters[kLoc];
    const Parameter<V>& scale = parameters[kScale];
    V log_y = log(y);
    V inverse_scale = scale.inverse();
    V z = (log_y - loc.value) * inverse_scale;
    V pull = z * inverse_scale;
    // The logarithm of a scale that is far from 1 may cancel the target's.
    auto extreme = overflows(z * z) | (scale.value + inverse_scale > 100000);
    V plain{};
    if (formula.wants_loss()) {
      plain = fma(0.5 * z, z, scale.log() + log_y);
    }
    V loc_gradient{};
    if (formula.wants_gradient(kLoc)) {
      loc_gradient = -pull * loc.slope;
    }
    V scale_gradient{};
    if (formula.wants_gradient(kScale)) {
      scale_gradient = fma(-z, z, 1) * scale.log_slope();
    }
    V target_gradient{};
    if (formula.wants_gradient(kTarget)) {
      target_gradient = (1 + pull) / y;
    }
    if (FUSEDNLL_RARELY(detours.take(extreme))) {
      WideParameter<V> wide_loc = loc.wide();
      WideParameter<V> wide_scale = scale.wide();
      // The same in wide numbers, and at y = 0.
      Wide<V> careful_z = (wide(log_y) - wide_loc.value) / wide_scale.value;
      Wide<V> careful_pull = careful_z / wide_scale.value;
      plain = select(
          extreme,
          select(y == 0, INFINITY,
                 narrow(Wide<V>{0.5, 0} * careful_z * careful_z) + wide_log(wide_scale.value * wide(y))),
          plain);
      loc_gradient = select(extreme, -narrow(careful_pull * wide_loc.slope), loc_gradient);
      scale_gradient = select(extreme, narrow((Wide<V>{1, 0} - careful_z * careful_z) * wide_scale.log_slope),
                              scale_gradient);
      target_gradient = select(extreme, narrow((Wide<V>{1, 0} + careful_pull) / wide(y)), target_gradient);
    }
    V loss{};
    if (formula.wants_loss()) {
      loss = formula.constant == Constant::kExact ? plain + kLog2Pi / 2 : plain;
    }
    return {loss, {loc_gradient, scale_gradient, target_gradient}};
  }
};

}  // namespace fusednll::families
