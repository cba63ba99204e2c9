// Written by tools/write_headers.py from fusednll/formulas/mathematics/gamma_function.py. Edit that, not
// this.
//
// The gamma function itself, for formulas that have not combined its leading terms by hand.
#pragma once

#include "math/elementary.h"
#include "math/powers.h"
#include "math/stirling.h"

namespace fusednll {

// lgamma(x) and digamma(x).
template <class V>
struct LogGamma {
  V value;
  V slope;
};

// Gamma(x) Gamma(1 - x) = pi / sin(pi x)
template <class V>
FUSEDNLL_SELDOM LogGamma<V> reflected(V x, LogGamma<V> of_one_minus_x) {
  V f = fraction(x);
  V sine = f * polynomial<polynomials::SinPi>(f * f);
  V cosine = polynomial<polynomials::CosPi>(f * f);
  return LogGamma<V>{1.1447298858494002 - log(abs(sine)) - of_one_minus_x.value,
                     select(f == 0, NAN, of_one_minus_x.slope - 3.141592653589793 * cosine / sine)};
}

template <class V>
FUSEDNLL_INLINE LogGamma<V> log_gamma(V x) {
  // Stirling's series takes numbers from 1 on.
  auto is_low = x < 1;
  auto is_negative = x < 0;
  V n = select(is_low, 1 + abs(x), x);
  V log_n = log(n);
  V inverse = reciprocal(n);
  V value = fma(n - 0.5, log_n - 1, 0.41893853320467267) + stirling_remainder(inverse);
  V slope = log_n + digamma_remainder(inverse);
  V stepped_value = value;
  V stepped_slope = slope;
  if (any(is_low)) {
    stepped_value = select(is_low, value - log(x), stepped_value);
    stepped_slope = select(is_low, slope - reciprocal(x), stepped_slope);
  }
  V stepped_value_2 = stepped_value;
  V stepped_slope_2 = stepped_slope;
  if (any(is_negative)) {
    LogGamma<V> mirror = reflected(x, LogGamma<V>{value, slope});
    stepped_value_2 = select(is_negative, mirror.value, stepped_value_2);
    stepped_slope_2 = select(is_negative, mirror.slope, stepped_slope_2);
  }
  return LogGamma<V>{stepped_value_2, stepped_slope_2};
}

}  // namespace fusednll
