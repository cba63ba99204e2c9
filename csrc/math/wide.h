// Written by tools/write_headers.py from fusednll/formulas/mathematics/wide.py. Edit that, not this.
//
// Numbers with the compute type's precision, but no limit to their exponent.
//
// A loss can be ordinary where a parameter, or a step on the way, under- or overflows. Families then redo
// those steps in these numbers. They are slow, and belong on the careful side of a `rarely`.
#pragma once

#include "math/elementary.h"
#include "math/logarithms.h"
#include "math/ranges.h"

namespace fusednll {

// factor 2^exponent. The factor starts near 1, unless it is 0 or not finite.
template <class V>
struct Wide {
  V factor;
  V exponent;
};

template <class V>
FUSEDNLL_INLINE Wide<V> select_wide(typename V::Mask condition, Wide<V> a, Wide<V> b) {
  return Wide<V>{select(condition, a.factor, b.factor), select(condition, a.exponent, b.exponent)};
}

template <class V>
FUSEDNLL_SELDOM Wide<V> wide(V x) {
  V size = abs(x);
  auto is_ordinary = (size > 0) & (size <= V::kHuge);
  Split<V> parts = split(size);
  return select_wide(is_ordinary, Wide<V>{select(x < 0, -parts.mantissa, parts.mantissa), parts.exponent},
                     Wide<V>{x, 0});
}

// Rounds to the compute type.
template <class V>
FUSEDNLL_SELDOM V narrow(Wide<V> x) {
  V reach = 2 * (V::Lane::kBias - 1);
  return scale(x.factor, at_most(at_least(x.exponent, -reach), reach));
}

// 0 where a is, even if b is infinite.
template <class V>
FUSEDNLL_SELDOM Wide<V> operator*(Wide<V> a, Wide<V> b) {
  return Wide<V>{xmul(a.factor, b.factor), a.exponent + b.exponent};
}

// 0 where a is, even if b is 0.
template <class V>
FUSEDNLL_SELDOM Wide<V> operator/(Wide<V> a, Wide<V> b) {
  return Wide<V>{select(a.factor == 0, 0, a.factor / b.factor), a.exponent - b.exponent};
}

template <class V>
FUSEDNLL_SELDOM Wide<V> operator+(Wide<V> a, Wide<V> b) {
  // The exponent of 0 means nothing.
  auto follows_b = (a.factor == 0) | ((b.factor != 0) & (b.exponent > a.exponent));
  V exponent = select(follows_b, b.exponent, a.exponent);
  V total =
      narrow(Wide<V>{a.factor, a.exponent - exponent}) + narrow(Wide<V>{b.factor, b.exponent - exponent});
  return Wide<V>{total, exponent};
}

template <class V>
FUSEDNLL_SELDOM Wide<V> operator-(Wide<V> a, Wide<V> b) {
  return a + Wide<V>{-b.factor, b.exponent};
}

template <class V>
FUSEDNLL_SELDOM Wide<V> wide_exp(V x) {
  V octaves = x * (1 / kLog2);
  // A large number is whole already. An infinite one leaves a factor of 0 or infinity.
  V size = abs(octaves);
  V exponent = select(size < V::Lane::kIntegerStep / 2, round(octaves), select(size <= V::kHuge, octaves, 0));
  return Wide<V>{exp((octaves - exponent) * kLog2), exponent};
}

template <class V>
FUSEDNLL_SELDOM V wide_log(Wide<V> x) {
  return fma(x.exponent, kLog2, log(x.factor));
}

// log(1 + x), and what it falls short of x by.
template <class V>
struct WideLog1p {
  Wide<V> value;
  Wide<V> shortfall;
};

template <class V>
FUSEDNLL_SELDOM WideLog1p<V> wide_log1p(Wide<V> x, Wide<V> one_plus_x) {
  V plain = narrow(x);
  Wide<V> curve = x * x * Wide<V>{polynomial<polynomials::Log>(plain), 0};
  Wide<V> logarithm = wide(wide_log(one_plus_x));
  auto near_zero = is_near_zero(plain);
  Wide<V> other = x - select_wide(near_zero, curve, logarithm);
  return WideLog1p<V>{select_wide(near_zero, other, logarithm), select_wide(near_zero, curve, other)};
}

}  // namespace fusednll
