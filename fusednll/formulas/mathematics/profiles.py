"""The parts of PoissonMultinomial that its steps share.

csrc/cuda/profiles.cuh has shorter forms of the two for ordinary values, for a GPU's float32.
"""

from fusednll.formulas.expression import Record, Value
from fusednll.formulas.functions import function
from fusednll.formulas.mathematics.links import Linking
from fusednll.formulas.mathematics.stirling import stirling_remainder
from fusednll.formulas.operations import LOG_2PI, exp, fma, log, select


class OrdinaryRate(Record):
    """A parameter after its link, the link's slope, and the parameter's reciprocal."""

    value: Value
    slope: Value
    inverse: Value


@function()
def ordinary_rate(raw: Value, value: Value, slope: Value, link: Linking) -> OrdinaryRate:
    """For a caller to whom a subnormal number is as good as 0."""
    return OrdinaryRate(value, slope, 1 / value)


@function()
def times_exp(x: Value, exponent: Value) -> Value:
    """x exp(exponent), where that fits though exp(exponent) may not. Adding logarithms would lose digits."""
    root = exp(0.5 * exponent)
    return x * root * root


@function()
def ordinary_poisson_loss(mean: Value, y: Value) -> Value:
    """mean - y log(mean) + lgamma(y + 1), where mean / (y + 1) is a normal number or y is 0.

    `Stirling` in fusednll/families/poisson.py derives it.
    """
    n = y + 1
    inverse_n = 1 / n
    q = mean * inverse_n
    misfit = fma(y, (q - 1) - log(q), q - 1)
    return select(y == 0, mean, misfit + fma(0.5, log(n), LOG_2PI / 2) + stirling_remainder(inverse_n))
