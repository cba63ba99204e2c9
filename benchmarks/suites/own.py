"""Families made by `@fn.family`, with links and a mask, against the same functions written out."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributions import constraints

import fusednll as fn
from benchmarks import formulas
from benchmarks.plots import plot_by_case
from benchmarks.suite import Options, Suite
from benchmarks.workload import Shape, chance
from fusednll.bench.contest import Batch, Case, Contest
from fusednll.bench.dropins import counts, positive, real
from fusednll.bench.problem import COMPILE, EAGER, TRAINING, Problem
from fusednll.bench.settings import Settings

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
    return math.log(math.pi) + scale.log() + (((y - loc) / scale) ** 2).log1p()


@fn.family(scale=constraints.positive)
def SkewNormal(loc: Tensor, scale: Tensor, skew: Tensor, y: Tensor) -> Tensor:
    z = (y - loc) / scale
    return z * z / 2 + scale.log() - torch.special.log_ndtr(skew * z) + math.log(math.pi / 2) / 2


@fn.family(rate=constraints.positive, y=constraints.positive_integer)
def TruncatedPoisson(rate: Tensor, y: Tensor) -> Tensor:
    return rate - y * rate.log() + torch.lgamma(y + 1) + (-torch.expm1(-rate)).log()


class Likelihood(NamedTuple):
    family: Any
    links: tuple[str, ...]
    target: Callable[[Shape, torch.device], Tensor]


_FUSED: dict[str, Callable[[Tensor], Any]] = {"none": lambda x: x, "exp": fn.Exp, "softplus": fn.Softplus}
_WRITTEN_OUT: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "exp": torch.exp,
    "softplus": formulas.softplus,
}
LIKELIHOODS = [
    Likelihood(Gumbel, ("none", "softplus"), positive),
    Likelihood(Tweedie, ("exp",), lambda *where: positive(*where) * chance(0.4, *where)),
    Likelihood(CensoredWeibull, ("exp", "softplus"), positive),
    Likelihood(Cauchy, ("none", "exp"), real),
    Likelihood(SkewNormal, ("none", "softplus", "none"), real),
    Likelihood(TruncatedPoisson, ("softplus",), lambda *where: counts(*where) + 1),
]


def _contest(likelihood: Likelihood, size: int, settings: Settings) -> Contest:
    family, links, draw_target = likelihood
    function, shape, device = family.formula, (size,), settings.device
    ours, theirs = [_FUSED[x] for x in links], [_WRITTEN_OUT[x] for x in links]

    def fused(*tensors: Tensor) -> Tensor:
        *raws, target, mask = tensors
        return fn.nll(family(*[link(x) for link, x in zip(ours, raws, strict=True)]), target, mask=mask)

    def formula(*tensors: Tensor) -> Tensor:
        *raws, target, mask = tensors
        return formulas.reduce(
            function(*[link(x) for link, x in zip(theirs, raws, strict=True)], target), mask
        )

    raws = tuple(real(shape, device) / 2 for _ in links)
    batch = Batch(raws, (draw_target(shape, device), chance(0.8, shape, device)))
    return Problem(fused, formula, [batch]).contest(settings.backends)


def _cases(options: Options) -> list[Case]:
    return [
        Case(
            TRAINING,
            x.family.__name__,
            (size,),
            partial(_contest, x, size, options.settings),
            (EAGER, COMPILE),
        )
        for x in LIKELIHOODS
        for size in ([10**5] if options.quick else [10**power for power in range(3, 8)])
    ]


SUITE = Suite("Users' own families, with links and a mask, against their functions", _cases, plot_by_case)
