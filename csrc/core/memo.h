// Terms in one parameter alone, which a loop may keep for the elements that share a broadcast value.
//
// A family's header takes such a term through `Parameter::once`. An empty Memo makes that a plain call.
#pragma once

#include "math/macros.h"
#include "math/standard.h"

namespace fusednll {

// The terms that every parameter has. The family's own are numbered after them.
enum Term : int { kValue, kSlope, kInverse, kLog, kLogSlope, kCommonTerms };
constexpr int kFamilyTerms = 5;
constexpr int kTermCount = kCommonTerms + kFamilyTerms;

template <class T>
struct Memo {
  // From one term's values to the next's. The loop that owns the table checks that this is room enough.
  static constexpr int kPitch = 3200;

  T* values = nullptr;
  uint32_t known = 0;            // A bit for each term that `values` holds.
  uint32_t* recorded = nullptr;  // If set, computed terms are written to `values` and get their bit here.

  template <class V, class Compute>
  FUSEDNLL_INLINE V recall(int term, Compute compute) const {
    if constexpr (V::kLanes == 1) {  // A GPU thread has registers for the link's two terms only.
      return term <= kSlope && known ? V(values[term]) : compute();
    } else {
      if (known >> term & 1) return V::load(values + term * kPitch);
      V result = compute();
      if (recorded) {
        result.store(values + term * kPitch);
        *recorded |= 1u << term;
      }
      return result;
    }
  }
};

}  // namespace fusednll
