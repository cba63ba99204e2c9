// Written by tools/write_headers.py from fusednll/programs/stages/chain_rule.py. Edit that, not this.
//
// From the gradients of an inner family's loss to those of the whole.
#pragma once

#include "core/stage.h"
#include "math/ranges.h"

namespace fusednll::stages {

// `share` is the gradient in the inner loss. Where it is 0, so is the result, whatever `inner` is.
struct chained : Stage</*inputs=*/2, /*outputs=*/1> {
  static constexpr const char* kName = "chained";

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours) {
    V share = inputs[0];
    V inner = inputs[1];
    return {xmul(share, inner)};
  }
};

struct both_chained : Stage</*inputs=*/3, /*outputs=*/1> {
  static constexpr const char* kName = "both_chained";

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours) {
    V share = inputs[0];
    V first = inputs[1];
    V second = inputs[2];
    return {xmul(share, first + second)};
  }
};

struct added : Stage</*inputs=*/2, /*outputs=*/1> {
  static constexpr const char* kName = "added";

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours) {
    V first = inputs[0];
    V second = inputs[1];
    return {first + second};
  }
};

}  // namespace fusednll::stages
