"""log(1 + x), exp(x) - 1 and softplus, without cancellation."""

from fusednll.formulas.expression import Mask, Record, Value
from fusednll.formulas.functions import function
from fusednll.formulas.mathematics.ranges import out_of_range
from fusednll.formulas.operations import (
    LOG_2,
    at_least,
    exp,
    fma,
    log,
    polynomial,
    rarely,
    select,
    split,
    tame_divide,
)


def log_or(x: Value, careful: Value) -> Value:
    return rarely(out_of_range(x), careful, log(x))


@function()
def is_near_zero(x: Value) -> Mask:
    """Where log(1 + x) is taken from x."""
    return (x > -0.25) & (x < 0.5)


class Log1p(Record):
    """log(1 + x), and what it falls short of x by."""

    value: Value
    shortfall: Value


@function()
def log1p(x: Value, one_plus_x: Value) -> Log1p:
    """`one_plus_x` is passed too, because a caller often knows it better than 1 + x when x is near -1."""
    near_zero, parts = is_near_zero(x), split(one_plus_x)
    f = select(near_zero, x, parts.mantissa - 1)
    curve = f * f * polynomial("Log", f)
    value = fma(select(near_zero, 0, parts.exponent), LOG_2, f - curve)
    return Log1p(value, select(near_zero, curve, x - value))


@function()
def expm1(x: Value, exp_x: Value) -> Value:
    """exp(x) - 1, for a caller that has exp(x)."""
    return select(abs(x) < LOG_2 / 2, fma(x * x, polynomial("Exp", x), x), exp_x - 1)


class Softplus(Record):
    """log(1 + exp x) and its derivative, the logistic function."""

    value: Value
    slope: Value


@function()
def softplus_from(x: Value, e: Value) -> Softplus:
    """For a caller that has e = exp(-|x|)."""
    return Softplus(
        fma(e, polynomial("Softplus", e), at_least(x, 0)), tame_divide(select(x < 0, e, 1), 1 + e)
    )


@function()
def softplus(x: Value) -> Softplus:
    return softplus_from(x, exp(-abs(x)))
