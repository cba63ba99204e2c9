// A family's parameter, after its link.
#pragma once

#include "core/formula.h"
#include "core/memo.h"
#include "math/elementary.h"

namespace fusednll {

// Formulas return gradients in the raw value: a term linear in the parameter goes through `slope`, and one
// in its logarithm through `log_slope()`. The logarithm and its slope stay right when `value` underflows.
template <class V>
struct Parameter {
  V raw, value, slope;
  bool given;      // False for an optional parameter that was left out. Its value is 1.
  Link bare_link;  // The link, if no floor is added to it.
  Memo<typename V::Scalar> memo;

  Parameter() = default;

  FUSEDNLL_INLINE Parameter(V raw_value, bool is_given, Link link, bool has_floor, double floor,
                            Memo<typename V::Scalar> terms)
      : raw(raw_value),
        value(raw),
        slope(1),
        given(is_given),
        bare_link(has_floor ? Link::kIdentity : link),
        memo(terms) {
    if (link == Link::kIdentity) return;
    slope = once(kSlope, [&]() FUSEDNLL_INLINE_LAMBDA {
      if (link == Link::kExp) return value = exp(raw);
      const Softplus<V> softplus(raw);
      value = softplus.value;
      return softplus.slope;
    });
    value = once(kValue, FUSEDNLL_LAZY(has_floor ? value + floor : value));
  }

  // `compute()`, which may depend on nothing but this parameter and the Formula.
  template <class Compute>
  FUSEDNLL_INLINE V once(Term term, Compute compute) const {
    return memo.template recall<V>(term, compute);
  }

  FUSEDNLL_INLINE V inverse() const { return once(kInverse, FUSEDNLL_LAZY(1 / value)); }

  FUSEDNLL_INLINE V log() const {
    if (bare_link == Link::kExp) return raw;
    return once(kLog, [&]() FUSEDNLL_INLINE_LAMBDA {
      const V result = quick_log(value);
      return bare_link == Link::kSoftplus ? select(softplus_is_exp(), raw, result) : result;
    });
  }

  FUSEDNLL_INLINE V log_slope() const {
    if (bare_link == Link::kExp) return 1;
    return once(kLogSlope, [&]() FUSEDNLL_INLINE_LAMBDA {
      const V result = slope * inverse();
      return bare_link == Link::kSoftplus ? select(softplus_is_exp(), 1, result) : result;
    });
  }

 private:
  FUSEDNLL_INLINE typename V::Mask softplus_is_exp() const { return raw < -40; }  // Even in double.
};

// The mean of a count: a rate times an optional exposure.
template <class V>
struct Mean {
  const Parameter<V>& rate;
  const Parameter<V>& exposure;
  V value;

  FUSEDNLL_INLINE Mean(const Parameter<V>& r, const Parameter<V>& e)
      : rate(r), exposure(e), value(r.value * e.value) {
    if (!exposure.given) return;
    const auto underflowed = at_most(rate.value, exposure.value) < V::kTiny;  // Their product may not have.
    if (FUSEDNLL_RARELY(any(underflowed))) value = select(underflowed, exp(careful_log()), value);
  }

  // Right where `value` underflowed, but slower than `log`, and it cancels when the factors do.
  FUSEDNLL_INLINE V careful_log() const { return rate.log() + exposure.log(); }

  FUSEDNLL_INLINE V log() const {
    if (!exposure.given) return rate.log();
    return log_or(value, FUSEDNLL_LAZY(careful_log()));
  }

  // The gradient of mean - y log(mean) in each factor.
  FUSEDNLL_INLINE V rate_gradient(V y) const { return gradient(rate, exposure, y); }
  FUSEDNLL_INLINE V exposure_gradient(V y) const { return gradient(exposure, rate, y); }

 private:
  static FUSEDNLL_INLINE V gradient(const Parameter<V>& factor, const Parameter<V>& other, V y) {
    return fma(factor.slope, other.value, -xmul(y, factor.log_slope()));
  }
};

}  // namespace fusednll
