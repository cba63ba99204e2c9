// Written by tools/write_headers.py from fusednll/formulas/mathematics/logarithms.py. Edit that, not this.
//
// log(1 + x), exp(x) - 1 and softplus, without cancellation.
#pragma once

#include "math/elementary.h"

namespace fusednll {

// Where log(1 + x) is taken from x.
template <class V>
FUSEDNLL_INLINE typename V::Mask is_near_zero(V x) {
  return (x > -0.25) & (x < 0.5);
}

// log(1 + x), and what it falls short of x by.
template <class V>
struct Log1p {
  V value;
  V shortfall;
};

// `one_plus_x` is passed too, because a caller often knows it better than 1 + x when x is near -1.
template <class V>
FUSEDNLL_INLINE Log1p<V> log1p(V x, V one_plus_x) {
  auto near_zero = is_near_zero(x);
  Split<V> parts = split(one_plus_x);
  V f = select(near_zero, x, parts.mantissa - 1);
  V curve = f * f * polynomial<polynomials::Log>(f);
  V value = fma(select(near_zero, 0, parts.exponent), kLog2, f - curve);
  return Log1p<V>{value, select(near_zero, curve, x - value)};
}

// exp(x) - 1, for a caller that has exp(x).
template <class V>
FUSEDNLL_INLINE V expm1(V x, V exp_x) {
  return select(abs(x) < kLog2 / 2, fma(x * x, polynomial<polynomials::Exp>(x), x), exp_x - 1);
}

// log(1 + exp x) and its derivative, the logistic function.
template <class V>
struct Softplus {
  V value;
  V slope;
};

// For a caller that has e = exp(-|x|).
template <class V>
FUSEDNLL_INLINE Softplus<V> softplus_from(V x, V e) {
  return Softplus<V>{fma(e, polynomial<polynomials::Softplus>(e), at_least(x, 0)),
                     tame_divide(select(x < 0, e, 1), 1 + e)};
}

template <class V>
FUSEDNLL_INLINE Softplus<V> softplus(V x) {
  return softplus_from(x, exp(-abs(x)));
}

}  // namespace fusednll
