// exp for an argument that was itself rounded, as the difference from a row's maximum is.
#pragma once

#include "math/elementary.h"

namespace fusednll {

// A GPU rounds x once more and is then within 5 ulps, in three instructions and not eight.
template <class V>
FUSEDNLL_INLINE V quick_exp(V x) {
  if constexpr (V::Lane::kHasFunctionUnit) return V::Lane::quick_exp(x.part[0]);
  return exp(x);
}

}  // namespace fusednll
