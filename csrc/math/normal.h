// Written by tools/write_headers.py from fusednll/formulas/mathematics/normal.py. Edit that, not this.
//
// The standard normal distribution's tails, and the error function.
#pragma once

#include "math/elementary.h"
#include "math/logarithms.h"

namespace fusednll {

template <class V>
FUSEDNLL_INLINE V normal_log_density(V z) {
  return fma(-0.5 * z, z, -0.9189385332046727);
}

// The density at z over P(Z > z), for z >= 0. It tends to z, so neither's underflow matters.
template <class V>
FUSEDNLL_INLINE V normal_hazard(V z) {
  V u = 4 / (4 + z);
  return fma(u, polynomial<polynomials::Hazard>(fma(2, u, -1)), z);
}

// The logarithm of a distribution function, and its derivative.
template <class V>
struct LogCdf {
  V value;
  V slope;
};

// log P(Z <= z). Both fields keep their relative accuracy in both tails.
template <class V>
FUSEDNLL_INLINE LogCdf<V> log_ndtr(V z) {
  auto is_low = z < 0;
  V log_density = normal_log_density(z);
  V hazard = normal_hazard(abs(z));
  V density = exp(log_density);
  // P(Z > |z|)
  V beyond = density / hazard;
  // One logarithm serves both sides: that of the hazard, or of 1 - beyond.
  V argument = select(is_low, hazard, 1 - beyond);
  V logarithm = log1p(select(is_low, hazard - 1, -beyond), argument).value;
  return LogCdf<V>{select(is_low, log_density - logarithm, logarithm),
                   select(is_low, hazard, density / argument)};
}

template <class V>
FUSEDNLL_INLINE V erf(V x) {
  V size = abs(x);
  V near_one = 1 - exp(-x * x) * 0.7978845608028654 / normal_hazard(size * 1.4142135623730951);
  return select(size < 1, x * polynomial<polynomials::Erf>(x * x), select(x < 0, -near_one, near_one));
}

}  // namespace fusednll
