"""Numbers with the compute type's precision, but no limit to their exponent.

A loss can be ordinary where a parameter, or a step on the way, under- or overflows. Families then redo those
steps in these numbers. They are slow, and belong on the careful side of a `rarely`.
"""

from fusednll.formulas.expression import Mask, Record, Value
from fusednll.formulas.functions import function
from fusednll.formulas.mathematics.logarithms import is_near_zero
from fusednll.formulas.mathematics.ranges import xmul
from fusednll.formulas.operations import (
    HUGE,
    INTEGER_STEP,
    LOG_2,
    MAX_EXPONENT,
    at_least,
    at_most,
    exp,
    fma,
    log,
    nearest_integer,
    polynomial,
    select,
    split,
    times_power_of_two,
)


class Wide(Record):
    """factor 2^exponent. The factor starts near 1, unless it is 0 or not finite."""

    factor: Value
    exponent: Value

    def __add__(self, other: "Wide") -> "Wide":
        return add(self, other)

    def __sub__(self, other: "Wide") -> "Wide":
        return subtract(self, other)

    def __mul__(self, other: "Wide") -> "Wide":
        return multiply(self, other)

    def __truediv__(self, other: "Wide") -> "Wide":
        return divide(self, other)


ONE, HALF = Wide(1, 0), Wide(0.5, 0)


@function()
def select_wide(condition: Mask, a: Wide, b: Wide) -> Wide:
    return Wide(select(condition, a.factor, b.factor), select(condition, a.exponent, b.exponent))


@function(seldom=True)
def wide(x: Value) -> Wide:
    size = abs(x)
    is_ordinary, parts = (size > 0) & (size <= HUGE), split(size)
    return select_wide(
        is_ordinary, Wide(select(x < 0, -parts.mantissa, parts.mantissa), parts.exponent), Wide(x, 0)
    )


@function(seldom=True)
def narrow(x: Wide) -> Value:
    """Rounds to the compute type."""
    reach = 2 * (MAX_EXPONENT - 1)
    return times_power_of_two(x.factor, at_most(at_least(x.exponent, -reach), reach))


@function(symbol="*", seldom=True)
def multiply(a: Wide, b: Wide) -> Wide:
    """0 where a is, even if b is infinite."""
    return Wide(xmul(a.factor, b.factor), a.exponent + b.exponent)


@function(symbol="/", seldom=True)
def divide(a: Wide, b: Wide) -> Wide:
    """0 where a is, even if b is 0."""
    return Wide(select(a.factor == 0, 0, a.factor / b.factor), a.exponent - b.exponent)


@function(symbol="+", seldom=True)
def add(a: Wide, b: Wide) -> Wide:
    # The exponent of 0 means nothing.
    follows_b = (a.factor == 0) | ((b.factor != 0) & (b.exponent > a.exponent))
    exponent = select(follows_b, b.exponent, a.exponent)
    total = narrow(Wide(a.factor, a.exponent - exponent)) + narrow(Wide(b.factor, b.exponent - exponent))
    return Wide(total, exponent)


@function(symbol="-", seldom=True)
def subtract(a: Wide, b: Wide) -> Wide:
    return a + Wide(-b.factor, b.exponent)


@function(seldom=True)
def wide_exp(x: Value) -> Wide:
    octaves = x * (1 / LOG_2)
    # A large number is whole already. An infinite one leaves a factor of 0 or infinity.
    size = abs(octaves)
    exponent = select(size < INTEGER_STEP / 2, nearest_integer(octaves), select(size <= HUGE, octaves, 0))
    return Wide(exp((octaves - exponent) * LOG_2), exponent)


@function(seldom=True)
def wide_log(x: Wide) -> Value:
    return fma(x.exponent, LOG_2, log(x.factor))


class WideLog1p(Record):
    """log(1 + x), and what it falls short of x by."""

    value: Wide
    shortfall: Wide


@function(seldom=True)
def wide_log1p(x: Wide, one_plus_x: Wide) -> WideLog1p:
    plain = narrow(x)
    curve = x * x * Wide(polynomial("Log", plain), 0)
    logarithm = wide(wide_log(one_plus_x))
    near_zero = is_near_zero(plain)
    other = x - select_wide(near_zero, curve, logarithm)
    return WideLog1p(select_wide(near_zero, other, logarithm), select_wide(near_zero, curve, other))
