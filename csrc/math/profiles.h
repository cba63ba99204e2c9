// Written by tools/write_headers.py from fusednll/formulas/mathematics/profiles.py. Edit that, not this.
//
// The parts of PoissonMultinomial that its steps share.
//
// csrc/cuda/profiles.cuh has shorter forms of the two for ordinary values, for a GPU's float32.
#pragma once

#include "math/elementary.h"
#include "math/links.h"
#include "math/stirling.h"

namespace fusednll {

// A parameter after its link, the link's slope, and the parameter's reciprocal.
template <class V>
struct OrdinaryRate {
  V value;
  V slope;
  V inverse;
};

// For a caller to whom a subnormal number is as good as 0.
template <class V>
FUSEDNLL_INLINE OrdinaryRate<V> ordinary_rate(V raw, V value, V slope, Linking<V> link) {
  return OrdinaryRate<V>{value, slope, reciprocal(value)};
}

// x exp(exponent), where that fits though exp(exponent) may not. Adding logarithms would lose digits.
template <class V>
FUSEDNLL_INLINE V times_exp(V x, V exponent) {
  V root = exp(0.5 * exponent);
  return x * root * root;
}

// mean - y log(mean) + lgamma(y + 1), where mean / (y + 1) is a normal number or y is 0.
//
// `Stirling` in fusednll/families/poisson.py derives it.
template <class V>
FUSEDNLL_INLINE V ordinary_poisson_loss(V mean, V y) {
  V n = y + 1;
  V inverse_n = reciprocal(n);
  V q = mean * inverse_n;
  V misfit = fma(y, q - 1 - log(q), q - 1);
  return select(y == 0, mean, misfit + fma(0.5, log(n), kLog2Pi / 2) + stirling_remainder(inverse_n));
}

}  // namespace fusednll
