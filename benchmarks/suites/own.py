"""Families made by `@fn.family`, with links and a mask, against the same functions written out."""

from functools import partial

from torch import Tensor

import fusednll as fn
from benchmarks import formulas
from benchmarks.likelihoods import LINKS, fused_parameters, written_out_parameters
from benchmarks.own_families import OWN_FAMILIES
from benchmarks.suite import Options, Suite
from benchmarks.workload import chance
from fusednll.bench.contest import Batch, Case, Contest
from fusednll.bench.dropins import real
from fusednll.bench.problem import COMPILE, EAGER, TRAINING, Problem
from fusednll.bench.settings import Settings

_LINKS_OF = {
    "Gumbel": ("no-link", "softplus"),
    "Tweedie": ("exp",),
    "CensoredWeibull": ("exp", "softplus"),
    "Cauchy": ("no-link", "exp"),
    "SkewNormal": ("no-link", "softplus", "no-link"),
    "TruncatedPoisson": ("softplus",),
}


def _contest(name: str, size: int, settings: Settings) -> Contest:
    family, shape, device = OWN_FAMILIES[name], (size,), settings.device
    links = [LINKS[link] for link in _LINKS_OF[name]]

    def fused(*tensors: Tensor) -> Tensor:
        *raws, target, mask = tensors
        return fn.nll(family.fused(*fused_parameters(links, raws)), target, mask=mask)

    def formula(*tensors: Tensor) -> Tensor:
        *raws, target, mask = tensors
        return formulas.reduce(family.formula(*written_out_parameters(links, raws), target), mask)

    raws = tuple(real(shape, device) / 2 for _ in links)
    batch = Batch(raws, (family.target(shape, device), chance(0.8, shape, device)))
    return Problem(fused, formula, [batch]).contest(settings.backends)


def _cases(options: Options) -> list[Case]:
    return [
        Case(TRAINING, name, (size,), partial(_contest, name, size, options.settings), (EAGER, COMPILE))
        for name in _LINKS_OF
        for size in ([10**5] if options.quick else [10**power for power in range(3, 8)])
    ]


SUITE = Suite("Users' own families, with links and a mask, against their functions", _cases)
