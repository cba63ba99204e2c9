// Written by tools/write_headers.py from fusednll/formulas/mathematics/stirling.py. Edit that, not this.
//
// Gamma functions, less their leading terms.
//
// The leading terms are what cancels in a likelihood at large arguments, so the families combine those by
// hand. What is left is small and smooth in u = 1/x, and one polynomial covers all of x >= 1 with no branch.
#pragma once

#include "math/elementary.h"

namespace fusednll {

// lgamma(x) - ((x - 1/2) log x - x + log(2 pi) / 2)
template <class V>
FUSEDNLL_INLINE V stirling_remainder(V u) {
  return u * polynomial<polynomials::Stirling>(fma(2, u, -1));
}

// x (digamma(x) - log x)
template <class V>
FUSEDNLL_INLINE V scaled_digamma_remainder(V u) {
  return polynomial<polynomials::Digamma>(fma(2, u, -1));
}

// digamma(x) - log x
template <class V>
FUSEDNLL_INLINE V digamma_remainder(V u) {
  return u * scaled_digamma_remainder(u);
}

// lgamma(x) - lgamma(x + 1/2) + log(x) / 2
template <class V>
FUSEDNLL_INLINE V half_step_remainder(V u) {
  return u * polynomial<polynomials::HalfStep>(fma(2, u, -1));
}

// Its derivative in x.
template <class V>
FUSEDNLL_INLINE V half_step_remainder_slope(V u) {
  return u * u * polynomial<polynomials::HalfStepSlope>(fma(2, u, -1));
}

// lgamma(x + 1), for x >= 0.
template <class V>
FUSEDNLL_INLINE V log_factorial(V x) {
  V n = x + 1;
  return fma(x + 0.5, log(n), -n) + (kLog2Pi / 2 + stirling_remainder(reciprocal(n)));
}

// digamma(x + 1), for x >= 0.
template <class V>
FUSEDNLL_INLINE V log_factorial_slope(V x) {
  V n = x + 1;
  return log(n) + digamma_remainder(reciprocal(n));
}

// For x >= 0, lgamma(x + 1) = x log x - x + log(2 pi base) / 2 + remainder, with this base >= 1.
template <class V>
FUSEDNLL_INLINE V factorial_base(V x) {
  return select(x < 1, x + 1, x);
}

// That remainder, which is between -1 and 1.
template <class V>
FUSEDNLL_INLINE V factorial_remainder(V x) {
  V base = factorial_base(x);
  V rest = stirling_remainder(reciprocal(base)) - select(x < 1, V(1), V(0));
  auto fractional = (x > V::kTiny) & (x < 1);
  V result = rest;
  if (any(fractional)) {
    result = select(fractional, fma(x, log(base / x), rest), result);
  }
  return result;
}

}  // namespace fusednll
