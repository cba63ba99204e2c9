// Written by tools/write_headers.py from fusednll/families/rows.py. Edit that, not this.
//
// The parts of Categorical and PoissonMultinomial that have domains, masks and weights.
#pragma once

#include "core/family.h"
#include "math/profiles.h"
#include "math/ranges.h"
#include "math/stirling.h"

namespace fusednll::families {

// One bin's part of the multinomial loss: the Poisson loss at a mean of rate exposure.
//
// Those means add up to the row's count, so a good fit has no large terms that cancel. The gradients are
// those of the whole row's loss, with what `profile_total` adds to the target's.
struct profile : Family</*parameters=*/9> {
  enum {
    kRate,
    kLeastRate,
    kInverseTotal,
    kExposure,
    kPull,
    kShift,
    kShiftedTotal,
    kCount,
    kTotalWeight,
    kTarget
  };
  static constexpr const char* kName = "profile";
  static constexpr bool kFiniteInputs = false;
  static constexpr bool kIsPart = true;
  static constexpr uint32_t kFromSteps = 0b0011111110;
  static constexpr uint32_t kFlat = 0b0111111110;

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kRate: return {0, kUnbounded, 1};
      case kLeastRate: return {-kUnbounded, kUnbounded, 0};
      case kInverseTotal: return {-kUnbounded, kUnbounded, 1};
      case kExposure: return {-kUnbounded, kUnbounded, 1};
      case kPull: return {-kUnbounded, kUnbounded, 1};
      case kShift: return {-kUnbounded, kUnbounded, 1};
      case kShiftedTotal: return {-kUnbounded, kUnbounded, 1};
      case kCount: return {-kUnbounded, kUnbounded, 1};
      case kTotalWeight: return {-kUnbounded, kUnbounded, 1};
      default: return {0, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& rate = parameters[kRate];
    const Parameter<V>& least_rate = parameters[kLeastRate];
    const Parameter<V>& inverse_total = parameters[kInverseTotal];
    const Parameter<V>& exposure = parameters[kExposure];
    const Parameter<V>& pull = parameters[kPull];
    const Parameter<V>& shift = parameters[kShift];
    const Parameter<V>& shifted_total = parameters[kShiftedTotal];
    const Parameter<V>& count = parameters[kCount];
    const Parameter<V>& total_weight = parameters[kTotalWeight];
    V loss{}, rate_gradient{}, y_gradient{};
    if (formula.wants_loss() || formula.wants_gradient(kRate) || formula.wants_gradient(kTarget)) {
      OrdinaryRate<V> bin_rate = ordinary_rate(rate.raw, rate.value, rate.slope, rate.link);
      auto is_extreme = !(bin_rate.value >= least_rate.raw);
      V share{};
      if (formula.wants_loss() || formula.wants_gradient(kTarget)) {
        share = bin_rate.value * inverse_total.raw;
        if (formula.wants_loss()) {
          V usual_loss{};
          if (formula.constant == Constant::kExact) {
            V mean = bin_rate.value * exposure.raw;
            usual_loss = ordinary_poisson_loss(mean, y);
          } else {
            usual_loss = -y * quick_log(share, rate.is_linked);
          }
          // The other links make an infinite raw value an extreme rate, where the careful loss notices it.
          loss = rate.link.has_floor || rate.link.is_sigmoid ? fma(rate.raw, 0, usual_loss) : usual_loss;
        }
      }
      if (formula.wants_gradient(kRate)) {
        V usual_gradient = rate.is_exp_of_raw ? fma(rate.value, pull.raw, -y)
                                              : bin_rate.slope * fma(-y, bin_rate.inverse, pull.raw);
        rate_gradient = usual_gradient;
      }
      V log_of_share{};
      if (formula.wants_gradient(kTarget)) {
        log_of_share = log(share);
      }
      if (FUSEDNLL_RARELY(detours.take(is_extreme))) {
        // rate / exp(shift). A link's value may have left the range, and then its logarithm stands in.
        V scaled = times_exp(rate.value, -shift.raw);
        V select_of_by_logs{};
        if (rate.is_linked) {
          V by_logs = exp(rate.log() - shift.raw);
          select_of_by_logs = select(out_of_range(rate.value), by_logs, scaled);
        } else {
          select_of_by_logs = scaled;
        }
        V careful_share = select_of_by_logs / shifted_total.raw;
        auto is_in_range = careful_share >= V::kTiny * at_least(reciprocal(shifted_total.raw), 1);
        // A rate of 0 has no share, even if all the others are 0 too.
        V by_logs =
            select(rate.log() == -INFINITY, -INFINITY, rate.log() - shift.raw - log(shifted_total.raw));
        V log_share = select(is_in_range, log(careful_share), by_logs);
        V log_mean = log_share + log(count.raw);
        V mean_by_logs = select(by_logs > -80, count.raw * exp(by_logs), exp(log_mean));
        V careful_mean = select(is_in_range, count.raw * careful_share, mean_by_logs);
        V exact{};
        if (formula.constant == Constant::kExact) {
          // Stirling's series at n = y + 1 and q = mean / n turns the Poisson loss into
          //   n (q - 1) - y log q + log(2 pi n) / 2 + remainder(n),
          // whose first two terms, the misfit, can be had without cancellation from either q or log q.
          // At n = max(y, 1), and with no remainder, it is torch's approximation wherever y > 1.
          V n = y + 1;
          V log_n = quick_log(n);
          V inverse_n = reciprocal(n);
          // Rounding q only moves the mean by an ulp.
          V q = careful_mean / n;
          V log_q = log(q);
          if (FUSEDNLL_RARELY(detours.take(out_of_range(q)))) {
            log_q = select(out_of_range(q), log_mean - log_n, log_q);
          }
          V excess = q - 1;
          V shortfall = excess - log_q;
          V leading = fma(y, shortfall, excess) + fma(0.5, log_n, kLog2Pi / 2);
          exact = select(y == 0, careful_mean, leading + stirling_remainder(inverse_n));
        } else {
          exact = -xmul(y, log_share);
        }
        V careful_loss = fma(rate.raw, 0, exact);
        V careful_gradient = rate.is_linked ? fma(fma(1 - total_weight.value, careful_mean, -y),
                                                  rate.log_slope(), xmul(total_weight.value, rate.slope))
                                            : pull.raw - select(y == 0, 0, y / rate.value);
        loss = select(is_extreme, careful_loss, loss);
        rate_gradient = select(is_extreme, careful_gradient, rate_gradient);
        log_of_share = select(is_extreme, log_share, log_of_share);
      }
      if (formula.wants_gradient(kTarget)) {
        y_gradient =
            formula.constant == Constant::kExact ? log_factorial_slope(y) - log_of_share : -log_of_share;
      }
    }
    return {loss, {rate_gradient, 0, 0, 0, 0, 0, 0, 0, 0, y_gradient}};
  }
};

}  // namespace fusednll::families
