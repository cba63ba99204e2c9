"""Pieces of the formulas, written so that autograd's derivatives cancel no more than the values do.

Both sides of a `where` are differentiated, so each is given harmless values where the other one is used.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fusednll.backends.reference.parameter import Parameter
from fusednll.backends.reference.wide import Wide

LOG_2PI = math.log(2 * math.pi)
STIRLING_FROM = 8  # From here on, these terms of Stirling's series are all that float64 holds.
STIRLING_TERMS = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)
_SMALL_RATIO = 0.25
_ATANH = tuple(1 / odd for odd in range(3, 23, 2))
_EXP = tuple(1 / math.factorial(power) for power in range(2, 14))
_HANKEL_FROM = 20
_HANKEL = tuple(math.comb(2 * j, j) ** 2 * math.factorial(j) / 32**j for j in range(28))
_ANGLES = 24  # The midpoint rule on so many is exact to float64 below _HANKEL_FROM.


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    total = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


def stirling_series(x: Tensor) -> Tensor:
    """lgamma(x) - (x - 1/2) log x + x - log(2 pi) / 2, for x of at least STIRLING_FROM."""
    inverse = 1 / x
    return inverse * _polynomial(inverse * inverse, STIRLING_TERMS)


def stirling_remainder(x: Tensor) -> Tensor:
    """The same from x = 1 on, by recurrence. Taken from lgamma, its derivative would cancel."""
    total = stirling_series(x + (STIRLING_FROM - 1))
    for shift in range(STIRLING_FROM - 1):
        shifted = x + shift
        total = total + ((shifted + 0.5) * (1 / shifted).log1p() - 1)
    return torch.where(x < STIRLING_FROM, total, stirling_series(x))


def capped(x: Wide) -> Tensor:
    """The value, for a term that has reached its limit long before the cap."""
    return x.where(~(x.value > 1e18), 1e18).value


def _shortfall(ratio: Wide) -> tuple[Tensor, Tensor]:
    """Where the ratio t is small, and there 1 - log1p(t) / t, from the series of atanh."""
    is_small = ratio.value.abs() < _SMALL_RATIO
    t = ratio.where(is_small, 0.0).value
    w = t / (2 + t)
    return is_small, w - 2 * w * w / (2 + t) * _polynomial(w * w, _ATANH)


def compounded(x: Wide, steps: Wide) -> Tensor:
    """steps * log1p(x / steps), which tends to x."""
    ratio = x / steps
    is_small, shortfall = _shortfall(ratio)
    near = x.where(is_small, 0.0).value * (1 - shortfall)
    return torch.where(is_small, near, steps.where(~is_small, 0.0).value * (ratio + 1).log())


def deviance(count: Wide, excess: Wide, ratio: Wide) -> Tensor:
    """excess - count * log(ratio), where the ratio is 1 + excess / count."""
    is_small, shortfall = _shortfall(excess / count)
    far = excess.value - count.where(~is_small, 0.0).value * ratio.log()
    return torch.where(is_small, excess.value * shortfall, far)


def exp_above_tangent(x: Tensor) -> Tensor:
    """exp(x) - 1 - x"""
    is_small = x.abs() < _SMALL_RATIO
    small = torch.where(is_small, x, 0)
    return torch.where(is_small, small * small * _polynomial(small, _EXP), x.exp() - 1 - x)


def is_near_one(k: Parameter) -> Tensor:
    return k.less_one().abs() < 0.5


def weibull_hazard(ratio: Wide, k: Parameter) -> Tensor:
    """ratio^k. Near k = 1 the first power stays out of exp, which magnifies the rounding of its argument."""
    is_near, log_ratio = is_near_one(k), ratio.log()
    # Beyond the clamp, the result has under- or overflowed all the same.
    exponent = (k.less_one_where(is_near) * log_ratio).clamp(
        max=math.log(torch.finfo(log_ratio.dtype).max) - 1
    )
    near = (ratio.where(is_near, 1.0) * Wide.of(exponent.exp())).value
    return torch.where(is_near, near, k.times(torch.where(is_near, 0, log_ratio)).exp())


def log_scaled_bessel(k: Wide) -> Tensor:
    """log(I0(k)) - k. The derivative of torch's `i0e` is a difference that cancels as k grows."""
    is_large = k.value > _HANKEL_FROM
    small, large = k.where(~is_large, 0.0).value, k.where(is_large, _HANKEL_FROM)
    half_angles = (torch.arange(_ANGLES, dtype=small.dtype, device=small.device) + 0.5) * (
        math.pi / 2 / _ANGLES
    )
    integral = (small.unsqueeze(-1) * (-2 * half_angles.sin() ** 2)).exp().mean(-1)
    series = _polynomial(large.inverse().value, _HANKEL).log() - (large.log() + LOG_2PI) / 2
    return torch.where(is_large, series, integral.log())
