"""x^e for any x and e, with torch's values and derivatives at 0 and below."""

import math

from fusednll.formulas.expression import Value
from fusednll.formulas.functions import function
from fusednll.formulas.operations import INTEGER_STEP, exp, log, nearest_integer, rarely, select


@function()
def fraction(x: Value) -> Value:
    """What is left of x after the nearest integer. A large number counts as whole."""
    return select(abs(x) < INTEGER_STEP / 2, x - nearest_integer(x), x * 0)


@function()
def log_size(x: Value) -> Value:
    """log |x|, which the next three share."""
    return log(abs(x))


@function()
def power(x: Value, log_x: Value, e: Value) -> Value:
    size = exp(select((e == 0) | (log_x == 0), 0, e * log_x))
    of_negative = select(fraction(e) == 0, select(fraction(e / 2) == 0, size, -size), math.nan)
    return rarely(x < 0, of_negative, size, is_rare=False)


@function()
def power_slope(x: Value, log_x: Value, e: Value) -> Value:
    """The derivative in x."""
    return select(e == 0, 0, e * power(x, log_x, e - 1))


@function()
def exponent_slope(x: Value, log_x: Value, e: Value, result: Value) -> Value:
    """The derivative in e."""
    return select((x == 0) & (e >= 0), 0, result * select(x < 0, math.nan, log_x))
