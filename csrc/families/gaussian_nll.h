// Written by tools/write_headers.py from fusednll/families/dropins.py. Edit that, not this.
//
// torch's poisson_nll_loss and gaussian_nll_loss.
#pragma once

#include "core/family.h"

namespace fusednll::families {

// (log c + (x - y)^2 / c) / 2 with c = max(var, eps). The clamp passes the gradient straight through.
struct gaussian_nll : Family</*parameters=*/2> {
  enum { kInput, kVar, kTarget };
  enum { kEps };
  static constexpr const char* kName = "gaussian_nll";
  static constexpr bool kFiniteInputs = false;
  static constexpr bool kDropIn = true;
  static constexpr Constant kFull = Constant::kExact;

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kInput: return {-kUnbounded, kUnbounded, 1};
      case kVar: return {0, kUnbounded, 1};
      default: return {-kUnbounded, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& input = parameters[kInput];
    const Parameter<V>& var = parameters[kVar];
    V error = input.value - y;
    V variance = at_least(var.value, V(formula.options[kEps]));
    V inverse{};
    if (formula.is_positive(kEps)) {
      inverse = var.once(0, [&]() FUSEDNLL_INLINE_LAMBDA {
        // One reciprocal serves both divisions, unless eps lets the variance be subnormal.
        return reciprocal(variance);
      });
    }
    // Dividing before squaring keeps every intermediate in range whenever the result is.
    V pull = formula.is_positive(kEps) ? error * inverse : error / variance;
    V half_square = 0.5 * error * pull;
    V loss{};
    if (formula.wants_loss()) {
      V log_of_variance = var.once(1, FUSEDNLL_LAZY(log(variance)));
      V plain = fma(0.5, log_of_variance, half_square);
      loss = formula.constant == Constant::kExact ? plain + kLog2Pi / 2 : plain;
    }
    V var_gradient{};
    if (formula.wants_gradient(kVar)) {
      V difference_of_half_square = 0.5 - half_square;
      var_gradient = formula.is_positive(kEps) ? difference_of_half_square * inverse
                                               : difference_of_half_square / variance;
    }
    V target_gradient{};
    if (formula.wants_gradient(kTarget)) {
      target_gradient = -pull;
    }
    return {loss, {pull, var_gradient, target_gradient}};
  }
};

}  // namespace fusednll::families
