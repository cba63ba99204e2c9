// What a stage is: elementwise arithmetic between a program's families, with no mask and no domain.
// The headers in csrc/stages hold
//
//   struct name : Stage<input count, output count> {
//     static constexpr const char* kName;
//     template <class V, class Detours>
//     static Yield<V, kOutputs> apply(const V* inputs, const Formula&, Detours&);
//   };
#pragma once

#include "core/terms.h"
#include "math/quick_exp.h"

namespace fusednll {

// Those that the Formula does not want hold no meaning.
template <class V, int kOutputs>
struct Yield {
  V output[kOutputs];
};

constexpr int kAtStart = -1, kAnywhere = -2;

template <int kInputCount, int kOutputCount>
struct Stage {
  static constexpr int kInputs = kInputCount, kOutputs = kOutputCount;
  // Its one output is 0 except at one position of a row: at the start, or where this input says.
  static constexpr int kOnlyAt = kAnywhere;
  static constexpr int kAddedTo = -1;            // Or it is this input, plus such a term.
  static constexpr bool kIsUsuallyZero = false;  // Its one output is, so a sweep may go ahead without it.
  // `apply` may be given one for its first input, as a last argument.
  static constexpr bool kTakesMemo = false;
  static constexpr bool kDropIn = false;  // So an input may have a link.
};

}  // namespace fusednll
