// Everything that happens to one pack of elements, on a CPU or a GPU: mask, weight, domain check, links,
// the family's formula, and the upstream gradient.
#pragma once

#include "families/all.h"

namespace fusednll {

// Turns `factor` into NaN where `value` is negative, and reports it.
template <class F, class V>
FUSEDNLL_INLINE void require_non_negative(V value, int source, const Formula& formula, V& factor,
                                          int32_t& error) {
  // Outside the drop-ins -inf is an overflow like any other, which a gradient scaler must get to see.
  const auto negative = (value < 0) & (value >= (F::kDropIn ? -INFINITY : -V::kHuge));
  factor = select(value < 0, NAN, factor);
  if (any(negative)) error = error_code(formula.family, source);
}

template <class F, class V>
FUSEDNLL_INLINE Parameter<V> link_parameter(const Formula& formula, int i, V raw,
                                            Memo<typename V::Scalar> memo) {
  return {raw,
          formula.has(i),
          F::kDropIn ? Link::kIdentity : formula.links[i],
          formula.has_floor(i),
          formula.floors[i],
          memo};
}

template <class T>
struct Memos {
  Memo<T> of_parameter[kMaxParameters];
};

// `load(source)` gives a pack of a source, and `store(output, pack)` takes each wanted output.
template <class F, class V, class Load, class Store>
FUSEDNLL_INLINE void evaluate_pack(const Formula& formula, V gradient_scale, Load load, Store store,
                                   int32_t& error, const Memos<typename V::Scalar> memos = {}) {
  constexpr Slots kSlots{F::kParameters};
  constexpr int kTarget = kSlots.target(), kMask = kSlots.mask(), kWeight = kSlots.weight();
  constexpr int kDenominator = kSlots.denominator();
  V inputs[F::kInputs];
  FUSEDNLL_UNROLL
  for (int i = 0; i < F::kInputs; ++i) inputs[i] = load(i);

  V weight = 1;
  typename V::Mask kept = weight == 1;
  const bool weighted = !F::kDropIn && (formula.ignore_nan || formula.has(kMask) || formula.has(kWeight) ||
                                        formula.has(kDenominator));
  if (weighted) {
    if (formula.has(kWeight)) weight = load(kWeight);
    kept = weight != 0;
    if (formula.has(kMask)) kept = kept & (load(kMask) != 0);
    if (formula.ignore_nan) kept = kept & (inputs[kTarget] == inputs[kTarget]);
    // A dropped element gets harmless values, which raise no error and take no slow path.
    weight = select(kept, weight, 0);
    FUSEDNLL_UNROLL
    for (int i = 0; i < F::kInputs; ++i) inputs[i] = select(kept, inputs[i], 1);
  }

  // `factor` is the element's share of the result, or NaN if it holds a value that must not pass unnoticed.
  V factor = weight;
  if (weighted && formula.has(kDenominator)) factor = weight / load(kDenominator);
  const auto is_bounded = [&](int i) FUSEDNLL_INLINE_LAMBDA {
    return (F::kNonNegative >> i & 1) && (F::kDropIn || i == kTarget || formula.links[i] == Link::kIdentity);
  };
  V lowest = weighted ? at_most(V(0), weight) : 0;
  FUSEDNLL_UNROLL
  for (int i = 0; i < F::kInputs; ++i) {
    if (is_bounded(i)) lowest = at_most(lowest, inputs[i]);
    if (F::kFiniteInputs) factor = fma(inputs[i], 0, factor);  // NaN if the input is not finite.
  }
  if ((F::kNonNegative || !F::kDropIn) && FUSEDNLL_RARELY(any(lowest < 0))) {
    require_non_negative<F>(weight, kWeight, formula, factor, error);
    FUSEDNLL_UNROLL
    for (int i = 0; i < F::kInputs; ++i) {
      if (is_bounded(i)) require_non_negative<F>(inputs[i], i, formula, factor, error);
    }
  }

  Parameter<V> parameters[F::kParameters];
  FUSEDNLL_UNROLL
  for (int i = 0; i < F::kParameters; ++i) {
    parameters[i] = link_parameter<F>(formula, i, inputs[i], memos.of_parameter[i]);
  }
  const Terms<V> terms = F::evaluate(parameters, inputs[kTarget], formula);

  const auto store_kept = [&](int output, V term) FUSEDNLL_INLINE_LAMBDA {
    store(output, weighted ? select(kept, term * factor, 0) : term * factor);
  };
  if (formula.wants_loss()) store_kept(kLoss, terms.loss);
  if (!formula.wants_gradients()) return;
  factor = factor * (load(kSlots.upstream()) * gradient_scale);
  FUSEDNLL_UNROLL
  for (int i = 0; i < F::kInputs; ++i) {
    if (formula.wants_gradient(i)) store_kept(gradient_of(i), terms.gradient[i]);
  }
}

}  // namespace fusednll
