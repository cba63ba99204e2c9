"""From a parameter's raw value to the parameter, its logarithm, and their slopes."""

from fusednll.formulas.expression import Double, Flag, Record, Value
from fusednll.formulas.functions import function
from fusednll.formulas.mathematics.logarithms import softplus
from fusednll.formulas.mathematics.ranges import out_of_range
from fusednll.formulas.mathematics.wide import ONE, Wide, select_wide, wide, wide_exp
from fusednll.formulas.operations import (
    HUGE,
    at_least,
    branch,
    exp,
    log_of_double,
    quick_log,
    rounded,
    select,
)

# Below this, softplus is exp even in float64.
_SOFTPLUS_IS_EXP = -40


class Linking(Record):
    """A parameter's link, and the floor that is added after it."""

    is_exp: Flag
    is_softplus: Flag
    has_floor: Flag
    has_small_floor: Flag
    floor: Double


class Linked(Record):
    """A function of the raw value, and its derivative."""

    value: Value
    slope: Value


@function()
def linked(raw: Value, link: Linking) -> Linked:
    power, soft = exp(raw), softplus(raw)
    bare, slope = branch(
        link.is_exp, (power, power), branch(link.is_softplus, (soft.value, soft.slope), (raw, 1))
    )
    return Linked(branch(link.has_floor, bare + rounded(link.floor), bare), slope)


@function(seldom=True)
def log_above_small_floor(raw: Value, value: Value, link: Linking) -> Linked:
    """Adds the floor in logarithms."""
    bare, is_exp = value - rounded(link.floor), raw < _SOFTPLUS_IS_EXP
    log_bare, log_slope = branch(
        link.is_exp,
        (raw, 1),
        (select(is_exp, raw, quick_log(bare)), select(is_exp, 1, softplus(raw).slope / bare)),
    )
    log_floor = log_of_double(link.floor)
    lead = log_bare - log_floor
    return Linked(
        at_least(log_bare, log_floor) + softplus(-abs(lead)).value, log_slope * softplus(lead).slope
    )


def _unless_exp(raw: Value, value: Value, link: Linking, of_exp: Value | float, general: Value) -> Value:
    # Wherever the parameter may under- or overflow, it is exp(raw).
    with_exp = branch(link.has_floor, select(value > HUGE, of_exp, general), of_exp)
    with_softplus = select(raw < _SOFTPLUS_IS_EXP, of_exp, general)
    return branch(link.is_exp, with_exp, branch(link.is_softplus & ~link.has_floor, with_softplus, general))


@function()
def linked_log(raw: Value, value: Value, link: Linking) -> Value:
    plain = quick_log(value, is_normal=link.is_exp | link.is_softplus)
    return branch(
        link.has_small_floor,
        log_above_small_floor(raw, value, link).value,
        _unless_exp(raw, value, link, raw, plain),
    )


@function()
def linked_log_slope(raw: Value, value: Value, slope_over_value: Value, link: Linking) -> Value:
    return branch(
        link.has_small_floor,
        log_above_small_floor(raw, value, link).slope,
        _unless_exp(raw, value, link, 1, slope_over_value),
    )


class WideParameter(Record):
    """A parameter that may have under- or overflowed, its slope, and its logarithm's."""

    value: Wide
    slope: Wide
    log_slope: Wide


@function(seldom=True)
def widened(raw: Value, value: Value, slope: Value, link: Linking) -> WideParameter:
    as_is = wide(value)
    restored = select_wide(out_of_range(value), wide_exp(linked_log(raw, value, link)), as_is)
    log_slope = wide(linked_log_slope(raw, value, slope / value, link))
    return branch(
        link.is_exp | link.is_softplus,
        WideParameter(restored, restored * log_slope, log_slope),
        WideParameter(as_is, ONE, ONE / as_is),
    )
