"""exp and log, right over the whole range. csrc/math/elementary.h explains them."""

import math

import triton.language as tl

from fusednll.backends.triton.arithmetic import (
    at_least,
    at_most,
    fma,
    nearest_integer,
    scale,
    split,
)
from fusednll.backends.triton.language import device_function
from fusednll.backends.triton.polynomials import polynomial, table

LOG_2 = tl.constexpr(math.log(2))

_EXP, _LOG = table("Exp"), table("Log")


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
    return scale(fma(fma(polynomial(_EXP, r), r, 1.0), r, 1.0), n)


@device_function
def log(x: tl.tensor) -> tl.tensor:
    mantissa, exponent = split(x)
    f = mantissa - 1
    return fma(exponent, LOG_2, fma(-f * f, polynomial(_LOG, f), f))
