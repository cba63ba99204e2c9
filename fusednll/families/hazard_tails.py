"""The tails of the families with P(Y >= y) = exp(-H) for a simple cumulative hazard H, for `Censored`.

Each is -log P(Y >= y) where `side` is 1, and -log P(Y <= y) where it is -1. A y below 0 counts as 0.
"""

import math

from fusednll.families import weibull
from fusednll.families.declaration import NON_NEGATIVE, family
from fusednll.formulas import Parameter, Terms, Value, at_most, quick_log, rarely, select
from fusednll.formulas.mathematics.ranges import far_apart, out_of_range
from fusednll.formulas.mathematics.tails import hazard_tail, wide_hazard_tail
from fusednll.formulas.mathematics.wide import narrow, wide, wide_log


@family({"rate": NON_NEGATIVE}, is_part=True, from_steps=("side", "target"))
def exponential_tail(rate: Parameter, side: Parameter, y: Value) -> Terms:
    """H or -log(1 - exp(-H)), with H = rate y."""
    is_upper, hazard = side.value > 0, rate.value * y
    tail = hazard_tail(is_upper, hazard, quick_log(hazard))
    usual = tail.loss, tail.log_slope * rate.log_slope, tail.log_slope / y
    extreme = far_apart(at_most(rate.value, y), rate.value + y) | out_of_range(hazard)

    reached = wide(select(y < 0, 0, y))
    product = reached * rate.wide.value
    far = wide_hazard_tail(is_upper, product, wide_log(product))
    # The upper tail's gradients are not 0 where one factor of H is.
    careful = (
        far.loss,
        select(is_upper, narrow(reached * rate.wide.slope), narrow(far.log_slope * rate.wide.log_slope)),
        select(y < 0, 0, select(is_upper, rate.value, narrow(far.log_slope / reached))),
    )
    loss, rate_gradient, y_gradient = rarely(extreme, careful, usual)
    return Terms(loss, (rate_gradient, 0, y_gradient))


@family({"scale": NON_NEGATIVE, "concentration": NON_NEGATIVE}, is_part=True, from_steps=("side", "target"))
def weibull_tail(scale: Parameter, concentration: Parameter, side: Parameter, y: Value) -> Terms:
    """H or -log(1 - exp(-H)), with H = (y / scale)^concentration."""
    is_upper, k = side.value > 0, concentration.value
    hazard = weibull.CumulativeHazard(scale, concentration, y)
    tail = hazard_tail(is_upper, hazard.value, hazard.log)
    usual = (
        tail.loss,
        -tail.log_slope * (k * scale.log_slope),
        tail.log_slope * (hazard.log * concentration.log_slope),
        tail.log_slope * (k / y),
    )

    power = weibull.WideCumulativeHazard(scale, concentration, select(y < 0, 0, y))
    far = wide_hazard_tail(is_upper, power.value, narrow(power.log))
    pull = far.log_slope * concentration.wide.value
    # The slope of H at y = 0.
    at_zero = select(concentration.less_one == 0, scale.inverse, select(k > 1, 0, math.inf))
    careful = (
        far.loss,
        -narrow(pull * scale.wide.log_slope),
        narrow(far.log_slope * power.log * concentration.wide.log_slope),
        select(y < 0, 0, select(is_upper & (y == 0), at_zero, narrow(pull / wide(y)))),
    )
    loss, scale_gradient, k_gradient, y_gradient = rarely(hazard.is_extreme, careful, usual)
    return Terms(loss, (scale_gradient, k_gradient, 0, y_gradient))
