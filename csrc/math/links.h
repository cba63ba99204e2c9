// Written by tools/write_headers.py from fusednll/formulas/mathematics/links.py. Edit that, not this.
//
// From a parameter's raw value to the parameter, its logarithm, and their slopes.
#pragma once

#include "math/elementary.h"
#include "math/logarithms.h"
#include "math/ranges.h"
#include "math/wide.h"

namespace fusednll {

// A parameter's link, and the floor that is added after it.
template <class V>
struct Linking {
  bool is_exp;
  bool is_softplus;
  bool is_sigmoid;
  bool has_floor;
  bool has_small_floor;
  double floor;
};

// A function of the raw value, and its derivative.
template <class V>
struct Linked {
  V value;
  V slope;
};

// For a caller that has e = exp(-|raw|).
template <class V>
FUSEDNLL_INLINE Linked<V> sigmoid_from(V raw, V e) {
  V larger = reciprocal(1 + e);
  V smaller = e * larger;
  return Linked<V>{select(raw < 0, smaller, larger), smaller * larger};
}

template <class V>
FUSEDNLL_INLINE Linked<V> linked(V raw, Linking<V> link) {
  // One exponential serves every link, which keeps a loop small that only learns the link as it runs.
  V power = exp(link.is_exp ? raw : -abs(raw));
  V bare{}, slope{};
  if (link.is_exp) {
    bare = power;
    slope = power;
  } else {
    if (link.is_softplus) {
      Softplus<V> soft = softplus_from(raw, power);
      bare = soft.value;
      slope = soft.slope;
    } else {
      if (link.is_sigmoid) {
        Linked<V> share = sigmoid_from(raw, power);
        bare = share.value;
        slope = share.slope;
      } else {
        bare = raw;
        slope = 1;
      }
    }
  }
  return Linked<V>{link.has_floor ? bare + V(link.floor) : bare, slope};
}

// Adds the floor in logarithms.
template <class V>
FUSEDNLL_SELDOM Linked<V> log_above_small_floor(V raw, V value, Linking<V> link) {
  V log_bare{}, log_slope{};
  if (link.is_exp) {
    log_bare = raw;
    log_slope = 1;
  } else {
    if (link.is_sigmoid) {
      Softplus<V> opposite = softplus(-raw);
      log_bare = -opposite.value;
      log_slope = opposite.slope;
    } else {
      V bare = value - V(link.floor);
      auto is_exp = raw < -40;
      log_bare = select(is_exp, raw, quick_log(bare));
      log_slope = select(is_exp, 1, softplus(raw).slope / bare);
    }
  }
  V log_floor = log_of_double<V>(link.floor);
  V lead = log_bare - log_floor;
  return Linked<V>{at_least(log_bare, log_floor) + softplus(-abs(lead)).value,
                   log_slope * softplus(lead).slope};
}

// Not from the value alone, which has lost its distance from 1.
template <class V>
FUSEDNLL_INLINE V log_of_sigmoid(V raw, V value, Linking<V> link) {
  Softplus<V> opposite = softplus(-raw);
  return link.has_floor ? log1p(V(link.floor) - opposite.slope, value).value : -opposite.value;
}

template <class V>
FUSEDNLL_INLINE V linked_log(V raw, V value, Linking<V> link) {
  V result{};
  if (link.has_small_floor) {
    result = log_above_small_floor(raw, value, link).value;
  } else {
    if (link.is_sigmoid) {
      result = log_of_sigmoid(raw, value, link);
    } else {
      V plain = quick_log(value, link.is_exp || link.is_softplus);
      if (link.is_exp) {
        // Wherever the parameter may under- or overflow, it is exp(raw).
        result = link.has_floor ? select(value > V::kHuge, raw, plain) : raw;
      } else {
        if (link.is_softplus && !link.has_floor) {
          result = select(raw < -40, raw, plain);
        } else {
          result = plain;
        }
      }
    }
  }
  return result;
}

template <class V>
FUSEDNLL_INLINE V linked_log_slope(V raw, V value, V slope_over_value, Linking<V> link) {
  V result{};
  if (link.has_small_floor) {
    result = log_above_small_floor(raw, value, link).slope;
  } else {
    if (link.is_exp) {
      // Wherever the parameter may under- or overflow, it is exp(raw).
      result = link.has_floor ? select(value > V::kHuge, 1, slope_over_value) : 1;
    } else {
      if ((link.is_softplus || link.is_sigmoid) && !link.has_floor) {
        result = select(raw < -40, 1, slope_over_value);
      } else {
        result = slope_over_value;
      }
    }
  }
  return result;
}

// A parameter that may have under- or overflowed, its slope, and its logarithm's.
template <class V>
struct WideParameter {
  Wide<V> value;
  Wide<V> slope;
  Wide<V> log_slope;
};

template <class V>
FUSEDNLL_SELDOM WideParameter<V> widened(V raw, V value, V slope, Linking<V> link) {
  Wide<V> as_is = wide(value);
  WideParameter<V> result{};
  if ((link.is_exp || link.is_softplus) || link.is_sigmoid) {
    Wide<V> restored = select_wide(out_of_range(value), wide_exp(linked_log(raw, value, link)), as_is);
    Wide<V> unsaturated = wide(linked_log_slope(raw, value, slope / value, link));
    // A sigmoid's slope underflows at its upper end too.
    Wide<V> log_slope =
        link.is_sigmoid ? select_wide(-raw < -40, wide_exp(-raw) / as_is, unsaturated) : unsaturated;
    result = WideParameter<V>{restored, restored * log_slope, log_slope};
  } else {
    result = WideParameter<V>{as_is, Wide<V>{1, 0}, Wide<V>{1, 0} / as_is};
  }
  return result;
}

}  // namespace fusednll
