"""Sines, and the modified Bessel functions that normalise densities on the circle."""

import math

from fusednll.formulas.expression import Record, Value
from fusednll.formulas.functions import function
from fusednll.formulas.operations import (
    INTEGER_STEP,
    chebyshev,
    fma,
    log,
    nearest_integer,
    polynomial,
    select,
)


class HalfAngle(Record):
    """Sine and cosine of half an angle, up to a common sign."""

    sine: Value
    cosine: Value


@function()
def half_angle(angle: Value) -> HalfAngle:
    # Rounding the angle to turns moves it by an ulp, which is all the precision it had. The rest is exact.
    turns = angle * (1 / math.tau)
    f = select(abs(turns) < INTEGER_STEP / 2, turns - nearest_integer(turns), turns * 0)
    square = f * f
    return HalfAngle(f * polynomial("SinPi", square), polynomial("CosPi", square))


@function()
def bessel_argument(k: Value) -> Value:
    """The u that the next two take, for k >= 0."""
    return 4 / (4 + k)


@function()
def log_scaled_i0(u: Value) -> Value:
    """log I0(k) - k"""
    return fma(0.5, log(u), chebyshev("BesselLog", fma(2, u, -1)))


@function()
def bessel_ratio_shortfall(u: Value) -> Value:
    """1 - I1(k) / I0(k)"""
    return u * chebyshev("BesselRatio", fma(2, u, -1))
