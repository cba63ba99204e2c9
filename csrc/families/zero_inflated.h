// Written by tools/write_headers.py from fusednll/families/wrappers.py. Edit that, not this.
//
// The wrappers' own terms, over the loss of any base. The gradient in that loss is the base's share.
#pragma once

#include "core/family.h"
#include "math/logarithms.h"

namespace fusednll::families {

// With gate = sigmoid(logits), the base's way to y costs base_loss - log(1 - gate).
//
// A 0 has a second way, which costs -log(gate). The base's share of the two is sigmoid(lead), where
// lead = -logits - base_loss. The base's loss may be infinite, as it is behind a hurdle.
struct zero_inflated : Family</*parameters=*/2> {
  enum { kBaseLoss, kLogits, kTarget };
  static constexpr const char* kName = "zero_inflated";
  static constexpr bool kFiniteInputs = false;
  static constexpr bool kIsPart = true;
  static constexpr uint32_t kFromSteps = 0b001;
  static constexpr uint32_t kFlat = 0b100;

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kBaseLoss: return {-kUnbounded, kUnbounded, 1};
      case kLogits: return {-kUnbounded, kUnbounded, 1};
      default: return {-kUnbounded, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& base_loss = parameters[kBaseLoss];
    const Parameter<V>& logits = parameters[kLogits];
    V logit = logits.value;
    auto is_zero = y == 0;
    V lead = -logit - base_loss.raw;
    auto base_leads = (y != 0) | (lead > 0);
    V share{}, loss{}, logits_gradient{};
    if (formula.wants_loss() || formula.wants_gradient(kBaseLoss) || formula.wants_gradient(kLogits)) {
      Softplus<V> odds = softplus(-abs(select(is_zero, lead, 0)));
      Softplus<V> gate{};
      if (formula.wants_loss() || formula.wants_gradient(kLogits)) {
        gate = softplus(-abs(logit));
      }
      V lesser_share{};
      if (formula.wants_gradient(kBaseLoss) || formula.wants_gradient(kLogits)) {
        // The gradient in the logit is gate - (1 - share). The small ends are subtracted, whichever they are.
        lesser_share = select(is_zero, odds.slope, 0);
        share = select(base_leads, 1 - lesser_share, lesser_share);
      }
      if (formula.wants_loss()) {
        V cheaper = select(base_leads, at_least(logit, 0) + base_loss.raw, at_least(-logit, 0)) + gate.value;
        V loss_2 = cheaper - select(is_zero, odds.value, 0);
        loss = fma(logits.raw, 0, loss_2);
      }
      if (formula.wants_gradient(kLogits)) {
        V rest = select(base_leads, lesser_share, 1 - lesser_share);
        V logit_gradient = select(logit < 0, gate.slope - rest, share - gate.slope);
        logits_gradient = logit_gradient * logits.slope;
      }
    }
    return {loss, {share, logits_gradient, 0}};
  }
};

}  // namespace fusednll::families
