// Written by tools/write_headers.py from fusednll/programs/stages/rows.py. Edit that, not this.
//
// Normalising along a row. A `peak` is the row's maximum, and a `total` the sum of its exp(x - peak).
#pragma once

#include "core/stage.h"
#include "math/profiles.h"
#include "math/ranges.h"

namespace fusednll::stages {

struct exponentiated : Stage</*inputs=*/2, /*outputs=*/1> {
  static constexpr const char* kName = "exponentiated";

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours) {
    V x = inputs[0];
    V peak = inputs[1];
    return {quick_exp(x - peak)};
  }
};

// Gives a row of -inf a total of 0, and not NaN.
struct finite_peak : Stage</*inputs=*/1, /*outputs=*/1> {
  static constexpr const char* kName = "finite_peak";

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours) {
    V peak = inputs[0];
    return {at_least(peak, -V::kHuge)};
  }
};

struct log_of_total : Stage</*inputs=*/1, /*outputs=*/1> {
  static constexpr const char* kName = "log_of_total";

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours) {
    V total = inputs[0];
    return {log(total)};
  }
};

// 0 for a row that has nothing to share out, whatever it holds.
struct per_total : Stage</*inputs=*/2, /*outputs=*/1> {
  static constexpr const char* kName = "per_total";

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours) {
    V amount = inputs[0];
    V total = inputs[1];
    return {select(amount == 0, 0, amount / total)};
  }
};

// Lets a sum along the row count a row's own value once.
struct once : Stage</*inputs=*/2, /*outputs=*/1> {
  static constexpr const char* kName = "once";
  static constexpr int kOnlyAt = kAtStart;

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours) {
    V position = inputs[0];
    V of_row = inputs[1];
    return {select(position == 0, of_row, 0)};
  }
};

struct added_once : Stage</*inputs=*/3, /*outputs=*/1> {
  static constexpr const char* kName = "added_once";
  static constexpr int kOnlyAt = kAtStart;
  static constexpr int kAddedTo = 2;

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours) {
    V position = inputs[0];
    V of_row = inputs[1];
    V own = inputs[2];
    return {select(position == 0, of_row + own, own)};
  }
};

struct log_softmax : Stage</*inputs=*/3, /*outputs=*/1> {
  static constexpr const char* kName = "log_softmax";

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours) {
    V x = inputs[0];
    V peak = inputs[1];
    V log_total = inputs[2];
    return {x - peak - log_total};
  }
};

// With g the gradient in log p, that in x is g - p sum(g). `pull` is sum(g) / total.
struct softmax_gradient : Stage</*inputs=*/3, /*outputs=*/1> {
  static constexpr const char* kName = "softmax_gradient";

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours) {
    V log_gradient = inputs[0];
    V power = inputs[1];
    V pull = inputs[2];
    return {log_gradient - xmul(pull, power)};
  }
};

struct log_joint : Stage</*inputs=*/2, /*outputs=*/1> {
  static constexpr const char* kName = "log_joint";

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours) {
    V logit = inputs[0];
    V component_loss = inputs[1];
    return {logit - component_loss};
  }
};

// logsumexp(logits) - logsumexp(logits - component losses)
struct mixture_loss : Stage</*inputs=*/4, /*outputs=*/1> {
  static constexpr const char* kName = "mixture_loss";

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours) {
    V prior_peak = inputs[0];
    V prior_total = inputs[1];
    V joint_peak = inputs[2];
    V joint_total = inputs[3];
    return {prior_peak - joint_peak + log(prior_total / joint_total)};
  }
};

// Each pull is the gradient in the row's loss, over that total.
struct responsibilities : Stage</*inputs=*/4, /*outputs=*/2> {
  enum Output { kShare, kLogitGradient };
  static constexpr const char* kName = "responsibilities";

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours) {
    V prior_power = inputs[0];
    V prior_pull = inputs[1];
    V joint_power = inputs[2];
    V joint_pull = inputs[3];
    V share = xmul(joint_pull, joint_power);
    V logit_gradient{};
    if (formula.wants(Output::kLogitGradient)) {
      logit_gradient = xmul(prior_pull, prior_power) - share;
    }
    return {share, logit_gradient};
  }
};

// Negative if y is beyond the last class.
struct room_for_class : Stage</*inputs=*/2, /*outputs=*/1> {
  static constexpr const char* kName = "room_for_class";

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours) {
    V length = inputs[0];
    V y = inputs[1];
    return {select(y < length, 0, length - 1 - y)};
  }
};

// Where the row's loss goes: nowhere if it is dropped, and anywhere if it is NaN.
struct chosen_index : Stage</*inputs=*/2, /*outputs=*/1> {
  static constexpr const char* kName = "chosen_index";

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours) {
    V y = inputs[0];
    V loss_factor = inputs[1];
    return {select(loss_factor == 0, -1, select(loss_factor == loss_factor, y, 0))};
  }
};

