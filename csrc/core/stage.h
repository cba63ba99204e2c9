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

template <int kInputCount, int kOutputCount>
struct Stage {
  static constexpr int kInputs = kInputCount, kOutputs = kOutputCount;
  static constexpr bool kDropIn = false;  // So an input may have a link.
};

}  // namespace fusednll
