// Written by tools/write_headers.py from fusednll/families/bernoulli.py. Edit that, not this.
//
// The Bernoulli distribution, by its log odds or by its probability. A target may be anywhere in [0, 1].
#pragma once

#include "core/family.h"
#include "math/logarithms.h"
#include "math/ranges.h"

namespace fusednll::families {

// -y log p - (1 - y) log(1 - p). An outcome with no share in the target adds 0, even if it is impossible.
//
// A link that takes p above 1 gives NaN.
struct bernoulli_probs : Family</*parameters=*/1> {
  enum { kProbs, kTarget };
  static constexpr const char* kName = "bernoulli_probs";

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kProbs: return {0, 1, 0.5};
      default: return {0, 1, 0.5};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& probs = parameters[kProbs];
    V p = probs.value;
    // Negating would give -0, and -inf below.
    V expm1_of_raw_probs{};
    if (probs.is_exp_of_raw) {
      expm1_of_raw_probs = probs.once(0, FUSEDNLL_LAZY(expm1(probs.raw, p)));
    } else {
      expm1_of_raw_probs = p - 1;
    }
    V q = 0 - expm1_of_raw_probs;
    V other = 1 - y;
    auto is_certain = (q == 0) & (other == 0);
    V log_p{}, log_q{}, loss{};
    if (formula.wants_loss() || formula.wants_gradient(kTarget)) {
      log_p = probs.log();
      log_q = probs.once(1, FUSEDNLL_LAZY(log1p(-p, q).value));
      if (formula.wants_loss()) {
        loss = -xmul(y, log_p) - select(is_certain, 0, other * log_q);
      }
    }
    V gradient{};
    if (formula.wants_gradient(kProbs)) {
      V push = select(is_certain, 0, other / q);
      // A probability that is given as it is may be 0, or so small that its reciprocal overflows.
      gradient =
          probs.is_linked ? fma(push, probs.slope, -y * probs.log_slope()) : push - select(y == 0, 0, y / p);
    }
    V target_gradient{};
    if (formula.wants_gradient(kTarget)) {
      target_gradient = log_q - log_p;
    }
    return {loss, {gradient, target_gradient}};
  }
};

}  // namespace fusednll::families
