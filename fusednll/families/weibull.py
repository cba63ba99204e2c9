"""The Weibull distribution, and its cumulative hazard, which its tails share."""

import math

from fusednll.families.declaration import NON_NEGATIVE, family
from fusednll.formulas import Parameter, Terms, Value, at_most, exp, fma, log, quick_log, rarely, select
from fusednll.formulas.mathematics.logarithms import expm1
from fusednll.formulas.mathematics.ranges import far_apart, overflows
from fusednll.formulas.mathematics.wide import ONE, narrow, select_wide, wide, wide_exp, wide_log


@family(dict.fromkeys(("scale", "concentration", "target"), NON_NEGATIVE))
def weibull(scale: Parameter, concentration: Parameter, y: Value) -> Terms:
    """H - log H + log(y / k), with k = concentration and the cumulative hazard H = (y / scale)^k.

    Near k = 1, log H cancels log y. So from k = 1/2 on it is H - (k - 1) log(y / scale) + log(scale / k).
    """
    k, hazard = concentration.value, CumulativeHazard(scale, concentration, y)
    excess = expm1(hazard.log, hazard.value)
    base = select(hazard.is_flat, y, scale.value)
    usual = (
        (hazard.value - hazard.exponent) + quick_log(base * concentration.inverse),
        -excess * (k * scale.log_slope),
        fma(hazard.log, excess, -1) * concentration.log_slope,
        fma(k, hazard.value, -concentration.less_one) / y,
    )
    extreme = hazard.is_extreme | overflows(hazard.value * (k + abs(hazard.log)))
    loss, *gradients = rarely(extreme, _out_of_range(scale, concentration, y), usual)
    return Terms(loss, tuple(gradients))


def _out_of_range(scale: Parameter, concentration: Parameter, y: Value) -> tuple[Value, ...]:
    """The same in wide numbers, and at y = 0."""
    k, hazard = concentration.wide.value, WideCumulativeHazard(scale, concentration, y)
    plain = narrow(hazard.value)
    excess = select_wide(overflows(plain), hazard.value, wide(expm1(narrow(hazard.log), plain)))
    base = select_wide(hazard.is_flat, wide(y), scale.wide.value)
    # With k = 1 it is an exponential distribution, whose density at 0 is neither 0 nor infinite.
    at_origin = (y == 0) & (concentration.less_one == 0)
    at_zero = select(at_origin, scale.log, concentration.less_one * math.inf)
    return (
        select(y == 0, at_zero, (plain - hazard.exponent) + wide_log(base / k)),
        -narrow(excess * k * scale.wide.log_slope),
        narrow((hazard.log * excess - ONE) * concentration.wide.log_slope),
        select(at_origin, scale.inverse, narrow((k * hazard.value - concentration.wide_less_one) / wide(y))),
    )


class CumulativeHazard:
    """(y / scale)^k, and its logarithm."""

    def __init__(self, scale: Parameter, concentration: Parameter, y: Value) -> None:
        k, ratio = concentration.value, y * scale.inverse
        log_ratio = log(ratio)
        # exp magnifies the rounding of its argument, so the ratio's first power stays out of it.
        is_flat = k < 0.5
        exponent = select(is_flat, k, concentration.less_one) * log_ratio
        hazard, log_hazard = select(is_flat, 1, ratio) * exp(exponent), k * log_ratio
        least, total = at_most(at_most(k, y), scale.value), (k + y) + (scale.value + abs(log_hazard))
        self.value, self.log, self.is_flat, self.exponent = hazard, log_hazard, is_flat, exponent
        self.is_extreme = far_apart(least, total)


class WideCumulativeHazard:
    """The same in wide numbers."""

    def __init__(self, scale: Parameter, concentration: Parameter, y: Value) -> None:
        k, ratio = concentration.wide.value, wide(y) / scale.wide.value
        log_ratio = wide_log(ratio)
        is_flat = (concentration.value < 0.5) | overflows(abs(log_ratio))
        exponent = narrow(select_wide(is_flat, k, concentration.wide_less_one) * wide(log_ratio))
        hazard, log_hazard = select_wide(is_flat, ONE, ratio) * wide_exp(exponent), k * wide(log_ratio)
        self.value, self.log, self.is_flat, self.exponent = hazard, log_hazard, is_flat, exponent
