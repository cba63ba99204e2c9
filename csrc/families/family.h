// What a family is: the loss of one element and its partial derivatives.
//
//   struct Name : Family<parameter count, bits of the inputs that may not be negative> {
//     static constexpr const char* kName;
//     template <class V> static Terms<V> evaluate(const Parameter<V>* parameters, V y, const Formula&);
//   };
//
// Unwanted terms may be left out, which is worth a branch when they cost a logarithm or a division.
#pragma once

#include "core/parameter.h"
#include "math/special.h"

namespace fusednll {

template <class V>
struct Terms {
  V loss = 0;
  V gradient[4] = {0, 0, 0, 0};  // In each parameter's raw value, then in the target.
};

template <int kParameterCount, unsigned kNonNegativeInputs>
struct Family {
  static constexpr int kParameters = kParameterCount;
  static constexpr int kInputs = kParameters + 1;
  static constexpr unsigned kNonNegative = kNonNegativeInputs;
  static constexpr bool kFiniteInputs = true;  // An infinite input makes the loss and its gradients NaN.
  static constexpr bool kHasExposure = false;  // The last parameter is an exposure, which may be left out.
  static constexpr bool kDropIn = false;
};

// Drop-ins have no links, mask or weight, and let infinities through their formulas as torch does.
template <int kParameterCount, unsigned kNonNegativeInputs, Constant kFullConstant>
struct DropIn : Family<kParameterCount, kNonNegativeInputs> {
  static constexpr bool kFiniteInputs = false;
  static constexpr bool kDropIn = true;
  static constexpr Constant kFull = kFullConstant;  // What `full=True` adds.
};

}  // namespace fusednll
