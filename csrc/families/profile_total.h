// Written by tools/write_headers.py from fusednll/families/rows.py. Edit that, not this.
//
// The parts of Categorical and PoissonMultinomial that have domains, masks and weights.
#pragma once

#include "core/family.h"
#include "math/ranges.h"
#include "math/stirling.h"

namespace fusednll::families {

// total_weight times the Poisson loss of the row's count y, less what `profile`'s losses have too much.
//
// That is the Poisson loss of y at a mean of y.
struct profile_total : Family</*parameters=*/3> {
  enum { kTotalWeight, kTotal, kLogTotal, kTarget };
  static constexpr const char* kName = "profile_total";
  static constexpr bool kFiniteInputs = false;
  static constexpr bool kIsPart = true;
  static constexpr uint32_t kFromSteps = 0b0110;
  static constexpr uint32_t kFlat = 0b0110;

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kTotalWeight: return {0, kUnbounded, 1};
      case kTotal: return {-kUnbounded, kUnbounded, 1};
      case kLogTotal: return {-kUnbounded, kUnbounded, 1};
      default: return {-kUnbounded, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& total_weight = parameters[kTotalWeight];
    const Parameter<V>& total = parameters[kTotal];
    const Parameter<V>& log_total = parameters[kLogTotal];
    V n{}, inverse_n{}, log_n{};
    if (formula.constant == Constant::kExact) {
      // Stirling's series at n = y + 1 and q = mean / n turns the Poisson loss into
      //   n (q - 1) - y log q + log(2 pi n) / 2 + remainder(n),
      // whose first two terms, the misfit, can be had without cancellation from either q or log q.
      // At n = max(y, 1), and with no remainder, it is torch's approximation wherever y > 1.
      n = y + 1;
      if (formula.wants_loss() || formula.wants_gradient(kTotalWeight) || formula.wants_gradient(kTarget)) {
        inverse_n = reciprocal(n);
        if (formula.wants_loss() || formula.wants_gradient(kTotalWeight)) {
          log_n = quick_log(n);
        }
      }
    }
    V y_gradient{}, loss{}, total_weight_gradient{};
    if (formula.wants_loss() || formula.wants_gradient(kTotalWeight) || formula.wants_gradient(kTarget)) {
      V poisson{}, slope{};
      if (formula.constant == Constant::kExact) {
        // Rounding q only moves the mean by an ulp.
        V q = total.raw / n;
        V log_q = log(q);
        if (FUSEDNLL_RARELY(detours.take(out_of_range(q)))) {
          log_n = quick_log(n);
          log_q = select(out_of_range(q), log_total.raw - log_n, log_q);
        }
        if (formula.wants_loss() || formula.wants_gradient(kTotalWeight)) {
          V excess = q - 1;
          V shortfall = excess - log_q;
          V misfit = fma(y, shortfall, excess);
          V leading = misfit + fma(0.5, log_n, kLog2Pi / 2);
          poisson = select(y == 0, total.raw, leading + stirling_remainder(inverse_n));
        }
        if (formula.wants_gradient(kTarget)) {
          slope = digamma_remainder(inverse_n) - log_q;
        }
      } else {
        if (formula.wants_loss() || formula.wants_gradient(kTotalWeight)) {
          poisson = total.raw - xmul(y, log_total.raw);
        }
        if (formula.wants_gradient(kTarget)) {
          slope = -log_total.raw;
        }
      }
      V xmul_of_value_total_weight{};
      if (formula.wants_loss()) {
        xmul_of_value_total_weight = xmul(total_weight.value, poisson);
      }
      V xmul_of_value_total_weight_2{};
      if (formula.wants_gradient(kTarget)) {
        xmul_of_value_total_weight_2 = xmul(total_weight.value, slope);
      }
      if (formula.wants_loss() || formula.wants_gradient(kTarget)) {
        V loss_2{};
        if (formula.constant == Constant::kExact) {
          if (formula.wants_loss()) {
            // An empty row is common, and must take no detour.
            V nonzero = select(y == 0, 1, y);
            V q = nonzero / n;
            V log_q = log(q);
            if (FUSEDNLL_RARELY(detours.take(out_of_range(q)))) {
              log_q = select(out_of_range(q), log(nonzero) - log_n, log_q);
            }
            V excess = q - 1;
            V shortfall = excess - log_q;
            V leading = fma(y, shortfall, excess) + fma(0.5, log_n, kLog2Pi / 2);
            V surplus = select(y == 0, 0, leading + stirling_remainder(inverse_n));
            loss_2 = xmul_of_value_total_weight - surplus;
          }
          if (formula.wants_gradient(kTarget)) {
            y_gradient = xmul_of_value_total_weight_2 - log_factorial_slope(y);
          }
        } else {
          if (formula.wants_loss()) {
            loss_2 = xmul_of_value_total_weight;
          }
          if (formula.wants_gradient(kTarget)) {
            y_gradient = xmul_of_value_total_weight_2;
          }
        }
        if (formula.wants_loss()) {
          loss = fma(total_weight.raw, 0, loss_2);
        }
      }
      if (formula.wants_gradient(kTotalWeight)) {
        total_weight_gradient = poisson * total_weight.slope;
      }
    }
    return {loss, {total_weight_gradient, 0, 0, y_gradient}};
  }
};

}  // namespace fusednll::families
