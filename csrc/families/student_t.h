// Written by tools/write_headers.py from fusednll/families/student_t.py. Edit that, not this.
//
// Student's t distribution.
#pragma once

#include "core/family.h"
#include "math/logarithms.h"
#include "math/ranges.h"
#include "math/stirling.h"
#include "math/wide.h"

namespace fusednll::families {

// With n = df and w = ((y - loc) / scale)^2 / n:
//   log(scale) + log(n pi) / 2 + lgamma(n / 2) - lgamma((n + 1) / 2) + (n + 1) / 2 log(1 + w).
//
// The terms in n alone are log(2 pi) / 2 + C(n), where C vanishes at large n. The recurrence of the gamma
// function gives C(n) = half_step_remainder at n / 2 + 1, plus log(1 + 1 / (n (n + 2))) / 2.
struct student_t : Family</*parameters=*/3> {
  enum { kDf, kLoc, kScale, kTarget };
  static constexpr const char* kName = "student_t";

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kDf: return {0, kUnbounded, 1};
      case kLoc: return {-kUnbounded, kUnbounded, 1};
      case kScale: return {0, kUnbounded, 1};
      default: return {-kUnbounded, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& df = parameters[kDf];
    const Parameter<V>& loc = parameters[kLoc];
    const Parameter<V>& scale = parameters[kScale];
    V n = df.value;
    V inverse_df = df.inverse();
    V inverse_scale = scale.inverse();
    V z = (y - loc.value) * inverse_scale;
    V w = z * (z * inverse_df);
    V linear_pull = z * (1 + inverse_df) * inverse_scale;
    auto extreme = overflows(fma(4, w, abs(linear_pull)) + (n + scale.value));
    V rest{};
    if (formula.wants_gradient(kDf) || formula.wants_gradient(kLoc) || formula.wants_gradient(kScale) ||
        formula.wants_gradient(kTarget)) {
      rest = reciprocal(1 + w);
    }
    Log1p<V> tail{};
    V u{};
    if (formula.wants_loss() || formula.wants_gradient(kDf)) {
      u = df.once(0, FUSEDNLL_LAZY(2 / (n + 2)));
      tail = log1p(w, 1 + w);
    }
    V share{};
    if (formula.wants_gradient(kDf) || formula.wants_gradient(kScale)) {
      // w / (1 + w)
      share = w * rest;
    }
    V pull{};
    if (formula.wants_gradient(kLoc) || formula.wants_gradient(kTarget)) {
      pull = linear_pull * rest;
    }
    V normaliser{}, misfit{};
    if (formula.wants_loss()) {
      normaliser = df.once(1, [&]() FUSEDNLL_INLINE_LAMBDA {
        V step = fma(0.5 * u, inverse_df, 1);
        V recurrence = log(step);
        if (FUSEDNLL_RARELY(detours.take(out_of_range(step)))) {
          recurrence = select(out_of_range(step), -df.log() - kLog2, recurrence);
        }
        return fma(0.5, recurrence, formula.constant == Constant::kExact ? kLog2Pi / 2 : kLog2 / 2) +
               half_step_remainder(u);
      });
      misfit = fma(0.5, n, 0.5) * tail.value;
    }
    V remainder_slope{}, recurrence_log_slope{}, df_gradient{};
    if (formula.wants_gradient(kDf)) {
      remainder_slope = df.once(2, FUSEDNLL_LAZY(half_step_remainder_slope(u)));
      recurrence_log_slope = df.once(3, FUSEDNLL_LAZY(u / (n + 1)));
      V tail_less_share = select(is_near_zero(w), fma(w, share, -tail.shortfall), tail.value - share);
      df_gradient = 0.5 * fma(df.slope, tail_less_share + remainder_slope,
                              -df.log_slope() * (share + recurrence_log_slope));
    }
    V loc_gradient{};
    if (formula.wants_gradient(kLoc)) {
      loc_gradient = -pull * loc.slope;
    }
    V scale_gradient{};
    if (formula.wants_gradient(kScale)) {
      scale_gradient = fma(-share, n, rest) * scale.log_slope();
    }
    V target_gradient{};
    if (formula.wants_gradient(kTarget)) {
      target_gradient = pull;
    }
    if (FUSEDNLL_RARELY(detours.take(extreme))) {
      WideParameter<V> wide_df = df.wide();
      // The same in wide numbers. log(1 + w) = -log(1 - share), and so its shortfall is tail_less_share.
      Wide<V> careful_n = wide_df.value;
      WideParameter<V> wide_loc = loc.wide();
      Wide<V> error = wide(y) - wide_loc.value;
      WideParameter<V> wide_scale = scale.wide();
      Wide<V> spread = careful_n * wide_scale.value * wide_scale.value;
      Wide<V> square = error * error;
      Wide<V> careful_w = square / spread;
      Wide<V> careful_share = careful_w / (Wide<V>{1, 0} + careful_w);
      Wide<V> careful_rest = Wide<V>{1, 0} / (Wide<V>{1, 0} + careful_w);
      WideLog1p<V> log_rest =
          wide_log1p(Wide<V>{-careful_share.factor, careful_share.exponent}, careful_rest);
      Wide<V> careful_pull = error / (spread + square) * (careful_n + Wide<V>{1, 0});
      Wide<V> through_value = wide_df.slope * (log_rest.shortfall + wide(remainder_slope));
      Wide<V> through_log = wide_df.log_slope * (careful_share + wide(recurrence_log_slope));
      misfit =
          select(extreme, -narrow(Wide<V>{0.5, 0} * log_rest.value * (careful_n + Wide<V>{1, 0})), misfit);
      df_gradient = select(extreme, narrow(Wide<V>{0.5, 0} * (through_value - through_log)), df_gradient);
      loc_gradient = select(extreme, -narrow(careful_pull * wide_loc.slope), loc_gradient);
      scale_gradient = select(
          extreme, narrow((careful_rest - careful_share * careful_n) * wide_scale.log_slope), scale_gradient);
      target_gradient = select(extreme, narrow(careful_pull), target_gradient);
    }
    V loss{};
    if (formula.wants_loss()) {
      loss = misfit + scale.log() + normaliser;
    }
    return {loss, {df_gradient, loc_gradient, scale_gradient, target_gradient}};
  }
};

}  // namespace fusednll::families
