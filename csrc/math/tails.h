// Written by tools/write_headers.py from fusednll/formulas/mathematics/tails.py. Edit that, not this.
//
// Logarithms of tail probabilities, right where the probability underflows and where it rounds to 1.
#pragma once

#include "math/elementary.h"
#include "math/logarithms.h"
#include "math/ranges.h"
#include "math/wide.h"

namespace fusednll {

// Minus the logarithm of a tail, and its derivative in the logarithm of the cumulative hazard.
template <class V>
struct HazardTail {
  V loss;
  V log_slope;
};

// The upper tail is exp(-hazard), and the lower one the rest.
template <class V>
FUSEDNLL_INLINE HazardTail<V> hazard_tail(typename V::Mask is_upper, V hazard, V log_hazard) {
  auto is_lower = !is_upper;
  // Survival data has no lower tails, and should not pay for them.
  V loss = hazard;
  V log_slope = hazard;
  if (any(is_lower)) {
    V survival = exp(-hazard);
    auto is_small = hazard < kLog2 / 2;
    // The lower tail is 1 - deficit, times the hazard where that is small.
    V deficit = select(is_small, hazard * polynomial<polynomials::Exp>(-hazard), survival);
    V rest = 1 - deficit;
    V lower_loss = -log1p(-deficit, rest).value - select(is_small, log_hazard, 0);
    V fall = xmul(survival, select(is_small, 1, hazard)) / rest;
    loss = select(is_lower, lower_loss, loss);
    log_slope = select(is_lower, -fall, log_slope);
  }
  return HazardTail<V>{loss, log_slope};
}

template <class V>
struct WideHazardTail {
  V loss;
  Wide<V> log_slope;
};

template <class V>
FUSEDNLL_SELDOM WideHazardTail<V> wide_hazard_tail(typename V::Mask is_upper, Wide<V> hazard, V log_hazard) {
  V plain = narrow(hazard);
  HazardTail<V> tail = hazard_tail(is_upper, plain, log_hazard);
  // From 40 on, the lower tail is 1 even in float64.
  Wide<V> lower = select_wide(plain > 40, wide_exp(-plain) * Wide<V>{-hazard.factor, hazard.exponent},
                              wide(tail.log_slope));
  return WideHazardTail<V>{tail.loss, select_wide(is_upper, hazard, lower)};
}

template <class V>
FUSEDNLL_SELDOM Wide<V> wide_sqrt(Wide<V> x) {
  V half = round(0.5 * x.exponent);
  return Wide<V>{sqrt(narrow(Wide<V>{x.factor, x.exponent - 2 * half})), half};
}

}  // namespace fusednll
