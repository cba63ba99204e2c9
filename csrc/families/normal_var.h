// Written by tools/write_headers.py from fusednll/families/normal.py. Edit that, not this.
//
// The normal distribution, by its standard deviation or by its variance.
#pragma once

#include "core/family.h"
#include "math/ranges.h"
#include "math/wide.h"

namespace fusednll::families {

// log(2 pi var) / 2 + (y - loc)^2 / (2 var), times the emphasis stopgrad(var)^beta.
struct normal_var : Family</*parameters=*/2> {
  enum { kLoc, kVar, kTarget };
  enum { kBeta };
  static constexpr const char* kName = "normal_var";

  static FUSEDNLL_INLINE constexpr Domain domain(int input) {
    switch (input) {
      case kLoc: return {-kUnbounded, kUnbounded, 1};
      case kVar: return {0, kUnbounded, 1};
      default: return {-kUnbounded, kUnbounded, 1};
    }
  }

  template <class V, class Detours>
  static FUSEDNLL_INLINE Terms<V, kInputs> terms(const Parameter<V>* parameters, V y, const Formula& formula,
                                                 Detours& detours) {
    const Parameter<V>& loc = parameters[kLoc];
    const Parameter<V>& var = parameters[kVar];
    V error = y - loc.value;
    // pull = error / var and half_square = error^2 / (2 var), each times the emphasis, as is the normaliser.
    typename V::Mask extreme{};
    V pull{}, half_square{}, normaliser{}, emphasis{};
    if (formula.is_positive(kBeta)) {
      V beta = V(formula.options[kBeta]);
      V log_std = 0.5 * var.log();
      V precision = var.once(1, [&]() FUSEDNLL_INLINE_LAMBDA {
        // emphasis / var is taken as one power of the variance, since its two factors may over- and
        // underflow.
        return exp(2 * (beta - 1) * log_std);
      });
      pull = error * precision;
      extreme = overflows(abs(pull)) | (precision < V::kTiny);
      half_square = 0.5 * pull * error;
      if (formula.wants_loss() || formula.wants_gradient(kVar)) {
        emphasis = var.once(0, FUSEDNLL_LAZY(exp(2 * beta * log_std)));
        if (formula.wants_loss()) {
          normaliser = (formula.constant == Constant::kExact ? log_std + kLog2Pi / 2 : log_std) * emphasis;
        }
      }
    } else {
      pull = error * var.inverse();
      half_square = 0.5 * pull * error;
      // A link's slope may bring an overflowed pull back.
      V largest = loc.is_linked ? half_square + abs(pull) : half_square;
      extreme = overflows(largest + var.value);
      if (formula.wants_loss()) {
        V log_std = 0.5 * var.log();
        normaliser = formula.constant == Constant::kExact ? log_std + kLog2Pi / 2 : log_std;
      }
      if (formula.wants_gradient(kVar)) {
        emphasis = 1;
      }
    }
    V misfit = half_square;
    V y_gradient = pull;
    V spread_gradient{};
    if (formula.wants_gradient(kVar)) {
      V log_gradient = fma(0.5, emphasis, -half_square);
      spread_gradient = log_gradient * var.log_slope();
    }
    V loc_gradient{};
    if (formula.wants_gradient(kLoc)) {
      loc_gradient = -pull * loc.slope;
    }
    if (FUSEDNLL_RARELY(detours.take(extreme))) {
      Wide<V> wide_emphasis{};
      if (formula.is_positive(kBeta)) {
        V beta = V(formula.options[kBeta]);
        V log_std = 0.5 * var.log();
        wide_emphasis = wide_exp(2 * beta * log_std);
      } else {
        wide_emphasis = Wide<V>{1, 0};
      }
      WideParameter<V> wide_loc = loc.wide();
      // The same in wide numbers.
      Wide<V> careful_error = wide(y) - wide_loc.value;
      WideParameter<V> wide_var = var.wide();
      Wide<V> variance = wide_var.value;
      Wide<V> careful_pull = careful_error / variance * wide_emphasis;
      Wide<V> square = careful_pull * careful_error;
      Wide<V> gradient = (wide_emphasis - square) * wide_var.log_slope;
      misfit = select(extreme, narrow(Wide<V>{0.5, 0} * square), misfit);
      loc_gradient = select(extreme, -narrow(careful_pull * wide_loc.slope), loc_gradient);
      spread_gradient = select(extreme, narrow(Wide<V>{0.5, 0} * gradient), spread_gradient);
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
