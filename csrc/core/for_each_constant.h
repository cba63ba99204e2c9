// An unrolled loop whose counter is a constant from the start, which halves the time that a program takes to
// compile. A visitor that takes it as `auto` can use it in constant expressions.
#pragma once

#include "math/macros.h"
#include "math/standard.h"

namespace fusednll {

// NVRTC has no std::integral_constant.
template <int kNumber>
struct ConstantIndex {
  FUSEDNLL_INLINE constexpr operator int() const { return kNumber; }
};

template <class Visitor, int... kNumbers>
FUSEDNLL_INLINE void for_each_constant(std::integer_sequence<int, kNumbers...>, Visitor visitor) {
  (visitor(ConstantIndex<kNumbers>{}), ...);
}
template <int kCount, class Visitor>
FUSEDNLL_INLINE void for_each_constant(Visitor visitor) {
  for_each_constant(std::make_integer_sequence<int, kCount>{}, visitor);
}

}  // namespace fusednll
