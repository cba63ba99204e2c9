// Written by tools/write_headers.py from fusednll/families/laplace.py. Edit that, not this.
//
// The Laplace distribution.
#pragma once

#include "core/family.h"
#include "math/ranges.h"
#include "math/wide.h"

namespace fusednll::families {

// log(2 scale) + |y - loc| / scale
struct laplace : Family</*parameters=*/2> {
  enum { kLoc, kScale, kTarget };
  static constexpr const char* kName = "laplace";

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kLoc: return {-kUnbounded, kUnbounded, 1};
      case kScale: return {0, kUnbounded, 1};
      default: return {-kUnbounded, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& loc = parameters[kLoc];
    const Parameter<V>& scale = parameters[kScale];
    V error = y - loc.value;
    V inverse_scale = scale.inverse();
    V pull = select(error == 0, 0, select(error < 0, -inverse_scale, inverse_scale));
    V ratio = abs(error) * inverse_scale;
    auto overflowed = overflows(ratio + scale.value);
    // An underflowed location would put a target of 0 on the kink.
    auto extreme = loc.is_linked ? overflowed | (loc.value < V::kTiny) : overflowed;
    V distance = ratio;
    V target_gradient = pull;
    V loc_gradient{};
    if (formula.wants_gradient(kLoc)) {
      loc_gradient = -pull * loc.slope;
    }
    V scale_gradient{};
    if (formula.wants_gradient(kScale)) {
      scale_gradient = (1 - ratio) * scale.log_slope();
    }
    if (FUSEDNLL_RARELY(detours.take(extreme))) {
      WideParameter<V> wide_loc = loc.wide();
      Wide<V> careful_error = wide(y) - wide_loc.value;
      V sign = select(careful_error.factor == 0, 0, select(careful_error.factor < 0, V(-1), V(1)));
      WideParameter<V> wide_scale = scale.wide();
      Wide<V> careful_pull = Wide<V>{sign, 0} / wide_scale.value;
      Wide<V> careful_ratio = careful_error * careful_pull;
      V careful_scale_gradient = narrow((Wide<V>{1, 0} - careful_ratio) * wide_scale.log_slope);
      distance = select(extreme, narrow(careful_ratio), distance);
      loc_gradient = select(extreme, -narrow(careful_pull * wide_loc.slope), loc_gradient);
      scale_gradient = select(extreme, careful_scale_gradient, scale_gradient);
      target_gradient = select(extreme, narrow(careful_pull), target_gradient);
    }
    V loss{};
    if (formula.wants_loss()) {
      V loss_2 = scale.log() + distance;
      loss = formula.constant == Constant::kExact ? loss_2 + kLog2 : loss_2;
    }
    return {loss, {loc_gradient, scale_gradient, target_gradient}};
  }
};

}  // namespace fusednll::families
