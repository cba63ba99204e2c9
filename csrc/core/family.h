// What a family is: the loss of one element and its partial derivatives. The headers in csrc/families hold
//
//   struct name : Family<parameter count> {
//     static constexpr const char* kName;
//     static constexpr Domain domain(int input);
//     template <class V, class Detours>
//     static Terms<V, kInputs> terms(const Parameter<V>*, V y, const Formula&, Detours&);
//   };
#pragma once

#include "core/detours.h"
#include "core/parameter.h"

namespace fusednll {

// Those that the Formula does not want hold no meaning.
template <class V, int kInputs>
struct Terms {
  V loss;
  V gradient[kInputs];  // In each parameter's raw value, then in the target.
};

constexpr double kUnbounded = Format<double>::kHuge;

// The values that an input may take, unless it has a link.
struct Domain {
  double low, high;
  double stand_in;  // Replaces a dropped element's value.

  FUSEDNLL_INLINE constexpr bool has_low() const { return low != -kUnbounded; }
  FUSEDNLL_INLINE constexpr bool has_high() const { return high != kUnbounded; }
};

// With the traits that most families have.
template <int kParameterCount>
struct Family {
  static constexpr int kParameters = kParameterCount;
  static constexpr int kInputs = kParameters + 1;
  static constexpr bool kFiniteInputs = true;     // An infinite input makes the loss and its gradients NaN.
  static constexpr bool kLastIsOptional = false;  // The last parameter may be left out.
  // A drop-in has no links, mask or weight, and follows torch. Its kFull says what `full=True` adds.
  static constexpr bool kDropIn = false;
  static constexpr bool kIsCheapAtZero =
      false;                              // Most of the formula is selected away where the target is 0.
  static constexpr bool kIsPart = false;  // It only runs as a step of a program.
};

}  // namespace fusednll
