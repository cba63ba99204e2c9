"""Gamma and Bessel functions, less their leading terms, as in csrc/math/special.h. Here u = 1/x."""

from typing import NamedTuple

import triton.language as tl

from fusednll.backends.triton.arithmetic import anywhere, divide, fma, tiny
from fusednll.backends.triton.elementary import LOG_2PI, log
from fusednll.backends.triton.language import device_function
from fusednll.backends.triton.polynomials import chebyshev, polynomial, table

_STIRLING, _DIGAMMA = table("Stirling"), table("Digamma")
_HALF_STEP, _HALF_STEP_SLOPE = table("HalfStep"), table("HalfStepSlope")
_BESSEL_LOG, _BESSEL_RATIO = table("BesselLog"), table("BesselRatio")


@device_function
def _reciprocal_series(fit: tl.constexpr, u: tl.tensor) -> tl.tensor:
    return polynomial(fit, fma(u, 2.0, -1.0))


@device_function
def stirling_remainder(u: tl.tensor) -> tl.tensor:
    """lgamma(x) - ((x - 1/2) log x - x + log(2 pi) / 2)"""
    return u * _reciprocal_series(_STIRLING, u)


@device_function
def digamma_remainder(u: tl.tensor) -> tl.tensor:
    """digamma(x) - log x"""
    return u * _reciprocal_series(_DIGAMMA, u)


@device_function
def half_step_remainder(u: tl.tensor) -> tl.tensor:
    """lgamma(x) - lgamma(x + 1/2) + log(x) / 2"""
    return u * _reciprocal_series(_HALF_STEP, u)


@device_function
def half_step_remainder_slope(u: tl.tensor) -> tl.tensor:
    """Its derivative in x."""
    return u * u * _reciprocal_series(_HALF_STEP_SLOPE, u)


@device_function
def log_factorial(x: tl.tensor) -> tl.tensor:
    """lgamma(x + 1), for x >= 0."""
    n = x + 1
    return fma(x + 0.5, log(n), -n) + (stirling_remainder(divide(1.0, n)) + LOG_2PI / 2)


@device_function
def log_factorial_slope(x: tl.tensor) -> tl.tensor:
    """digamma(x + 1), for x >= 0."""
    return log(x + 1) + digamma_remainder(divide(1.0, x + 1))


class StirlingSplit(NamedTuple):
    """lgamma(x + 1) = x log x - x + log(2 pi base) / 2 + remainder, with base >= 1 and |remainder| < 1."""

    base: tl.tensor
    remainder: tl.tensor


@device_function
def stirling_split(x: tl.tensor) -> StirlingSplit:
    base = tl.where(x < 1, x + 1, x)
    remainder = stirling_remainder(divide(1.0, base)) - tl.where(x < 1, 1.0, 0.0)
    fractional = (x > tiny(x.dtype)) & (x < 1)
    if anywhere(fractional):
        remainder = tl.where(fractional, fma(x, log(divide(base, x)), remainder), remainder)
    return StirlingSplit(base, remainder)


@device_function
def bessel(k: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """log I0(k) - k and 1 - I1(k) / I0(k), for k >= 0."""
    u = divide(4.0, 4 + k)
    x = fma(u, 2.0, -1.0)
    return fma(log(u), 0.5, chebyshev(_BESSEL_LOG, x)), u * chebyshev(_BESSEL_RATIO, x)
