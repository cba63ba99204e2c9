// From a pack of raw inputs to a family's terms.
#pragma once

#include "core/family.h"

namespace fusednll {

template <class F, class T>
struct Memos {
  Memo<T> of_parameter[F::kParameters];
};

template <class F, class V>
FUSEDNLL_INLINE Parameter<V> link_parameter(const Formula& formula, int i, V raw,
                                            Memo<typename V::Scalar> memo) {
  if (F::kDropIn) return {raw, {}, memo};
  const Link link = formula.links[i];
  return {raw,
          {link == Link::kExp, link == Link::kSoftplus, link == Link::kSigmoid, formula.has_floor(i),
           formula.has_small_floor(i), formula.floors[i]},
          memo};
}

template <class F, class V, class Detours>
FUSEDNLL_INLINE Terms<V, F::kInputs> terms_of(const Formula& formula, const V* inputs,
                                              const Memos<F, typename V::Scalar>& memos, Detours& detours) {
  Parameter<V> parameters[F::kParameters];
  FUSEDNLL_UNROLL
  for (int i = 0; i < F::kParameters; ++i) {
    parameters[i] = link_parameter<F>(formula, i, inputs[i], memos.of_parameter[i]);
  }
  return F::terms(parameters, inputs[F::kParameters], formula, detours);
}

}  // namespace fusednll
