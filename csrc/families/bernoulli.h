// Written by tools/write_headers.py from fusednll/families/bernoulli.py. Edit that, not this.
//
// The Bernoulli distribution, by its log odds or by its probability. A target may be anywhere in [0, 1].
#pragma once

#include "core/family.h"
#include "math/logarithms.h"
#include "math/wide.h"

namespace fusednll::families {

// y softplus(-x) + (1 - y) softplus(x), with x = logits.
//
// Both softpluses exceed softplus(-|x|) by 0 or |x|, so no term is negative and nothing cancels.
struct bernoulli : Family</*parameters=*/1> {
  enum { kLogits, kTarget };
  static constexpr const char* kName = "bernoulli";

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kLogits: return {-kUnbounded, kUnbounded, 1};
      default: return {0, 1, 0.5};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& logits = parameters[kLogits];
    V x = logits.value;
    auto is_low = x < 0;
    // The target's share in the less likely outcome.
    V miss = select(is_low, y, 1 - y);
    V loss{}, gradient{};
    if (formula.wants_loss() || formula.wants_gradient(kLogits)) {
      Softplus<V> unlikely = softplus(-abs(x));
      V product_of_pull{};
      if (formula.wants_gradient(kLogits)) {
        V pull = select(is_low, unlikely.slope - miss, miss - unlikely.slope);
        product_of_pull = pull * logits.slope;
      }
      V fma_of_miss{};
      if (formula.wants_loss()) {
        fma_of_miss = fma(miss, abs(x), unlikely.value);
      }
      if (logits.is_linked) {
        auto test_of_x = x > V::kHuge;
        if (formula.wants_loss()) {
          loss = fma_of_miss;
        }
        if (formula.wants_gradient(kLogits)) {
          gradient = product_of_pull;
        }
        if (FUSEDNLL_RARELY(detours.take(test_of_x))) {
          WideParameter<V> wide_logits = logits.wide();
          loss = select(test_of_x, narrow(wide(miss) * wide_logits.value), loss);
          gradient = select(test_of_x, narrow(wide(miss) * wide_logits.slope), gradient);
        }
      } else {
        if (formula.wants_loss()) {
          loss = fma_of_miss;
        }
        if (formula.wants_gradient(kLogits)) {
          gradient = product_of_pull;
        }
      }
    }
    V target_gradient{};
    if (formula.wants_gradient(kTarget)) {
      target_gradient = -x;
    }
    return {loss, {gradient, target_gradient}};
  }
};

}  // namespace fusednll::families
