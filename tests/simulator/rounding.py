"""Arithmetic that rounds once, in any of the modes RN (nearest), RZ (to zero), RM (down) and RP (up)."""

import math
from fractions import Fraction

import numpy as np

MODES = ("RN", "RZ", "RM", "RP")


def flush(x):
    """Subnormals become zeros of their sign."""
    return np.where(np.abs(x) < np.finfo(x.dtype).tiny, np.copysign(0, x), x)


def _two_sum(a, b):
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _odd_sum(a, b):
    """a + b, or if that is inexact its neighbour whose last bit is set, which is safe to round again."""
    total, error = _two_sum(a, b)
    bits = total.view(np.int64)
    inexact = np.abs(error) > 0
    too_large = inexact & (np.signbit(error) != np.signbit(total))
    return ((bits - too_large) | inexact).view(np.float64)


def sum_to_narrow(a, b, mode):
    """A double that rounds to float32, or anything shorter, as the exact sum of two doubles would."""
    total = -(-a - b) if mode == "RM" else a + b  # Rounding down, x - x is -0.
    # Only a sum that lands on a float32, or halfway between two, can have lost what decides the rounding.
    (doubtful,) = (total.view(np.int64) & 0xFFFFFFF == 0).nonzero()
    if doubtful.size:
        a, b = (x[doubtful] if x.size > 1 else x for x in (a, b))
        total[doubtful] = np.copysign(_odd_sum(a, b), total[doubtful])
    return total


def narrow(x, dtype, mode):
    nearest = x.astype(dtype)
    if mode == "RN":
        return nearest
    if mode == "RZ":
        overshot, toward = np.abs(nearest) > np.abs(x), 0
    else:
        overshot, toward = (nearest > x, -np.inf) if mode == "RM" else (nearest < x, np.inf)
    return np.where(overshot, np.nextafter(nearest, dtype(toward)), nearest)


def bfloat16_bits(x):
    """Of the nearest bfloat16."""
    last_place = np.maximum(np.frexp(x)[1], -125) - 8
    rounded = np.ldexp(np.rint(np.ldexp(x, -last_place)), last_place)
    return (rounded.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)


def fma32(a, b, c, mode):
    return narrow(sum_to_narrow(np.multiply(a, b, dtype=np.float64), c, mode), np.float32, mode)


def _halves(x):
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _rational_fma(a, b, c, mode):
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    if exact == 0:
        return -(-a * b - c) if mode == "RM" else a * b + c
    try:
        nearest = float(exact)
    except OverflowError:
        nearest = math.inf if exact > 0 else -math.inf
    up = mode == "RP" or (mode == "RZ" and exact < 0)
    if mode != "RN" and (nearest < exact if up else nearest > exact):
        return math.nextafter(nearest, math.inf if up else -math.inf)
    return nearest


def fma64(a, b, c, mode):
    """Boldo and Melquiond's emulation, and rationals for directed rounding and at the ends of the range."""
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product_error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total, total_error = _two_sum(product, c)
    result = total + _odd_sum(total_error, product_error)

    settled = np.isfinite(result) & (np.abs(product) > 2.0**-900) & (mode == "RN")
    if not settled.all():
        a, b, c, product = np.broadcast_arrays(a, b, c, product)
        finite_factors = np.isfinite(a) & np.isfinite(b)
        exact_product = ~finite_factors | (a == 0) | (b == 0)
        plain = -(-product - c) if mode == "RM" else product + c
        result = np.where(settled, result, np.where(exact_product, plain, c))
        for i in np.flatnonzero(~settled & ~exact_product & np.isfinite(c)):
            result[i] = _rational_fma(float(a[i]), float(b[i]), float(c[i]), mode)
    return result
