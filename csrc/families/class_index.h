// Written by tools/write_headers.py from fusednll/families/rows.py. Edit that, not this.
//
// The parts of Categorical and PoissonMultinomial that have domains, masks and weights.
#pragma once

#include "core/family.h"

namespace fusednll::families {

// 1 if y is a class and NaN if not, so the outputs are the factors of the row's loss and gradient.
//
// `room` is negative if y is beyond the last class.
struct class_index : Family</*parameters=*/1> {
  enum { kRoom, kTarget };
  static constexpr const char* kName = "class_index";
  static constexpr bool kIsPart = true;
  static constexpr uint32_t kFromSteps = 0b01;
  static constexpr uint32_t kFlat = 0b10;

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kRoom: return {0, kUnbounded, 1};
      default: return {0, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    V validity{};
    if (formula.wants_loss() || formula.wants_gradient(kRoom)) {
      auto is_whole = (y >= V::Lane::kIntegerStep / 2) | (round(y) == y);
      validity = select(is_whole, V(1), V(NAN));
    }
    return {validity, {validity, 0}};
  }
};

}  // namespace fusednll::families
