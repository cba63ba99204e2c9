// Written by tools/write_headers.py from fusednll/families/poisson.py. Edit that, not this.
//
// The Poisson distribution, and the form of its loss that Gamma and the drop-ins share.
#pragma once

#include "core/family.h"
#include "math/ranges.h"
#include "math/stirling.h"
#include "math/wide.h"

namespace fusednll::families {

// mean - y log(mean) + lgamma(y + 1), with mean = rate exposure.
struct poisson : Family</*parameters=*/2> {
  enum { kRate, kExposure, kTarget };
  static constexpr const char* kName = "poisson";
  static constexpr bool kLastIsOptional = true;
  static constexpr bool kIsCheapAtZero = true;

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kRate: return {0, kUnbounded, 1};
      case kExposure: return {0, kUnbounded, 1};
      default: return {0, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& rate = parameters[kRate];
    const Parameter<V>& exposure = parameters[kExposure];
    V log_slope_rate{};
    if (formula.wants_gradient(kRate)) {
      log_slope_rate = rate.log_slope();
    }
    V mean{}, rate_gradient{}, exposure_gradient{};
    if (formula.has(kExposure)) {
      V product = rate.value * exposure.value;
      // The product may be in range though a factor is not.
      auto extreme = (at_most(rate.value, exposure.value) < V::kTiny) | overflows(product);
      mean = product;
      if (formula.wants_gradient(kRate)) {
        // The gradient of mean - y log(mean) in one factor of the mean.
        rate_gradient = fma(rate.slope, exposure.value, -y * log_slope_rate);
      }
      if (formula.wants_gradient(kExposure)) {
        exposure_gradient = fma(exposure.slope, rate.value, -y * exposure.log_slope());
      }
      if (FUSEDNLL_RARELY(detours.take(extreme))) {
        Wide<V> count = wide(y);
        WideParameter<V> wide_rate = rate.wide();
        WideParameter<V> wide_exposure = exposure.wide();
        mean = select(extreme, narrow(wide_rate.value * wide_exposure.value), mean);
        rate_gradient =
            select(extreme, narrow(wide_rate.slope * wide_exposure.value - count * wide_rate.log_slope),
                   rate_gradient);
        exposure_gradient =
            select(extreme, narrow(wide_exposure.slope * wide_rate.value - count * wide_exposure.log_slope),
                   exposure_gradient);
      }
    } else {
      mean = rate.value;
      if (formula.wants_gradient(kRate)) {
        if (rate.is_linked) {
          rate_gradient = fma(-y, log_slope_rate, rate.slope);
        } else {
          // A rate that is given as it is may be 0, or so small that its reciprocal overflows.
          rate_gradient = 1 - select(y == 0, 0, y / rate.value);
        }
      }
      if (formula.wants_gradient(kExposure)) {
        exposure_gradient = 0;
      }
    }
    V loss{}, y_gradient{};
    if (formula.wants_loss() || formula.wants_gradient(kTarget)) {
      if (formula.constant == Constant::kDrop) {
        V log_mean{};
        if (formula.has(kExposure)) {
          log_mean = log(mean);
          if (FUSEDNLL_RARELY(detours.take(out_of_range(mean)))) {
            // Right where the mean under- or overflowed, but it cancels when the factors do.
            V sum_of_logs = rate.log() + exposure.log();
            log_mean = select(out_of_range(mean), sum_of_logs, log_mean);
          }
        } else {
          log_mean = rate.log();
        }
        if (formula.wants_loss()) {
          // Only a factor that is given as 0 has an infinite logarithm, which a count of 0 must cancel.
          loss =
              rate.is_linked && !formula.has(kExposure) ? fma(-y, log_mean, mean) : mean - xmul(y, log_mean);
        }
        if (formula.wants_gradient(kTarget)) {
          y_gradient = -log_mean;
        }
      } else {
        // Stirling's series at n = y + 1 and q = mean / n turns the Poisson loss into
        //   n (q - 1) - y log q + log(2 pi n) / 2 + remainder(n),
        // whose first two terms, the misfit, can be had without cancellation from either q or log q.
        // At n = max(y, 1), and with no remainder, it is torch's approximation wherever y > 1.
        V n = formula.constant == Constant::kExact ? y + 1 : at_least(y, 1);
        V log_n = quick_log(n);
        V inverse_n = reciprocal(n);
        V log_q{}, misfit{};
        if (rate.is_exp_of_raw && !formula.has(kExposure)) {
          // Saves a division and a logarithm. log(mean) must be the input, so that rounding moves that.
          log_q = rate.raw - log_n;
          if (formula.wants_loss()) {
            V near = fma(n * log_q, log_q * polynomial<polynomials::Exp>(log_q),
                         formula.constant == Constant::kExact ? log_q : 0);
            misfit = select(abs(log_q) < kLog2 / 2, near, fma(-y, log_q, mean - n));
          }
        } else {
          // Rounding q only moves the mean by an ulp.
          V q = mean / n;
          log_q = log(q);
          if (FUSEDNLL_RARELY(detours.take(out_of_range(q)))) {
            V sum_of_logs = rate.log() + exposure.log();
            log_q = select(out_of_range(q), sum_of_logs - log_n, log_q);
          }
          if (formula.wants_loss()) {
            V excess = q - 1;
            V shortfall = excess - log_q;
            misfit = formula.constant == Constant::kExact ? fma(y, shortfall, excess) : y * shortfall;
          }
        }
        if (formula.wants_loss()) {
          V leading = misfit + fma(0.5, log_n, kLog2Pi / 2);
          V from_series =
              formula.constant == Constant::kExact ? leading + stirling_remainder(inverse_n) : leading;
          loss = formula.constant == Constant::kExact ? select(y == 0, mean, from_series)
                                                      : select(y > 1, from_series, mean - xmul(y, log_q));
        }
        if (formula.wants_gradient(kTarget)) {
          y_gradient = (formula.constant == Constant::kExact ? digamma_remainder(inverse_n)
                                                             : select(y > 1, 0.5 * inverse_n, 0)) -
                       log_q;
        }
      }
    }
    return {loss, {rate_gradient, exposure_gradient, y_gradient}};
  }
};

}  // namespace fusednll::families
