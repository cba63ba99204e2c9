// Everything that happens to one pack of elements, on a CPU or a GPU: mask, weight, domain check, links,
// the family's formula, and the upstream gradient.
#pragma once

#include "core/terms.h"

namespace fusednll {

// Lowers `margin` below 0 where `value` is outside the domain.
template <class V>
FUSEDNLL_INLINE V narrow_margin(V margin, V value, Domain domain) {
  if (domain.has_low()) margin = at_most(margin, domain.low == 0 ? value : value - domain.low);
  if (domain.has_high()) margin = at_most(margin, domain.high - value);
  return margin;
}

// Turns `factor` into NaN where `value` is outside the domain, and reports it.
template <class F, class V>
FUSEDNLL_INLINE void require_inside(V value, Domain domain, int slot, const Formula& formula, V& factor,
                                    int32_t& error) {
  const auto outside = narrow_margin(V(0), value, domain) < 0;
  factor = select(outside, NAN, factor);
  // Outside the drop-ins an infinity is an overflow like any other, which a gradient scaler must get to see.
  if (any(F::kDropIn ? outside : outside & (abs(value) <= V::kHuge)))
    error = error_code(formula.family, slot);
}

// `load(slot)` gives a pack of a source, and `store(output, pack)` takes each wanted output.
// Returns false, with nothing stored, if `detours` missed one.
template <class F, class V, class Load, class Store, class Detours = TakeDetours>
FUSEDNLL_INLINE bool evaluate_pack(const Formula& formula, V gradient_scale, Load load, Store store,
                                   int32_t& error, const Memos<F, typename V::Scalar> memos = {},
                                   Detours detours = {}, bool upstream_may_be_zero = true) {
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
    FUSEDNLL_UNROLL
    for (int i = 0; i < F::kInputs; ++i) inputs[i] = select(kept, inputs[i], F::domain(i).stand_in);
  }

  // `factor` is the element's share of the result, or NaN if it holds a value that must not pass unnoticed.
  V factor = weight;
  if (weighted && formula.has(kDenominator)) factor = weight / load(kDenominator);
  const auto is_bounded = [&](int i) FUSEDNLL_INLINE_LAMBDA {
    return (F::domain(i).has_low() || F::domain(i).has_high()) &&
           (F::kDropIn || i == kTarget || formula.links[i] == Link::kIdentity);
  };
  if (weighted && formula.has(kWeight)) weight = select(kept, weight, 0);
  V margin = weighted ? at_most(V(0), weight) : 0;
  bool has_bounds = weighted;
  FUSEDNLL_UNROLL
  for (int i = 0; i < F::kInputs; ++i) {
    has_bounds |= is_bounded(i);
    if (is_bounded(i)) margin = narrow_margin(margin, inputs[i], F::domain(i));
    if (F::kFiniteInputs) factor = fma(inputs[i], 0, factor);  // NaN if the input is not finite.
  }
  if (has_bounds && FUSEDNLL_RARELY(detours.take(margin < 0))) {
    require_inside<F>(weight, {0, kUnbounded, 0}, kWeight, formula, factor, error);
    FUSEDNLL_UNROLL
    for (int i = 0; i < F::kInputs; ++i) {
      if (is_bounded(i)) require_inside<F>(inputs[i], F::domain(i), i, formula, factor, error);
    }
  }

  Terms<V, F::kInputs> terms = terms_of<F>(formula, inputs, memos, detours);
  if (FUSEDNLL_RARELY(detours.missed_one())) return false;

  const auto store_kept = [&](int output, V term) FUSEDNLL_INLINE_LAMBDA {
    store(output, weighted ? select(kept, term * factor, 0) : term * factor);
  };
  if (formula.wants_loss()) store_kept(kLoss, terms.loss);
  if (!formula.wants_gradients()) return true;
  V upstream = load(kSlots.upstream());
  factor = factor * (upstream * gradient_scale);
  // An element that nothing depends on adds exactly 0, even where its gradient is not finite.
  if (!F::kDropIn && upstream_may_be_zero && FUSEDNLL_RARELY(any(upstream == 0))) {
    factor = select(upstream == 0, 0, factor);
    FUSEDNLL_UNROLL
    for (V& gradient : terms.gradient) gradient = select(upstream == 0, 0, gradient);
  }
  FUSEDNLL_UNROLL
  for (int i = 0; i < F::kInputs; ++i) {
    if (formula.wants_gradient(i)) store_kept(gradient_of(i), terms.gradient[i]);
  }
  return true;
}

}  // namespace fusednll
