// Written by tools/write_headers.py from fusednll/families/normal.py. Edit that, not this.
//
// The normal distribution, by its standard deviation or by its variance.
#pragma once

#include "core/family.h"
#include "math/ranges.h"
#include "math/wide.h"

namespace fusednll::families {

// log(2 pi) / 2 + log(std) + ((y - loc) / std)^2 / 2, times the emphasis stopgrad(std)^(2 beta).
struct normal_std : Family</*parameters=*/2> {
  enum { kLoc, kStd, kTarget };
  enum { kBeta };
  static constexpr const char* kName = "normal_std";

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kLoc: return {-kUnbounded, kUnbounded, 1};
      case kStd: return {0, kUnbounded, 1};
      default: return {-kUnbounded, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& loc = parameters[kLoc];
    const Parameter<V>& std = parameters[kStd];
    V error = y - loc.value;
    // pull = error / var and half_square = error^2 / (2 var), each times the emphasis, as is the normaliser.
    typename V::Mask extreme{};
    V pull{}, half_square{}, normaliser{}, emphasis{};
    if (formula.is_positive(kBeta)) {
      V beta = V(formula.options[kBeta]);
      V log_std = std.log();
      V precision = std.once(1, [&]() FUSEDNLL_INLINE_LAMBDA {
        // emphasis / var is taken as one power of the variance, since its two factors may over- and
        // underflow.
        return exp(2 * (beta - 1) * log_std);
      });
      pull = error * precision;
      extreme = overflows(abs(pull)) | (precision < V::kTiny);
      half_square = 0.5 * pull * error;
      if (formula.wants_loss() || formula.wants_gradient(kStd)) {
        emphasis = std.once(0, FUSEDNLL_LAZY(exp(2 * beta * log_std)));
        if (formula.wants_loss()) {
          normaliser = (formula.constant == Constant::kExact ? log_std + kLog2Pi / 2 : log_std) * emphasis;
        }
      }
    } else {
      V inverse_std = std.inverse();
      V ratio = error * inverse_std;
      pull = ratio * inverse_std;
      half_square = 0.5 * ratio * ratio;
      // A link's slope may bring an overflowed pull back.
      V largest = loc.is_linked ? half_square + abs(pull) : half_square;
      extreme = overflows(largest + std.value);
      if (formula.wants_loss()) {
        V log_std = std.log();
        normaliser = formula.constant == Constant::kExact ? log_std + kLog2Pi / 2 : log_std;
      }
      if (formula.wants_gradient(kStd)) {
        emphasis = 1;
      }
    }
    V misfit = half_square;
    V y_gradient = pull;
    V spread_gradient{};
    if (formula.wants_gradient(kStd)) {
      V log_gradient = fma(-2, half_square, emphasis);
      spread_gradient = log_gradient * std.log_slope();
    }
    V loc_gradient{};
    if (formula.wants_gradient(kLoc)) {
      loc_gradient = -pull * loc.slope;
    }
    if (FUSEDNLL_RARELY(detours.take(extreme))) {
      Wide<V> wide_emphasis{};
      if (formula.is_positive(kBeta)) {
        V beta = V(formula.options[kBeta]);
        V log_std = std.log();
        wide_emphasis = wide_exp(2 * beta * log_std);
      } else {
        wide_emphasis = Wide<V>{1, 0};
      }
      WideParameter<V> wide_loc = loc.wide();
      // The same in wide numbers.
      Wide<V> careful_error = wide(y) - wide_loc.value;
      WideParameter<V> wide_std = std.wide();
      Wide<V> variance = wide_std.value * wide_std.value;
      Wide<V> careful_pull = careful_error / variance * wide_emphasis;
      Wide<V> square = careful_pull * careful_error;
      Wide<V> gradient = (wide_emphasis - square) * wide_std.log_slope;
      misfit = select(extreme, narrow(Wide<V>{0.5, 0} * square), misfit);
      loc_gradient = select(extreme, -narrow(careful_pull * wide_loc.slope), loc_gradient);
      spread_gradient = select(extreme, narrow(gradient), spread_gradient);
      y_gradient = select(extreme, narrow(careful_pull), y_gradient);
    }
    V loss{};
    if (formula.wants_loss()) {
      loss = normaliser + misfit;
    }
    return {loss, {loc_gradient, spread_gradient, y_gradient}};
  }
};

}  // namespace fusednll::families
