// What happens when a formula finds elements that need more care than its usual steps give.
#pragma once

#include "core/macros.h"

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
struct MissDetours {
  bool is_missed = false;

  template <class Mask>
  FUSEDNLL_INLINE bool take(Mask where) {
    is_missed |= any(where);
    return false;
  }
  FUSEDNLL_INLINE bool missed_one() const { return is_missed; }
};

}  // namespace fusednll
