// Terms in one parameter alone, which a loop may keep for the elements that share a broadcast value.
//
// A formula marks such a term with `Parameter::once`. An empty Memo makes that a plain call.
#pragma once

#include "core/macros.h"
#include "core/standard.h"

namespace fusednll {

// The last two are the family's to use: one for its loss, and one for its gradients.
enum Term : int { kValue, kSlope, kInverse, kLog, kLogSlope, kLossTerm, kGradientTerm, kTermCount };

template <class T>
struct Memo {
  // From one term's values to the next's. The loop that owns the table checks that this is room enough.
  static constexpr int kPitch = 3200;

  T* values = nullptr;
  uint32_t known = 0;            // A bit for each term that `values` holds.
  uint32_t* recorded = nullptr;  // If set, computed terms are written to `values` and get their bit here.

  template <class V, class Compute>
  FUSEDNLL_INLINE V recall(Term term, Compute compute) const {
    if (known >> term & 1) return V::load(values + term * kPitch);
    const V result = compute();
    if (recorded) {
      result.store(values + term * kPitch);
      *recorded |= 1u << term;
    }
    return result;
  }
};

}  // namespace fusednll
