"""The standard normal distribution's tails, and the error function."""

import math

from fusednll.formulas.expression import Record, Value
from fusednll.formulas.functions import function
from fusednll.formulas.mathematics.logarithms import log1p
from fusednll.formulas.operations import LOG_2PI, exp, fma, polynomial, select


@function()
def normal_log_density(z: Value) -> Value:
    return fma(-0.5 * z, z, -LOG_2PI / 2)


@function()
def normal_hazard(z: Value) -> Value:
    """The density at z over P(Z > z), for z >= 0. It tends to z, so neither's underflow matters."""
    u = 4 / (4 + z)
    return fma(u, polynomial("Hazard", fma(2, u, -1)), z)


class LogCdf(Record):
    """The logarithm of a distribution function, and its derivative."""

    value: Value
    slope: Value


@function()
def log_ndtr(z: Value) -> LogCdf:
    """log P(Z <= z). Both fields keep their relative accuracy in both tails."""
    is_low, log_density, hazard = z < 0, normal_log_density(z), normal_hazard(abs(z))
    density = exp(log_density)
    beyond = density / hazard  # P(Z > |z|)
    # One logarithm serves both sides: that of the hazard, or of 1 - beyond.
    argument = select(is_low, hazard, 1 - beyond)
    logarithm = log1p(select(is_low, hazard - 1, -beyond), argument).value
    return LogCdf(
        select(is_low, log_density - logarithm, logarithm), select(is_low, hazard, density / argument)
    )


@function()
def erf(x: Value) -> Value:
    size = abs(x)
    near_one = 1 - exp(-x * x) * math.sqrt(2 / math.pi) / normal_hazard(size * math.sqrt(2))
    return select(size < 1, x * polynomial("Erf", x * x), select(x < 0, -near_one, near_one))
