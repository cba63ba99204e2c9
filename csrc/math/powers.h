// Written by tools/write_headers.py from fusednll/formulas/mathematics/powers.py. Edit that, not this.
//
// x^e for any x and e, with torch's values and derivatives at 0 and below.
#pragma once

#include "math/elementary.h"

namespace fusednll {

// What is left of x after the nearest integer. A large number counts as whole.
template <class V>
FUSEDNLL_INLINE V fraction(V x) {
  return select(abs(x) < V::Lane::kIntegerStep / 2, x - round(x), x * 0);
}

// log |x|, which the next three share.
template <class V>
FUSEDNLL_INLINE V log_size(V x) {
  return log(abs(x));
}

template <class V>
FUSEDNLL_INLINE V power(V x, V log_x, V e) {
  V size = exp(select((e == 0) | (log_x == 0), 0, e * log_x));
  V result = size;
  if (any(x < 0)) {
    V of_negative = select(fraction(e) == 0, select(fraction(e / 2) == 0, size, -size), NAN);
    result = select(x < 0, of_negative, result);
  }
  return result;
}

// The derivative in x.
template <class V>
FUSEDNLL_INLINE V power_slope(V x, V log_x, V e) {
  return select(e == 0, 0, e * power(x, log_x, e - 1));
}

// The derivative in e.
template <class V>
FUSEDNLL_INLINE V exponent_slope(V x, V log_x, V e, V result) {
  return select((x == 0) & (e >= 0), 0, result * select(x < 0, NAN, log_x));
}

}  // namespace fusednll
