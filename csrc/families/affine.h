// Written by tools/write_headers.py from fusednll/families/wrappers.py. Edit that, not this.
//
// The wrappers' own terms, over the loss of any base. The gradient in that loss is the base's share.
#pragma once

#include "core/family.h"
#include "math/ranges.h"
#include "math/wide.h"

namespace fusednll::families {

// The base's loss at z = (y - loc) / scale, plus log |scale| unless it is a tail's, with a `side`.
struct affine : Family</*parameters=*/6> {
  enum { kBaseLoss, kBaseSlope, kZ, kLoc, kScale, kSide, kTarget };
  static constexpr const char* kName = "affine";
  static constexpr bool kLastIsOptional = true;
  static constexpr bool kFiniteInputs = false;
  static constexpr bool kIsPart = true;
  static constexpr uint32_t kFromSteps = 0b0100111;
  static constexpr uint32_t kFlat = 0b0100110;

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kBaseLoss: return {-kUnbounded, kUnbounded, 1};
      case kBaseSlope: return {-kUnbounded, kUnbounded, 1};
      case kZ: return {-kUnbounded, kUnbounded, 1};
      case kLoc: return {-kUnbounded, kUnbounded, 1};
      case kScale: return {-kUnbounded, kUnbounded, 1};
      case kSide: return {-kUnbounded, kUnbounded, 1};
      default: return {-kUnbounded, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& base_loss = parameters[kBaseLoss];
    const Parameter<V>& base_slope = parameters[kBaseSlope];
    const Parameter<V>& z = parameters[kZ];
    const Parameter<V>& loc = parameters[kLoc];
    const Parameter<V>& scale = parameters[kScale];
    auto either = out_of_range(abs(scale.value)) | out_of_range(abs(loc.slope));
    V pull{};
    if (formula.wants_gradient(kLoc) || formula.wants_gradient(kTarget)) {
      pull = base_slope.raw * scale.inverse();
    }
    V loss{};
    if (formula.wants_loss()) {
      if (formula.has(kSide)) {
        loss = base_loss.raw;
      } else {
        V log_scale{};
        if (scale.is_linked) {
          log_scale = scale.log();
        } else {
          log_scale = scale.once(0, FUSEDNLL_LAZY(log(abs(scale.value))));
        }
        loss = base_loss.raw + log_scale;
      }
    }
    V stretch{}, scale_gradient{};
    if (formula.wants_gradient(kScale)) {
      stretch = (formula.has(kSide) ? 0 : 1) - xmul(z.raw, base_slope.raw);
      scale_gradient = stretch * scale.log_slope();
    }
    V loc_gradient{};
    if (formula.wants_gradient(kLoc)) {
      loc_gradient = -pull * loc.slope;
    }
    V y_gradient{};
    if (formula.wants_gradient(kTarget)) {
      y_gradient = pull;
    }
    if (formula.wants_gradient(kLoc) || formula.wants_gradient(kScale) || formula.wants_gradient(kTarget)) {
      if (FUSEDNLL_RARELY(detours.take(either))) {
        WideParameter<V> wide_scale = scale.wide();
        Wide<V> wide_pull = wide(base_slope.raw) / wide_scale.value;
        loc_gradient = select(either, -narrow(wide_pull * loc.wide().slope), loc_gradient);
        scale_gradient = select(either, narrow(wide(stretch) * wide_scale.log_slope), scale_gradient);
        y_gradient = select(either, narrow(wide_pull), y_gradient);
      }
    }
    return {loss, {1, 0, 0, loc_gradient, scale_gradient, 0, y_gradient}};
  }
};

}  // namespace fusednll::families
