"""Families as users write them with `@fn.family`. The peer of each is the same function."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

import fusednll as fn
from benchmarks import formulas
from benchmarks.likelihoods import Family, of_values
from benchmarks.workload import chance
from fusednll.bench.dropins import Sampler, counts, positive, real

POWER = 1.3
LAST_SEEN = 1.5


@fn.family(scale=constraints.positive)
def Gumbel(loc: Tensor, scale: Tensor, y: Tensor) -> Tensor:
    z = (y - loc) / scale
    return z + torch.exp(-z) + scale.log()


@fn.family(mean=constraints.positive, y=constraints.nonnegative)
def Tweedie(mean: Tensor, y: Tensor) -> Tensor:
    return mean ** (2 - POWER) / (2 - POWER) - y * mean ** (1 - POWER) / (1 - POWER)


@fn.family(scale=constraints.positive, shape=constraints.positive, y=constraints.positive)
def CensoredWeibull(scale: Tensor, shape: Tensor, y: Tensor) -> Tensor:
    log_ratio = y.clamp(max=LAST_SEEN).log() - scale.log()
    log_hazard = shape.log() - scale.log() + (shape - 1) * log_ratio
    return (shape * log_ratio).exp() - torch.where(y < LAST_SEEN, log_hazard, 0.0)


@fn.family(scale=constraints.positive)
def Cauchy(loc: Tensor, scale: Tensor, y: Tensor) -> Tensor:
    return math.log(math.pi) + scale.log() + formulas.log1p(((y - loc) / scale) ** 2)


@fn.family(scale=constraints.positive)
def SkewNormal(loc: Tensor, scale: Tensor, skew: Tensor, y: Tensor) -> Tensor:
    z = (y - loc) / scale
    return z * z / 2 + scale.log() - torch.special.log_ndtr(skew * z) + math.log(math.pi / 2) / 2


@fn.family(rate=constraints.positive, y=constraints.positive_integer)
def TruncatedPoisson(rate: Tensor, y: Tensor) -> Tensor:
    return rate - y * rate.log() + torch.lgamma(y + 1) + (-torch.expm1(-rate)).log()


def _family(own: Any, is_positive: tuple[bool, ...], target: Sampler, are_counts: bool = False) -> Family:
    return Family(own, of_values(own.formula), is_positive, target, are_counts)


OWN_FAMILIES = {
    "Gumbel": _family(Gumbel, (False, True), positive),
    "Tweedie": _family(Tweedie, (True,), lambda *where: positive(*where) * chance(0.4, *where)),
    "CensoredWeibull": _family(CensoredWeibull, (True, True), positive),
    "Cauchy": _family(Cauchy, (False, True), real),
    "SkewNormal": _family(SkewNormal, (False, True, False), real),
    "TruncatedPoisson": _family(
        TruncatedPoisson, (True,), lambda *where: counts(*where) + 1, are_counts=True
    ),
}
