// Not a likelihood: the loss is the parameter itself. It lends masks, weights and reductions to losses
// computed elsewhere, and with a constant parameter it gives a mean's denominator.
#pragma once

#include "families/family.h"

namespace fusednll {

struct Given : Family<1, 0b00> {
  static constexpr const char* kName = "given";
  static constexpr bool kFiniteInputs = false;

  template <class V>
  static FUSEDNLL_INLINE Terms<V> evaluate(const Parameter<V>* parameters, V, const Formula&) {
    return {parameters[0].value, {1, 0, 0, 0}};
  }
};

}  // namespace fusednll
