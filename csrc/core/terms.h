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
          {link == Link::kExp, link == Link::kSoftplus, formula.has_floor(i), formula.has_small_floor(i),
           formula.floors[i]},
          memo};
}

template <class F, class V, class Detours>
FUSEDNLL_INLINE Terms<V, F::kInputs> terms_together(const Formula& formula, const V* inputs,
                                                    const Memos<F, typename V::Scalar>& memos,
                                                    Detours& detours) {
  Parameter<V> parameters[F::kParameters];
  FUSEDNLL_UNROLL
  for (int i = 0; i < F::kParameters; ++i) {
    parameters[i] = link_parameter<F>(formula, i, inputs[i], memos.of_parameter[i]);
  }
  return F::terms(parameters, inputs[F::kParameters], formula, detours);
}

// Moves each part down by one. Indexing by a loop's counter instead would put the pack in memory.
template <class V>
FUSEDNLL_INLINE void shift_in(V& pack, typename V::Lane::Raw last) {
  FUSEDNLL_UNROLL
  for (int part = 0; part + 1 < V::kParts; ++part) pack.part[part] = pack.part[part + 1];
  pack.part[V::kParts - 1] = last;
}

template <class F, class V>
FUSEDNLL_INLINE void take_detours_part_by_part(const Formula& formula, V* inputs,
                                               Terms<V, F::kInputs>& terms) {
  using Part = Pack<typename V::Lane, 1>;
  FUSEDNLL_KEEP_LOOP
  for (int part = 0; part < V::kParts; ++part) {
    Part first[F::kInputs];
    FUSEDNLL_UNROLL
    for (int i = 0; i < F::kInputs; ++i) {
      first[i].part[0] = inputs[i].part[0];
      shift_in(inputs[i], first[i].part[0]);
    }
    TakeDetours detours;
    const Terms<Part, F::kInputs> own = terms_together<F>(formula, first, {}, detours);
    shift_in(terms.loss, own.loss.part[0]);
    FUSEDNLL_UNROLL
    for (int i = 0; i < F::kInputs; ++i) shift_in(terms.gradient[i], own.gradient[i].part[0]);
  }
}

template <class F, class V, class Detours>
FUSEDNLL_INLINE Terms<V, F::kInputs> terms_of(const Formula& formula, V* inputs,
                                              const Memos<F, typename V::Scalar>& memos, Detours& detours) {
  if constexpr (V::kLanes == 1) {
    // A GPU thread gets the registers of its worst path, so detours are taken for one element at a time.
    MissDetours missed;
    Terms<V, F::kInputs> terms = terms_together<F>(formula, inputs, memos, missed);
    if (FUSEDNLL_RARELY(missed.missed_one())) take_detours_part_by_part<F>(formula, inputs, terms);
    return terms;
  } else {
    return terms_together<F>(formula, inputs, memos, detours);
  }
}

}  // namespace fusednll
