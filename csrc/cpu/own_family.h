// Ends the source that fusednll/custom/cpu_loops.py compiles for a user's family, into a shared library.
//
// That source defines the family, and `OwnLoops` with its `Family`, the compute type `T`, and the `kLinks`,
// `kFloored` and `kSmallFloors` of a Formula. Knowing those makes the loops quicker to compile and to run.
// If `kIsLong`, one loop serves everything: three would be slow to compile, and the formula hides its
// branches.
#pragma once

#include "cpu/general_loops.h"

namespace fusednll::FUSEDNLL_ISA {

template <>
FUSEDNLL_INLINE Formula with_known_links<OwnLoops::Family>(Formula formula) {
  FUSEDNLL_UNROLL
  for (int i = 0; i < OwnLoops::Family::kParameters; ++i) formula.links[i] = OwnLoops::kLinks[i];
  formula.floored = OwnLoops::kFloored;
  formula.small_floors = OwnLoops::kSmallFloors;
  return formula;
}

template <class F, class T>
constexpr FormulaLoops<T> own_loops() {
  if constexpr (OwnLoops::kIsLong || OwnLoops::kSmallFloors != 0) {
    return {careful_tile<F, T>, careful_tile<F, T>, record_terms<F, T>};
  } else {
    return {any_tile<F, T, /*kHasTerms=*/false>, any_tile<F, T, /*kHasTerms=*/true>, record_terms<F, T>};
  }
}

extern "C" __attribute__((visibility("default"))) const FormulaLoops<OwnLoops::T> fusednll_loops =
    own_loops<OwnLoops::Family, OwnLoops::T>();

}  // namespace fusednll::FUSEDNLL_ISA
