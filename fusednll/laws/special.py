"""Special functions on torch's and scipy's, mended where those fail in a tail or at a large argument."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fusednll.backends.reference.special import LOG_2PI, capped, deviance, stirling_remainder
from fusednll.backends.reference.wide import Wide
from fusednll.laws import host

# Beyond this concentration, torch's and scipy's series for the gamma function's lower tail stop too soon.
LARGE_GAMMA = 1e5


def normal_tail(z: Tensor, upper: bool = False) -> Tensor:
    """torch's `ndtr` goes through erf, and is 0 from z = -8.3 on."""
    return torch.special.erfc((z if upper else -z) / math.sqrt(2)) / 2


def normal_density(z: Tensor) -> Tensor:
    return (-(z * z + LOG_2PI) / 2).exp()


def _signed_deviation(a: Tensor, x: Tensor) -> Tensor:
    """For x near a: eta, where eta^2 / 2 = t - log1p(t) at t = x / a - 1. Its sign is t's."""
    t = (x - a) / a
    w = t / (2 + t)
    return (
        t
        * (
            2 / (2 + t) - 4 * w / (2 + t) ** 2 * (1 / 3 + w * w * (1 / 5 + w * w * (1 / 7 + w * w / 9)))
        ).sqrt()
    )


def gamma_tail(a: Tensor, x: Tensor, upper: bool) -> Tensor:
    """The regularised incomplete gamma function. It has a derivative in x only."""
    is_large, is_one = a > LARGE_GAMMA, a == 1
    is_end = (x == math.inf) | ((x == 0) & (a > 0) & ~is_one)  # Torch's derivative is NaN there.
    # At a = 1 and x = 0 it is too, but the slope is not 0.
    inner = torch.where(is_large | is_end | (is_one & (x == 0)), 1, x)
    plain = (torch.special.gammaincc if upper else torch.special.gammainc)(torch.where(is_large, 1, a), inner)
    plain = torch.where(is_one & (x == 0), (-x).exp() if upper else -(-x).expm1(), plain)

    # Temme's uniform expansion. A seventh away from a, the nearer tail has underflowed.
    large = torch.where(is_large, a, LARGE_GAMMA)
    eta = _signed_deviation(large, torch.where(is_large, x, large).clamp(large * 0.85, large * 1.15))
    terms = (
        -1 / 3
        + eta * (1 / 12 - eta * (2 / 135 - eta * (1 / 864 + eta / 2835)))
        - (1 / 540 + eta / 288) / large
    )
    z = eta * large.sqrt()
    shift = normal_density(z) * terms / large.sqrt()
    expanded = normal_tail(z, upper) + (shift if upper else -shift)
    return torch.where(
        is_end & ~a.isnan(), ((x == 0) == upper).to(x.dtype), torch.where(is_large, expanded, plain)
    )


def gamma_weight(a: Tensor, x: Tensor) -> Tensor:
    """x^a exp(-x) / Gamma(a + 1): the Poisson probability of a at the mean x."""
    large = a.clamp(min=1)
    misfit = deviance(Wide.of(large), Wide.of(x - large), Wide.of(x) / Wide.of(large))
    by_stirling = misfit + (large.log() + LOG_2PI) / 2 + stirling_remainder(large)
    return torch.where(a < 1, torch.xlogy(a, x) - x - torch.lgamma(a + 1), -by_stirling).exp()


def gamma_entropy(concentration: Wide) -> Tensor:
    """At a rate of 1."""
    value = capped(concentration).clamp(min=torch.finfo(concentration.mantissa.dtype).tiny)
    is_large = value > 1e3  # The plain form cancels.
    a, inverse = torch.where(is_large, 1, value), 1 / value.clamp(min=1)
    plain = a + torch.lgamma(a) + (1 - a) * torch.digamma(a)
    series = (1 + LOG_2PI + concentration.log()) / 2 - inverse * (1 / 3 + inverse * (1 / 12 + inverse / 90))
    return torch.where(is_large, series, plain)


def beta_tail(a: Tensor, b: Tensor, x: Tensor, upper: Tensor, lacks: str) -> Tensor:
    """The regularised incomplete beta function, or its complement where `upper`. It has no derivative."""
    return host.on_host(_beta_tail, a, b, x, upper.to(x.dtype), lacks=lacks)


def _beta_tail(a: Any, b: Any, x: Any, upper: Any) -> Any:
    from scipy import special

    a, b, x, upper = np.broadcast_arrays(a, b, x, upper != 0)
    # scipy takes ever longer as both grow, and then gives NaN. By then the logit is Normal but for its skew.
    is_large, result = np.minimum(a, b) > 1e9, np.empty(x.shape)
    lower = special.betainc(a[~is_large], b[~is_large], x[~is_large])
    result[~is_large] = np.where(upper[~is_large], 1 - lower, lower)
    cancels = upper & ~is_large & ~(result > 1e-3)  # Only there, since it is many times slower.
    result[cancels] = special.betaincc(a[cancels], b[cancels], x[cancels])
    a, b, x, upper = (each[is_large] for each in (a, b, x, upper))
    with np.errstate(divide="ignore"):
        spread = np.sqrt(1 / a + 1 / b)
        w = ((np.log(x / (1 - x) * (b / a)) + (1 / a - 1 / b) / 2) / spread).clip(-40, 40)
    z = w - (1 / b - 1 / a) / spread * (w * w - 1) / 6
    result[is_large] = special.ndtr(np.where(upper, -z, z))
    return result


def log_half_step(x: Tensor) -> Tensor:
    """lgamma(x + 1/2) - lgamma(x), which cancels as it stands. Stirling's formula is applied one step up."""
    up = x + 1
    remainders = stirling_remainder(up + 0.5) - stirling_remainder(up)
    return up.log() / 2 + (up * (0.5 / up).log1p() - 0.5) + remainders - (0.5 / x).log1p()
