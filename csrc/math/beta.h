// Written by tools/write_headers.py from fusednll/formulas/mathematics/beta.py. Edit that, not this.
//
// The careful steps of the beta family. Both concentrations take them, so they are kept out of line.
#pragma once

#include "math/elementary.h"
#include "math/ranges.h"
#include "math/stirling.h"
#include "math/wide.h"

namespace fusednll {

// The terms in one concentration. families/beta.py explains them.
template <class V>
struct WideBetaSide {
  V misfit;
  Wide<V> factor;
  V gradient;
};

template <class V>
FUSEDNLL_SELDOM WideBetaSide<V> wide_beta_side(Wide<V> a, V less_one, Wide<V> log_slope, Wide<V> b, V share,
                                               V rest) {
  auto is_small = less_one < -0.5;
  Wide<V> a1 = a + Wide<V>{1, 0};
  Wide<V> n1 = a1 + b;
  V inverse_a1 = narrow(Wide<V>{1, 0} / a1);
  Wide<V> digammas = wide(scaled_digamma_remainder(inverse_a1)) / a1 -
                     wide(scaled_digamma_remainder(narrow(Wide<V>{1, 0} / n1))) / n1;
  Wide<V> log_gradient = a * digammas - b / (a + b);
  Wide<V> u = wide(share) * b / a1 - wide(rest);
  WideLog1p<V> logarithm = wide_log1p(u, wide(share) * n1 / a1);
  V gradient = narrow((log_gradient - a * logarithm.value) * log_slope);
  Wide<V> power = select_wide(is_small | overflows(less_one), a, wide(less_one));
  V misfit =
      narrow(power * logarithm.shortfall + select_wide(is_small, u, u + u)) + stirling_remainder(inverse_a1);
  return WideBetaSide<V>{misfit, select_wide(is_small, wide(share), a1 / n1) / a, gradient};
}

}  // namespace fusednll
