"""exp, log and sine, right over the whole range. csrc/math/elementary.h explains them."""

import math
from typing import NamedTuple

import triton.language as tl

from fusednll.backends.triton.arithmetic import (
    anywhere,
    at_least,
    at_most,
    divide,
    fma,
    integer_step,
    nearest_integer,
    out_of_range,
    scale,
    split,
)
from fusednll.backends.triton.language import device_function
from fusednll.backends.triton.polynomials import polynomial, table

LOG_2 = tl.constexpr(math.log(2))
LOG_2PI = tl.constexpr(math.log(math.tau))
_TURNS_PER_RADIAN = tl.constexpr(1 / math.tau)

_EXP, _LOG, _SOFTPLUS, _SIN_PI, _COS_PI = map(table, ("Exp", "Log", "Softplus", "SinPi", "CosPi"))


@device_function
def exp_curve(r: tl.tensor) -> tl.tensor:
    """(exp(r) - 1 - r) / r^2, for |r| <= log(2) / 2."""
    return polynomial(_EXP, r)


@device_function
def exp(x: tl.tensor) -> tl.tensor:
    in_double: tl.constexpr = x.dtype == tl.float64
    # The high part of log 2 has so few bits that its product with n is exact, with or without FMA.
    log_2_high: tl.constexpr = 0.6931471803691238 if in_double else 0.693145751953125
    log_2_low: tl.constexpr = 1.9082149292705877e-10 if in_double else 1.4286068203094173e-6
    limit: tl.constexpr = 760.0 if in_double else 110.0  # exp is 0 or inf beyond it.
    x = at_most(at_least(x, -limit), limit)
    n = nearest_integer(x * (1 / LOG_2))
    r = fma(n, -log_2_low, fma(n, -log_2_high, x))
    return scale(fma(fma(exp_curve(r), r, 1.0), r, 1.0), n)


@device_function
def log(x: tl.tensor) -> tl.tensor:
    mantissa, exponent = split(x)
    f = mantissa - 1
    return fma(exponent, LOG_2, fma(-f * f, polynomial(_LOG, f), f))


@device_function
def log_or(x: tl.tensor, careful: tl.constexpr, factors: tl.tuple) -> tl.tensor:
    """log x, for an x that may have under- or overflowed. There `careful(*factors)` gives it."""
    lost = out_of_range(x)
    result = log(x)
    if anywhere(lost):
        result = tl.where(lost, careful(*factors), result)
    return result


class Log1p(NamedTuple):
    value: tl.tensor  # log(1 + x)
    shortfall: tl.tensor  # x - log(1 + x)
    near_zero: tl.tensor


@device_function
def log1p(x: tl.tensor, one_plus_x: tl.tensor) -> Log1p:
    """`one_plus_x` is passed too, because a caller often knows it better than 1 + x when x is near -1."""
    near_zero = (x > -0.25) & (x < 0.5)
    mantissa, exponent = split(one_plus_x)
    f = tl.where(near_zero, x, mantissa - 1)
    curve = f * f * polynomial(_LOG, f)
    value = fma(tl.where(near_zero, 0.0, exponent), LOG_2, f - curve)
    return Log1p(value, tl.where(near_zero, curve, x - value), near_zero)


@device_function
def log1p_or(
    x: tl.tensor, one_plus_x: tl.tensor, lost: tl.tensor, careful: tl.constexpr, factors: tl.tuple
) -> Log1p:
    """As `log_or`, where `lost` says that 1 + x cannot be trusted."""
    value, shortfall, near_zero = log1p(x, one_plus_x)
    lost &= ~near_zero
    if anywhere(lost):
        value = tl.where(lost, careful(*factors), value)
        shortfall = tl.where(lost, x - value, shortfall)
    return Log1p(value, shortfall, near_zero)


class Softplus(NamedTuple):
    value: tl.tensor  # log(1 + exp x)
    slope: tl.tensor  # The logistic function.


@device_function
def softplus(x: tl.tensor) -> Softplus:
    e = exp(-tl.abs(x))
    return Softplus(
        fma(e, polynomial(_SOFTPLUS, e), at_least(x, 0.0)), divide(tl.where(x < 0, e, 1.0), 1 + e)
    )


@device_function
def half_angle(angle: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Sine and cosine of half an angle, up to a common sign."""
    turns = angle * _TURNS_PER_RADIAN
    f = tl.where(tl.abs(turns) < integer_step(angle.dtype) / 2, turns - nearest_integer(turns), turns * 0)
    return f * polynomial(_SIN_PI, f * f), polynomial(_COS_PI, f * f)
