// A family's parameter after its link. math/links.h has the mathematics, and this keeps its results.
#pragma once

#include "core/formula.h"
#include "core/memo.h"
#include "math/links.h"

namespace fusednll {

// Formulas return gradients in the raw value: a term linear in the parameter goes through `slope`, and one
// in its logarithm through `log_slope()`. The logarithm and its slope stay right when `value` leaves the
// range.
template <class V>
struct Parameter {
  V raw, value, slope;
  Linking<V> link;
  bool is_linked, is_exp_of_raw;
  Memo<typename V::Scalar> memo;

  Parameter() = default;

  FUSEDNLL_INLINE Parameter(V raw_value, Linking<V> linking, Memo<typename V::Scalar> terms)
      : raw(raw_value),
        value(raw),
        slope(1),
        link(linking),
        is_linked(link.is_exp || link.is_softplus || link.is_sigmoid),
        is_exp_of_raw(link.is_exp && !link.has_floor),
        memo(terms) {
    if (!is_linked) return;
    slope = recall(kSlope, [&]() FUSEDNLL_INLINE_LAMBDA {
      Linked<V> both = linked(raw, link);
      value = both.value;
      return both.slope;
    });
    value = recall(kValue, FUSEDNLL_LAZY(value));
  }

  // The family's own term of that number. `compute()` depends on nothing but this parameter and the Formula.
  template <class Compute>
  FUSEDNLL_INLINE V once(int number, Compute compute) const {
    return recall(kCommonTerms + number, compute);
  }

  FUSEDNLL_INLINE V inverse() const { return recall(kInverse, FUSEDNLL_LAZY(reciprocal(value))); }

  FUSEDNLL_INLINE V log() const {
    return is_exp_of_raw ? raw : recall(kLog, FUSEDNLL_LAZY(linked_log(raw, value, link)));
  }

  FUSEDNLL_INLINE V log_slope() const {
    if (is_exp_of_raw) return 1;
    return recall(kLogSlope, FUSEDNLL_LAZY(linked_log_slope(raw, value, slope * inverse(), link)));
  }

  FUSEDNLL_INLINE WideParameter<V> wide() const { return widened(raw, value, slope, link); }

 private:
  template <class Compute>
  FUSEDNLL_INLINE V recall(int term, Compute compute) const {
    return memo.template recall<V>(term, compute);
  }
};

}  // namespace fusednll
