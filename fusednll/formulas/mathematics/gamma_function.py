"""The gamma function itself, for formulas that have not combined its leading terms by hand."""

import math

from fusednll.formulas.expression import Record, Value
from fusednll.formulas.functions import function
from fusednll.formulas.mathematics.powers import fraction
from fusednll.formulas.mathematics.stirling import digamma_remainder, stirling_remainder
from fusednll.formulas.operations import LOG_2PI, fma, log, polynomial, rarely, select


class LogGamma(Record):
    """lgamma(x) and digamma(x)."""

    value: Value
    slope: Value


@function(seldom=True)
def reflected(x: Value, of_one_minus_x: LogGamma) -> LogGamma:
    """Gamma(x) Gamma(1 - x) = pi / sin(pi x)"""
    f = fraction(x)
    sine, cosine = f * polynomial("SinPi", f * f), polynomial("CosPi", f * f)
    return LogGamma(
        math.log(math.pi) - log(abs(sine)) - of_one_minus_x.value,
        select(f == 0, math.nan, of_one_minus_x.slope - math.pi * cosine / sine),
    )


@function()
def log_gamma(x: Value) -> LogGamma:
    # Stirling's series takes numbers from 1 on.
    is_low, is_negative = x < 1, x < 0
    n = select(is_low, 1 + abs(x), x)
    log_n, inverse = log(n), 1 / n
    value = fma(n - 0.5, log_n - 1, (LOG_2PI - 1) / 2) + stirling_remainder(inverse)
    slope = log_n + digamma_remainder(inverse)
    stepped_value, stepped_slope = rarely(
        is_low, (value - log(x), slope - 1 / x), (value, slope), is_rare=False
    )
    mirror = reflected(x, LogGamma(value, slope))
    result = rarely(is_negative, (mirror.value, mirror.slope), (stepped_value, stepped_slope), is_rare=False)
    return LogGamma(*result)
