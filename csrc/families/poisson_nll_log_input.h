// Written by tools/write_headers.py from fusednll/families/dropins.py. Edit that, not this.
//
// torch's poisson_nll_loss and gaussian_nll_loss.
#pragma once

#include "core/family.h"

namespace fusednll::families {

// exp(x) - y x
struct poisson_nll_log_input : Family</*parameters=*/1> {
  enum { kInput, kTarget };
  static constexpr const char* kName = "poisson_nll_log_input";
  static constexpr bool kFiniteInputs = false;
  static constexpr bool kDropIn = true;
  static constexpr Constant kFull = Constant::kStirling;

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kInput: return {-kUnbounded, kUnbounded, 1};
      default: return {-kUnbounded, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& input = parameters[kInput];
    V x = input.value;
    V rate{}, plain{};
    if (formula.wants_loss() || formula.wants_gradient(kInput)) {
      rate = input.once(0, FUSEDNLL_LAZY(exp(x)));
      if (formula.wants_loss()) {
        plain = fma(-y, x, rate);
      }
    }
    V loss{}, y_gradient{};
    if (formula.wants_loss() || formula.wants_gradient(kTarget)) {
      if (formula.constant == Constant::kStirling) {
        // Stirling's series at n = y + 1 and q = mean / n turns the Poisson loss into
        //   n (q - 1) - y log q + log(2 pi n) / 2 + remainder(n),
        // whose first two terms, the misfit, can be had without cancellation from either q or log q.
        // At n = max(y, 1), and with no remainder, it is torch's approximation wherever y > 1.
        V n = at_least(y, 1);
        V log_n = quick_log(n);
        // Saves a division and a logarithm. log(mean) must be the input, so that rounding moves that.
        V log_q = x - log_n;
        if (formula.wants_gradient(kTarget)) {
          V inverse_n = reciprocal(n);
          y_gradient = select(y > 1, 0.5 * inverse_n, 0) - log_q;
        }
        if (formula.wants_loss()) {
          V near = fma(n * log_q, log_q * polynomial<polynomials::Exp>(log_q), 0);
          V misfit = select(abs(log_q) < kLog2 / 2, near, fma(-y, log_q, rate - n));
          V leading = misfit + fma(0.5, log_n, kLog2Pi / 2);
          loss = select(y > 1, leading, plain);
        }
      } else {
        if (formula.wants_loss()) {
          loss = plain;
        }
        if (formula.wants_gradient(kTarget)) {
          y_gradient = -x;
        }
      }
    }
    V input_gradient{};
    if (formula.wants_gradient(kInput)) {
      input_gradient = rate - y;
    }
    return {loss, {input_gradient, y_gradient}};
  }
};

}  // namespace fusednll::families
