// What happens when a formula finds elements that need more care than its usual steps give.
#pragma once

#include "math/macros.h"

namespace fusednll {

// The careful steps run there and then.
struct TakeDetours {
  template <class Mask>
  FUSEDNLL_INLINE bool take(Mask where) const {
    return any(where);
  }
  FUSEDNLL_INLINE bool missed_one() const { return false; }
};

// They are not compiled at all, and the pack must be evaluated again. Even where they never run, they would
// cost a CPU loop its registers.
template <class V>
struct MissDetours {
  typename V::Lane::Bool lanes = typename V::Lane::Bool{};

  FUSEDNLL_INLINE bool take(typename V::Mask where) {
    lanes = lanes | where.merged();
    return false;
  }
  FUSEDNLL_INLINE bool missed_one() const { return V::Lane::any(lanes); }
};

}  // namespace fusednll
