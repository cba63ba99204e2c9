"""Gamma functions, less their leading terms.

The leading terms are what cancels in a likelihood at large arguments, so the families combine those by hand.
What is left is small and smooth in u = 1/x, and one polynomial covers all of x >= 1 with no branch.
"""

from fusednll.formulas.expression import Value
from fusednll.formulas.functions import function
from fusednll.formulas.operations import LOG_2PI, TINY, fma, log, polynomial, rarely, select


@function()
def stirling_remainder(u: Value) -> Value:
    """lgamma(x) - ((x - 1/2) log x - x + log(2 pi) / 2)"""
    return u * polynomial("Stirling", fma(2, u, -1))


@function()
def scaled_digamma_remainder(u: Value) -> Value:
    """x (digamma(x) - log x)"""
    return polynomial("Digamma", fma(2, u, -1))


@function()
def digamma_remainder(u: Value) -> Value:
    """digamma(x) - log x"""
    return u * scaled_digamma_remainder(u)


@function()
def half_step_remainder(u: Value) -> Value:
    """lgamma(x) - lgamma(x + 1/2) + log(x) / 2"""
    return u * polynomial("HalfStep", fma(2, u, -1))


@function()
def half_step_remainder_slope(u: Value) -> Value:
    """Its derivative in x."""
    return u * u * polynomial("HalfStepSlope", fma(2, u, -1))


@function()
def log_factorial(x: Value) -> Value:
    """lgamma(x + 1), for x >= 0."""
    n = x + 1
    return fma(x + 0.5, log(n), -n) + (LOG_2PI / 2 + stirling_remainder(1 / n))


@function()
def log_factorial_slope(x: Value) -> Value:
    """digamma(x + 1), for x >= 0."""
    n = x + 1
    return log(n) + digamma_remainder(1 / n)


@function()
def factorial_base(x: Value) -> Value:
    """For x >= 0, lgamma(x + 1) = x log x - x + log(2 pi base) / 2 + remainder, with this base >= 1."""
    return select(x < 1, x + 1, x)


@function()
def factorial_remainder(x: Value) -> Value:
    """That remainder, which is between -1 and 1."""
    base = factorial_base(x)
    rest = stirling_remainder(1 / base) - select(x < 1, 1, 0)
    fractional = (x > TINY) & (x < 1)
    return rarely(fractional, fma(x, log(base / x), rest), rest, is_rare=False)
