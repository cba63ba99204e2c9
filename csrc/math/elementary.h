// exp and log for packs, right over the whole range: subnormals, infinities and NaN included.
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

// Horner's rule over every `kStride`th coefficient, unrolled so that they become immediates.
template <class Table, int kNext, int kStride, class V>
FUSEDNLL_INLINE V horner(V x, V sum = 0) {
  if constexpr (kNext >= kTerms<Table, V>) {
    return sum;
  } else {
    V coefficient = kCoefficient<Table, V, kNext>;
    return horner<Table, kNext + kStride, kStride>(x,
                                                   kNext < kStride ? coefficient : fma(sum, x, coefficient));
  }
}

// A CPU would wait on one long chain, so it takes the odd and the even powers side by side.
template <class Table, class V>
FUSEDNLL_INLINE V polynomial(V x) {
  constexpr int kCount = kTerms<Table, V>;
  if constexpr (V::kLanes == 1 || kCount < 7) {
    return horner<Table, 0, 1>(x);
  } else {
    V square = x * x;
    return fma(horner<Table, kCount % 2, 2>(square), x, horner<Table, 1 - kCount % 2, 2>(square));
  }
}

// Clenshaw's recurrence, unrolled likewise.
template <class Table, int kNext = 0, class V>
FUSEDNLL_INLINE V chebyshev(V x, V last = 0, V before_last = 0) {
  V rest = kCoefficient<Table, V, kNext> - before_last;
  if constexpr (kNext + 1 == kTerms<Table, V>) {
    return fma(x, last, rest);
  } else {
    return chebyshev<Table, kNext + 1>(x, fma(x + x, last, rest), last);
  }
}

// exp(x) / 2^n, where n is the integer nearest to x / log 2.
template <class V>
FUSEDNLL_INLINE V reduced_exp(V x, V n) {
  // The high part of log 2 has so few bits that its product with n is exact, with or without FMA.
  constexpr double kLog2High = kIsFloat<V> ? 0x1.62e4p-1 : 0x1.62e42feep-1;
  constexpr double kLog2Low = kIsFloat<V> ? 1.4286068203094172321e-6 : 1.9082149292705878161e-10;
  V r = fma(n, -kLog2Low, fma(n, -kLog2High, x));
  return fma(fma(polynomial<polynomials::Exp>(r), r, 1), r, 1);
}

template <class V>
FUSEDNLL_INLINE V exp(V x) {
  using Lane = typename V::Lane;
  constexpr double kLimit = Format<typename V::Scalar>::kExpLimit;
  if constexpr (Lane::kHasFunctionUnit) {
    return Lane::exp(x.part[0]);
  } else if constexpr (Lane::kSkipsUnusualNumbers) {
    const bool may_leave_range = any_beyond(x, (Lane::kBias - 2) * kLog2);
    if (FUSEDNLL_RARELY(may_leave_range)) x = at_most(at_least(x, -kLimit), kLimit);
    constexpr double kShift = 1.5 * Lane::kIntegerStep;  // Adding it leaves n in the lowest bits.
    V shifted = fma(x, 1 / kLog2, kShift), reduced = reduced_exp(x, shifted - kShift);
    if (FUSEDNLL_RARELY(may_leave_range)) return scale(reduced, shifted - kShift);
    return add_to_exponent(reduced, shifted);
  } else {
    x = at_most(at_least(x, -kLimit), kLimit);
    V n = round(x * (1 / kLog2));
    return scale(reduced_exp(x, n), n);
  }
}

template <class V>
FUSEDNLL_INLINE V log(V x) {
  Split<V> parts = split(x);
  V f = parts.mantissa - 1;
  return fma(parts.exponent, kLog2, fma(-f * f, polynomial<polynomials::Log>(f), f));
}

// log x for a term that is not magnified later. A GPU's special function unit gives it in a fifth of the
// instructions, within 3 ulps, or within 3 epsilons absolutely between 0.5 and 2.
template <class V>
FUSEDNLL_INLINE V quick_log(V x, bool is_normal = false) {
  if constexpr (V::Lane::kHasFunctionUnit) return V::Lane::quick_log(x.part[0], is_normal);
  return log(x);
}

// a / b, where b and 1 / b are normal numbers. That saves a GPU three quarters of the instructions.
template <class V>
FUSEDNLL_INLINE V tame_divide(V a, V b) {
  if constexpr (V::Lane::kHasFunctionUnit) return V::Lane::tame_divide(a.part[0], b.part[0]);
  return a / b;
}

// Right even if x is too small for the pack's own type. x is positive.
template <class V>
FUSEDNLL_INLINE V log_of_double(double x) {
  double mantissa, exponent;
  PortableLane<double, double, uint64_t>::split(x, mantissa, exponent);
  return fma(V(exponent), kLog2, log(V(mantissa)));
}

}  // namespace fusednll
