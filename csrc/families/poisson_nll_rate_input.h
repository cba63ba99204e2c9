// Written by tools/write_headers.py from fusednll/families/dropins.py. Edit that, not this.
//
// torch's poisson_nll_loss and gaussian_nll_loss.
#pragma once

#include "core/family.h"
#include "math/ranges.h"

namespace fusednll::families {

// x - y log(x + eps)
struct poisson_nll_rate_input : Family</*parameters=*/1> {
  enum { kInput, kTarget };
  enum { kEps };
  static constexpr const char* kName = "poisson_nll_rate_input";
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
    V eps = V(formula.options[kEps]);
    V x = input.value;
    V rate = x + eps;
    V loss{}, y_gradient{};
    if (formula.wants_loss() || formula.wants_gradient(kTarget)) {
      if (formula.constant == Constant::kStirling) {
        // Stirling's series at n = y + 1 and q = mean / n turns the Poisson loss into
        //   n (q - 1) - y log q + log(2 pi n) / 2 + remainder(n),
        // whose first two terms, the misfit, can be had without cancellation from either q or log q.
        // At n = max(y, 1), and with no remainder, it is torch's approximation wherever y > 1.
        V n = at_least(y, 1);
        // Rounding q only moves the mean by an ulp.
        V q = rate / n;
        V log_q = log(q);
        if (FUSEDNLL_RARELY(detours.take(out_of_range(q)))) {
          V log_rate = log(rate);
          V log_n = quick_log(n);
          log_q = select(out_of_range(q), log_rate - log_n, log_q);
        }
        if (formula.wants_loss()) {
          V log_n = quick_log(n);
          V excess = q - 1;
          V shortfall = excess - log_q;
          V misfit = y * shortfall;
          V leading = misfit + fma(0.5, log_n, kLog2Pi / 2);
          loss = select(y > 1, leading - eps, fma(-y, log_q, x));
        }
        if (formula.wants_gradient(kTarget)) {
          V inverse_n = reciprocal(n);
          y_gradient = select(y > 1, 0.5 * inverse_n, 0) - log_q;
        }
      } else {
        V log_rate = input.once(0, FUSEDNLL_LAZY(log(rate)));
        if (formula.wants_loss()) {
          loss = fma(-y, log_rate, x);
        }
        if (formula.wants_gradient(kTarget)) {
          y_gradient = -log_rate;
        }
      }
    }
    V input_gradient{};
    if (formula.wants_gradient(kInput)) {
      input_gradient = 1 - y / rate;
    }
    return {loss, {input_gradient, y_gradient}};
  }
};

}  // namespace fusednll::families