struct class_loss : Stage</*inputs=*/6, /*outputs=*/1> {
  static constexpr const char* kName = "class_loss";
  static constexpr int kOnlyAt = 2;

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours) {
    V logit = inputs[0];
    V position = inputs[1];
    V index = inputs[2];
    V peak = inputs[3];
    V log_total = inputs[4];
    V factor = inputs[5];
    return {select(position == index, factor * (log_total - (logit - peak)), 0)};
  }
};

// factor (softmax - one-hot), where `pull` is factor / total.
struct class_gradient : Stage</*inputs=*/5, /*outputs=*/1> {
  static constexpr const char* kName = "class_gradient";

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours) {
    V power = inputs[0];
    V position = inputs[1];
    V index = inputs[2];
    V pull = inputs[3];
    V factor = inputs[4];
    return {xmul(pull, power) - select(position == index, factor, 0)};
  }
};

// 0, or the largest rate's logarithm where the total of the rates as they are may be out of range.
struct rate_shift : Stage</*inputs=*/1, /*outputs=*/1> {
  static constexpr const char* kName = "rate_shift";
  static constexpr bool kIsUsuallyZero = true;
  static constexpr bool kTakesMemo = true;

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours,
                                                  Memo<typename V::Scalar> memo = {}) {
    auto peak = link_parameter<Stage>(formula, 0, inputs[0], memo);
    V largest = ordinary_rate(peak.raw, peak.value, peak.slope, peak.link).value;
    auto is_extreme = !((largest > 1e-20) & (largest < V::kHuge * 1e-10));
    V number = 0;
    if (FUSEDNLL_RARELY(detours.take(is_extreme))) {
      number = select(is_extreme, select(peak.log() == -INFINITY, 0, peak.log()), number);
    }
    return {number};
  }
};

// rate / exp(shift)
struct shifted_rate : Stage</*inputs=*/2, /*outputs=*/1> {
  static constexpr const char* kName = "shifted_rate";
  static constexpr bool kTakesMemo = true;

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours,
                                                  Memo<typename V::Scalar> memo = {}) {
    auto rate = link_parameter<Stage>(formula, 0, inputs[0], memo);
    V shift = inputs[1];
    V field_2 = ordinary_rate(rate.raw, rate.value, rate.slope, rate.link).value;
    if (FUSEDNLL_RARELY(detours.take(shift != 0))) {
      // rate / exp(shift). A link's value may have left the range, and then its logarithm stands in.
      V scaled = times_exp(rate.value, -shift);
      V select_of_by_logs{};
      if (rate.is_linked) {
        V by_logs = exp(rate.log() - shift);
        select_of_by_logs = select(out_of_range(rate.value), by_logs, scaled);
      } else {
        select_of_by_logs = scaled;
      }
      field_2 = select(shift != 0, select_of_by_logs, field_2);
    }
    return {field_2};
  }
};

// The rates' total, and the exposure that makes them add up to the count.
//
// A rate's gradient is `pull` - y / rate. From `least_rate` on, none of that bin's products and ratios
// leaves the range. It is NaN for a row with no such bins, as `inverse_total` is for a shifted one.
struct profile_totals : Stage</*inputs=*/4, /*outputs=*/6> {
  enum Output { kTotal, kLogTotal, kLeastRate, kInverseTotal, kExposure, kPull };
  static constexpr const char* kName = "profile_totals";
  static constexpr bool kTakesMemo = true;

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours,
                                                  Memo<typename V::Scalar> memo = {}) {
    auto total_weight = link_parameter<Stage>(formula, 0, inputs[0], memo);
    V shift = inputs[1];
    V shifted_total = inputs[2];
    V count = inputs[3];
    auto is_shifted = shift != 0;
    V total = shifted_total;
    V ratio{};
    if (formula.wants(Output::kLeastRate) || formula.wants(Output::kExposure) ||
        formula.wants(Output::kPull)) {
      ratio = count / shifted_total;
    }
    V log_total{};
    if (formula.wants(Output::kLogTotal)) {
      log_total = shift + log(shifted_total);
    }
    V inverse_total{};
    if (formula.wants(Output::kInverseTotal)) {
      inverse_total = reciprocal(shifted_total);
    }
    if (FUSEDNLL_RARELY(detours.take(is_shifted))) {
      total = select(is_shifted, times_exp(shifted_total, shift), total);
      inverse_total = select(is_shifted, NAN, inverse_total);
      ratio = select(is_shifted, times_exp(count / shifted_total, -shift), ratio);
    }
    V exposure{}, least_rate{}, pull{};
    if (formula.wants(Output::kLeastRate) || formula.wants(Output::kExposure) ||
        formula.wants(Output::kPull)) {
      exposure = select(count == 0, 0, ratio);
      if (formula.wants(Output::kLeastRate)) {
        auto is_ordinary = (shift == 0) & ((count == 0) | ((count > 1e-10) & !out_of_range(exposure)));
        least_rate = select(is_ordinary & (count < V::kHuge * 1e-10), 1e-25 * (total + count + 1), NAN);
      }
      if (formula.wants(Output::kPull)) {
        pull = xmul(1 - total_weight.value, exposure) + total_weight.value;
      }
    }
    return {total, log_total, least_rate, inverse_total, exposure, pull};
  }
};

}  // namespace fusednll::stages
