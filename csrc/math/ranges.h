// Written by tools/write_headers.py from fusednll/formulas/mathematics/ranges.py. Edit that, not this.
//
// Where numbers stop being ordinary: zeros, underflow and overflow.
#pragma once

#include "math/elementary.h"

namespace fusednll {

// x y, but 0 where x is 0 even if y is infinite, as in torch.xlogy.
template <class V>
FUSEDNLL_INLINE V xmul(V x, V y) {
  return select(x == 0, 0, x * y);
}

// Where a non-negative value is infinite, or NaN as after 0 times infinity.
template <class V>
FUSEDNLL_INLINE typename V::Mask overflows(V x) {
  return !(x <= V::kHuge);
}

// Where a non-negative value has left the range in which it keeps its precision.
template <class V>
FUSEDNLL_INLINE typename V::Mask out_of_range(V x) {
  return !((x >= V::kTiny) & (x <= V::kHuge));
}

// Where some non-negative values, or a ratio of two, may be out of range. Takes their least and sum.
template <class V>
FUSEDNLL_INLINE typename V::Mask far_apart(V least, V total) {
  return !((least >= fma(total, 8 * V::kTiny, 8 * V::kTiny)) & (total <= V::kHuge / 8));
}

}  // namespace fusednll
