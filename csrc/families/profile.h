// Written by tools/write_headers.py from fusednll/families/rows.py. Edit that, not this.
//
// The parts of Categorical and PoissonMultinomial that have domains, masks and weights.
#pragma once

#include "core/family.h"
#include "math/ranges.h"
#include "math/stirling.h"

namespace fusednll::families {

// One bin's part of the multinomial loss: the Poisson loss at a mean of rate exposure.
//
// Those means add up to the row's count, so a good fit has no large terms that cancel. The gradients are
// those of the whole row's loss, with what `profile_total` adds to the target's.
struct profile : Family</*parameters=*/8> {
  enum { kRate, kTotal, kLogPeak, kLogRelativeTotal, kCount, kExposure, kPull, kTotalWeight, kTarget };
  static constexpr const char* kName = "profile";
  static constexpr bool kFiniteInputs = false;
  static constexpr bool kIsPart = true;

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kRate: return {0, kUnbounded, 1};
      case kTotal: return {-kUnbounded, kUnbounded, 1};
      case kLogPeak: return {-kUnbounded, kUnbounded, 1};
      case kLogRelativeTotal: return {-kUnbounded, kUnbounded, 1};
      case kCount: return {-kUnbounded, kUnbounded, 1};
      case kExposure: return {-kUnbounded, kUnbounded, 1};
      case kPull: return {-kUnbounded, kUnbounded, 1};
      case kTotalWeight: return {-kUnbounded, kUnbounded, 1};
      default: return {0, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& rate = parameters[kRate];
    const Parameter<V>& total = parameters[kTotal];
    const Parameter<V>& log_peak = parameters[kLogPeak];
    const Parameter<V>& log_relative_total = parameters[kLogRelativeTotal];
    const Parameter<V>& count = parameters[kCount];
    const Parameter<V>& exposure = parameters[kExposure];
    const Parameter<V>& pull = parameters[kPull];
    const Parameter<V>& total_weight = parameters[kTotalWeight];
    const V usual_mean = rate.value * exposure.raw;
    typename V::Mask linked_extreme{};
    if (rate.is_linked) {
      linked_extreme = overflows(usual_mean) | (rate.value < V::kTiny);
    } else {
      linked_extreme = overflows(usual_mean);
    }
    V rate_gradient{};
    if (formula.wants_gradient(kRate)) {
      V fma_of_slope_rate{};
      if (rate.is_linked) {
        // The usual exposure is NaN for a row with a huge rate.
        V log_slope{};
        if (rate.is_exp_of_raw) {
          log_slope = 1;
        } else {
          log_slope = rate.once(0, FUSEDNLL_LAZY(tame_divide(rate.slope, rate.value)));
        }
        fma_of_slope_rate = fma(rate.slope, pull.raw, -y * log_slope);
      } else {
        // An unlinked rate may be 0, or so small that its reciprocal overflows.
        fma_of_slope_rate = pull.raw - select(y == 0, 0, y / rate.value);
      }
      rate_gradient = fma_of_slope_rate;
      if (FUSEDNLL_RARELY(detours.take(linked_extreme))) {
        const V weighted_slope = xmul(total_weight.value, rate.slope);
        V fma_of_log_slope_rate{};
        if (rate.is_linked) {
          // A rate of 0 has no share, even if all the others are 0 too.
          const V careful_log_share =
              select(rate.log() == -INFINITY, -INFINITY, rate.log() - log_peak.raw - log_relative_total.raw);
          const V log_mean = careful_log_share + log(count.raw);
          const V careful_mean =
              select(careful_log_share > -80, count.raw * exp(careful_log_share), exp(log_mean));
          fma_of_log_slope_rate =
              fma(fma(1 - total_weight.value, careful_mean, -y), rate.log_slope(), weighted_slope);
        } else {
          fma_of_log_slope_rate =
              weighted_slope +
              xmul(1 - total_weight.value, exp(log(count.raw) - log_peak.raw - log_relative_total.raw)) -
              select(y == 0, 0, y / rate.value);
        }
        rate_gradient = select(linked_extreme, fma_of_log_slope_rate, rate_gradient);
      }
    }
    V y_gradient{};
    if (formula.wants_gradient(kTarget)) {
      const V select_2 = select(rate.value < V::kTiny, 0, rate.value / total.raw);
      V log_share = log(select_2);
      if (FUSEDNLL_RARELY(detours.take(out_of_range(select_2)))) {
        const V careful_log_share =
            select(rate.log() == -INFINITY, -INFINITY, rate.log() - log_peak.raw - log_relative_total.raw);
        log_share = select(out_of_range(select_2), careful_log_share, log_share);
      }
      y_gradient = formula.constant == Constant::kExact ? log_factorial_slope(y) - log_share : -log_share;
    }
    V loss{};
    if (formula.wants_loss()) {
      V loss_2{};
      if (formula.constant == Constant::kExact) {
        V mean = usual_mean;
        if (FUSEDNLL_RARELY(detours.take(linked_extreme))) {
          const V careful_log_share =
              select(rate.log() == -INFINITY, -INFINITY, rate.log() - log_peak.raw - log_relative_total.raw);
          const V log_mean = careful_log_share + log(count.raw);
          const V careful_mean =
              select(careful_log_share > -80, count.raw * exp(careful_log_share), exp(log_mean));
          mean = select(linked_extreme, careful_mean, mean);
        }
        // Stirling's series at n = y + 1 and q = mean / n turns the Poisson loss into
        //   n (q - 1) - y log q + log(2 pi n) / 2 + remainder(n),
        // whose first two terms, the misfit, can be had without cancellation from either q or log q.
        // At n = max(y, 1), and with no remainder, it is torch's approximation wherever y > 1.
        const V n = y + 1;
        const V log_n = quick_log(n);
        const V inverse_n = reciprocal(n);
        // Rounding q only moves the mean by an ulp.
        const V q = mean / n;
        V log_q = log(q);
        if (FUSEDNLL_RARELY(detours.take(out_of_range(q)))) {
          const V careful_log_share =
              select(rate.log() == -INFINITY, -INFINITY, rate.log() - log_peak.raw - log_relative_total.raw);
          const V log_mean = careful_log_share + log(count.raw);
          log_q = select(out_of_range(q), log_mean - log_n, log_q);
        }
        const V excess = q - 1;
        const V shortfall = excess - log_q;
        const V leading = fma(y, shortfall, excess) + fma(0.5, log_n, kLog2Pi / 2);
        loss_2 = select(y == 0, mean, leading + stirling_remainder(inverse_n));
      } else {
        // Near a share of 1, the division has already cost as much as the quick logarithm does.
        const V share = rate.value / total.raw;
        loss_2 = -y * quick_log(share, rate.is_linked);
        if (FUSEDNLL_RARELY(detours.take((rate.value < V::kTiny) | !(share >= V::kTiny)))) {
          const V careful_log_share =
              select(rate.log() == -INFINITY, -INFINITY, rate.log() - log_peak.raw - log_relative_total.raw);
          loss_2 =
              select((rate.value < V::kTiny) | !(share >= V::kTiny), -xmul(y, careful_log_share), loss_2);
        }
      }
      loss = fma(rate.raw, 0, loss_2);
    }
    return {loss, {rate_gradient, 0, 0, 0, 0, 0, 0, 0, y_gradient}};
  }
};

}  // namespace fusednll::families
