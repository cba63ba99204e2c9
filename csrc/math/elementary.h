// exp, log and sine for packs, right over the whole range: subnormals, infinities and NaN included.
#pragma once

#include "math/coefficients.h"
#include "math/pack.h"

namespace fusednll {

constexpr double kLog2 = 0.69314718055994530942;
constexpr double kPi = 3.14159265358979323846;
constexpr double kLogPi = 1.14472988584940017414;
constexpr double kLog2Pi = kLog2 + kLogPi;

template <class V>
constexpr bool kIsFloat = std::is_same_v<typename V::Scalar, float>;

template <class Table, class V>
constexpr int kTerms = (kIsFloat<V> ? sizeof(Table::kFloat) : sizeof(Table::kDouble)) / sizeof(double);

template <class Table, class V, int kIndex>
constexpr double kCoefficient = (kIsFloat<V> ? +Table::kFloat : +Table::kDouble)[kIndex];

// Horner's rule, unrolled at compile time so that the coefficients become immediates.
template <class Table, int kNext = 0, class V>
FUSEDNLL_INLINE V polynomial(V x, V sum = 0) {
  if constexpr (kNext == kTerms<Table, V>) {
    return sum;
  } else {
    const V coefficient = kCoefficient<Table, V, kNext>;
    return polynomial<Table, kNext + 1>(x, kNext == 0 ? coefficient : fma(sum, x, coefficient));
  }
}

// Clenshaw's recurrence, unrolled likewise.
template <class Table, int kNext = 0, class V>
FUSEDNLL_INLINE V chebyshev(V x, V last = 0, V before_last = 0) {
  const V rest = kCoefficient<Table, V, kNext> - before_last;
  if constexpr (kNext + 1 == kTerms<Table, V>) {
    return fma(x, last, rest);
  } else {
    return chebyshev<Table, kNext + 1>(x, fma(x + x, last, rest), last);
  }
}

template <class V>
FUSEDNLL_INLINE V exp(V x) {
  if constexpr (V::Lane::kHasFunctionUnit) return V::Lane::exp(x);
  // The high part of log 2 has so few bits that its product with n is exact, with or without FMA.
  constexpr double kLog2High = kIsFloat<V> ? 0x1.62e4p-1 : 0x1.62e42feep-1;
  constexpr double kLog2Low = kIsFloat<V> ? 1.4286068203094172321e-6 : 1.9082149292705878161e-10;
  constexpr double kLimit = Format<typename V::Scalar>::kExpLimit;
  x = at_most(at_least(x, -kLimit), kLimit);
  const V n = round(x * (1 / kLog2));
  const V r = fma(n, -kLog2Low, fma(n, -kLog2High, x));
  return scale(fma(fma(polynomial<polynomials::Exp>(r), r, 1), r, 1), n);
}

template <class V>
FUSEDNLL_INLINE V log(V x) {
  V mantissa, exponent;
  split(x, mantissa, exponent);
  const V f = mantissa - 1;
  return fma(exponent, kLog2, fma(-f * f, polynomial<polynomials::Log>(f), f));
}

// log x for a term that is not magnified later. A GPU's special function unit gives it in a fifth of the
// instructions, within 3 ulps, or within 3 epsilons absolutely between 0.5 and 2.
template <class V>
FUSEDNLL_INLINE V quick_log(V x) {
  if constexpr (V::Lane::kHasFunctionUnit) return V::Lane::quick_log(x);
  return log(x);
}

// log x, for an x that may have under- or overflowed. There `careful()` gives it from its factors' logs.
template <class V, class Careful>
FUSEDNLL_INLINE V log_or(V x, Careful careful) {
  const auto lost = out_of_range(x);
  const V result = log(x);
  return FUSEDNLL_RARELY(any(lost)) ? select(lost, careful(), result) : result;
}

// log(1 + x) and x - log(1 + x), both without cancellation. `one_plus_x` is passed too, because a caller
// often knows it better than 1 + x when x is near -1.
template <class V>
struct Log1p {
  V value, shortfall;
  typename V::Mask near_zero;

  FUSEDNLL_INLINE Log1p(V x, V one_plus_x) : near_zero((x > -0.25) & (x < 0.5)) {
    V mantissa, exponent;
    split(one_plus_x, mantissa, exponent);
    const V f = select(near_zero, x, mantissa - 1);
    const V curve = f * f * polynomial<polynomials::Log>(f);
    value = fma(select(near_zero, 0, exponent), kLog2, f - curve);
    shortfall = select(near_zero, curve, x - value);
  }

  FUSEDNLL_INLINE explicit Log1p(V x) : Log1p(x, 1 + x) {}

  // As `log_or`: takes the logarithm from `careful()` where `lost` says that 1 + x cannot be trusted.
  template <class Careful>
  FUSEDNLL_INLINE Log1p(V x, V one_plus_x, typename V::Mask lost, Careful careful) : Log1p(x, one_plus_x) {
    lost = lost & !near_zero;
    if (FUSEDNLL_RARELY(any(lost))) {
      value = select(lost, careful(), value);
      shortfall = select(lost, x - value, shortfall);
    }
  }
};

// log(1 + exp x) and its derivative, the logistic function.
template <class V>
struct Softplus {
  V value, slope;

  FUSEDNLL_INLINE explicit Softplus(V x) {
    const V e = exp(-abs(x));
    value = fma(e, polynomial<polynomials::Softplus>(e), at_least(x, 0));
    slope = select(x < 0, e, 1) / (1 + e);
  }
};

// Sine and cosine of half an angle, up to a common sign. Rounding the angle to turns moves it by an ulp,
// which is all the precision it had, and the rest of the range reduction is then exact.
template <class V>
struct HalfAngle {
  V sine, cosine;

  FUSEDNLL_INLINE explicit HalfAngle(V angle) {
    const V turns = angle * (0.5 / kPi);
    const V f = select(abs(turns) < V::Lane::kIntegerStep / 2, turns - round(turns), turns * 0);
    sine = f * polynomial<polynomials::SinPi>(f * f);
    cosine = polynomial<polynomials::CosPi>(f * f);
  }
};

}  // namespace fusednll
