// Written by tools/write_headers.py from fusednll/programs/stages/wrappers.py. Edit that, not this.
//
// What the wrappers ask of their bases. fusednll/families/wrappers.py has what they make of the answers.
#pragma once

#include "core/stage.h"
#include "math/ranges.h"
#include "math/wide.h"

namespace fusednll::stages {

// (y - loc) / scale. It is NaN where a raw value is not finite, though the quotient might be.
struct standardised : Stage</*inputs=*/3, /*outputs=*/1> {
  static constexpr const char* kName = "standardised";
  static constexpr bool kTakesMemo = true;

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours,
                                                  Memo<typename V::Scalar> memo = {}) {
    auto loc = link_parameter<Stage>(formula, 0, inputs[0], memo);
    auto scale = link_parameter<Stage>(formula, 1, inputs[1], {});
    V y = inputs[2];
    V usual = (y - loc.value) / scale.value;
    auto extreme = out_of_range(abs(scale.value)) | overflows(abs(usual));
    V z = usual;
    if (FUSEDNLL_RARELY(detours.take(extreme))) {
      z = select(extreme, narrow((wide(y) - loc.wide().value) / scale.wide().value), z);
    }
    return {fma(loc.raw, 0, fma(scale.raw, 0, z))};
  }
};

// A negative scale swaps the tails.
struct turned_side : Stage</*inputs=*/2, /*outputs=*/1> {
  static constexpr const char* kName = "turned_side";
  static constexpr bool kTakesMemo = true;

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours,
                                                  Memo<typename V::Scalar> memo = {}) {
    auto scale = link_parameter<Stage>(formula, 0, inputs[0], memo);
    V side = inputs[1];
    return {select(scale.value < 0, -side, side)};
  }
};

// The mask of a base that never gives 0.
struct past_hurdle : Stage</*inputs=*/2, /*outputs=*/1> {
  static constexpr const char* kName = "past_hurdle";

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours) {
    V kept = inputs[0];
    V y = inputs[1];
    return {select(y == 0, 0, kept)};
  }
};

// The mask of a censored base, which gives 0 where that is a bound.
struct past_hurdle_or_bound : Stage</*inputs=*/4, /*outputs=*/1> {
  static constexpr const char* kName = "past_hurdle_or_bound";
  static constexpr bool kTakesMemo = true;

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours,
                                                  Memo<typename V::Scalar> memo = {}) {
    auto lower = link_parameter<Stage>(formula, 0, inputs[0], memo);
    auto upper = link_parameter<Stage>(formula, 1, inputs[1], {});
    V kept = inputs[2];
    V y = inputs[3];
    return {select(((y != 0) | (lower.value == 0)) | (upper.value == 0), kept, 0)};
  }
};

struct impossible_unless : Stage</*inputs=*/2, /*outputs=*/1> {
  static constexpr const char* kName = "impossible_unless";

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours) {
    V asked = inputs[0];
    V base_loss = inputs[1];
    return {select(asked == 0, INFINITY, base_loss)};
  }
};

// Masks for the density and for the tails, which tail, and the point at which to take either.
//
// With one point for both, a compiler finds the terms that they have in common.
struct censoring : Stage</*inputs=*/4, /*outputs=*/5> {
  enum Output { kSeen, kHidden, kSide, kPoint, kWidth };
  static constexpr const char* kName = "censoring";
  static constexpr bool kTakesMemo = true;

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours,
                                                  Memo<typename V::Scalar> memo = {}) {
    auto lower = link_parameter<Stage>(formula, 0, inputs[0], memo);
    auto upper = link_parameter<Stage>(formula, 1, inputs[1], {});
    V kept = inputs[2];
    V y = inputs[3];
    auto is_low = y <= lower.value;
    auto is_hidden = is_low | (y >= upper.value);
    V seen{};
    if (formula.wants(Output::kSeen)) {
      seen = select(is_hidden, 0, kept);
    }
    V hidden{};
    if (formula.wants(Output::kHidden)) {
      hidden = select(is_hidden, kept, 0);
    }
    V point{};
    if (formula.wants(Output::kPoint)) {
      point = select(kept == 0, 1, select(is_low, lower.value, at_most(y, upper.value)));
    }
    V side{};
    if (formula.wants(Output::kSide)) {
      side = select(is_low, V(-1), V(1));
    }
    V width{};
    if (formula.wants(Output::kWidth)) {
      width = upper.value - lower.value;
    }
    return {seen, hidden, side, point, width};
  }
};

struct bound_gradients : Stage</*inputs=*/5, /*outputs=*/2> {
  enum Output { kLowerGradient, kUpperGradient };
  static constexpr const char* kName = "bound_gradients";
  static constexpr bool kTakesMemo = true;

  template <class V, class Detours>
  static FUSEDNLL_INLINE Yield<V, kOutputs> apply(const V* inputs, const Formula& formula, Detours& detours,
                                                  Memo<typename V::Scalar> memo = {}) {
    auto lower = link_parameter<Stage>(formula, 0, inputs[0], memo);
    auto upper = link_parameter<Stage>(formula, 1, inputs[1], {});
    V side = inputs[2];
    V share = inputs[3];
    V tail_slope = inputs[4];
    V pull = xmul(share, tail_slope);
    V lower_gradient{};
    if (formula.wants(Output::kLowerGradient)) {
      lower_gradient = xmul(select(side < 0, pull, 0), lower.slope);
    }
    V upper_gradient{};
    if (formula.wants(Output::kUpperGradient)) {
      upper_gradient = xmul(select(side < 0, 0, pull), upper.slope);
    }
    return {lower_gradient, upper_gradient};
  }
};

}  // namespace fusednll::stages
