// Written by tools/write_headers.py from fusednll/formulas/mathematics/circular.py. Edit that, not this.
//
// Sines, and the modified Bessel functions that normalise densities on the circle.
#pragma once

#include "math/elementary.h"

namespace fusednll {

// Sine and cosine of half an angle, up to a common sign.
template <class V>
struct HalfAngle {
  V sine;
  V cosine;
};

template <class V>
FUSEDNLL_INLINE HalfAngle<V> half_angle(V angle) {
  // Rounding the angle to turns moves it by an ulp, which is all the precision it had. The rest is exact.
  V turns = angle * (0.5 / kPi);
  V f = select(abs(turns) < V::Lane::kIntegerStep / 2, turns - round(turns), turns * 0);
  V square = f * f;
  return HalfAngle<V>{f * polynomial<polynomials::SinPi>(square), polynomial<polynomials::CosPi>(square)};
}

// The u that the next two take, for k >= 0.
template <class V>
FUSEDNLL_INLINE V bessel_argument(V k) {
  return 4 / (4 + k);
}

// log I0(k) - k
template <class V>
FUSEDNLL_INLINE V log_scaled_i0(V u) {
  return fma(0.5, log(u), chebyshev<polynomials::BesselLog>(fma(2, u, -1)));
}

// 1 - I1(k) / I0(k)
template <class V>
FUSEDNLL_INLINE V bessel_ratio_shortfall(V u) {
  return u * chebyshev<polynomials::BesselRatio>(fma(2, u, -1));
}

}  // namespace fusednll
