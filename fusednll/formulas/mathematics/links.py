"""From a parameter's raw value to the parameter, its logarithm, and their slopes."""

from fusednll.formulas.expression import Double, Flag, Record, Value
from fusednll.formulas.functions import function
from fusednll.formulas.mathematics.logarithms import log1p, softplus, softplus_from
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

# Below this, softplus and the sigmoid are exp even in float64.
_IS_EXP_BELOW = -40


class Linking(Record):
    """A parameter's link, and the floor that is added after it."""

    is_exp: Flag
    is_softplus: Flag
    is_sigmoid: Flag
    has_floor: Flag
    has_small_floor: Flag
    floor: Double


class Linked(Record):
    """A function of the raw value, and its derivative."""

    value: Value
    slope: Value


@function()
def sigmoid_from(raw: Value, e: Value) -> Linked:
    """For a caller that has e = exp(-|raw|)."""
    larger = 1 / (1 + e)
    smaller = e * larger
    return Linked(select(raw < 0, smaller, larger), smaller * larger)


@function()
def linked(raw: Value, link: Linking) -> Linked:
    # One exponential serves every link, which keeps a loop small that only learns the link as it runs.
    power = exp(branch(link.is_exp, raw, -abs(raw)))
    soft, share = softplus_from(raw, power), sigmoid_from(raw, power)
    bare, slope = branch(
        link.is_exp,
        (power, power),
        branch(
            link.is_softplus,
            (soft.value, soft.slope),
            branch(link.is_sigmoid, (share.value, share.slope), (raw, 1)),
        ),
    )
    return Linked(branch(link.has_floor, bare + rounded(link.floor), bare), slope)


@function(seldom=True)
def log_above_small_floor(raw: Value, value: Value, link: Linking) -> Linked:
    """Adds the floor in logarithms."""
    bare, is_exp, opposite = value - rounded(link.floor), raw < _IS_EXP_BELOW, softplus(-raw)
    log_bare, log_slope = branch(
        link.is_exp,
        (raw, 1),
        branch(
            link.is_sigmoid,
            (-opposite.value, opposite.slope),
            (select(is_exp, raw, quick_log(bare)), select(is_exp, 1, softplus(raw).slope / bare)),
        ),
    )
    log_floor = log_of_double(link.floor)
    lead = log_bare - log_floor
    return Linked(
        at_least(log_bare, log_floor) + softplus(-abs(lead)).value, log_slope * softplus(lead).slope
    )


def _unless_exp(
    raw: Value, value: Value, link: Linking, of_exp: Value | float, general: Value, may_underflow: Flag
) -> Value:
    # Wherever the parameter may under- or overflow, it is exp(raw).
    with_exp = branch(link.has_floor, select(value > HUGE, of_exp, general), of_exp)
    with_others = select(raw < _IS_EXP_BELOW, of_exp, general)
    return branch(link.is_exp, with_exp, branch(may_underflow & ~link.has_floor, with_others, general))


@function()
def log_of_sigmoid(raw: Value, value: Value, link: Linking) -> Value:
    """Not from the value alone, which has lost its distance from 1."""
    opposite = softplus(-raw)
    return branch(link.has_floor, log1p(rounded(link.floor) - opposite.slope, value).value, -opposite.value)


@function()
def linked_log(raw: Value, value: Value, link: Linking) -> Value:
    plain = quick_log(value, is_normal=link.is_exp | link.is_softplus)
    return branch(
        link.has_small_floor,
        log_above_small_floor(raw, value, link).value,
        branch(
            link.is_sigmoid,
            log_of_sigmoid(raw, value, link),
            _unless_exp(raw, value, link, raw, plain, link.is_softplus),
        ),
    )


@function()
def linked_log_slope(raw: Value, value: Value, slope_over_value: Value, link: Linking) -> Value:
    return branch(
        link.has_small_floor,
        log_above_small_floor(raw, value, link).slope,
        _unless_exp(raw, value, link, 1, slope_over_value, link.is_softplus | link.is_sigmoid),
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
    unsaturated = wide(linked_log_slope(raw, value, slope / value, link))
    # A sigmoid's slope underflows at its upper end too.
    log_slope = branch(
        link.is_sigmoid, select_wide(-raw < _IS_EXP_BELOW, wide_exp(-raw) / as_is, unsaturated), unsaturated
    )
    return branch(
        link.is_exp | link.is_softplus | link.is_sigmoid,
        WideParameter(restored, restored * log_slope, log_slope),
        WideParameter(as_is, ONE, ONE / as_is),
    )
