"""Each fused family with softplus links, against its formula written out."""

from functools import partial

from torch import Tensor

import fusednll as fn
from benchmarks.likelihoods import FAMILIES, Family, fused_parameters, written_out_parameters
from benchmarks.suite import Options, Suite
from fusednll.bench.contest import Batch, Case, Contest
from fusednll.bench.dropins import DTYPES
from fusednll.bench.problem import COMPILE, EAGER, TRAINING, Problem
from fusednll.bench.settings import Settings


def _contest(family: Family, dtype: str, size: int, settings: Settings, compiled: bool) -> Contest:
    links = family.links("softplus")

    def fused(*tensors: Tensor) -> Tensor:
        return fn.nll(family.fused(*fused_parameters(links, tensors[:-1])), tensors[-1])

    def formula(*tensors: Tensor) -> Tensor:
        return family.formula(*written_out_parameters(links, tensors[:-1]), tensors[-1]).mean()

    parameters = tuple(link.sample((size,), settings.device).to(DTYPES[dtype]) for link in links)
    batch = Batch(parameters, (family.target((size,), settings.device),))
    return Problem(fused, formula, [batch], compile_fused=compiled).contest(settings.backends)


def family_case(name: str, dtype: str, size: int, settings: Settings, compiled: bool = False) -> Case:
    build = partial(_contest, FAMILIES[name], dtype, size, settings, compiled)
    return Case(TRAINING, f"{name} {dtype}", (size,), build, (EAGER, COMPILE))


def _cases(options: Options) -> list[Case]:
    medium, large = (1 << 20, 1 << 26) if options.on_gpu else (1 << 17, 1 << 22)
    cells = [("float32", 1 << 12), ("float32", medium), ("float32", large), ("bfloat16", large)]
    return [
        family_case(name, dtype, size, options.settings)
        for name in FAMILIES
        for dtype, size in (cells[1:2] if options.quick else cells)
    ]


SUITE = Suite("Each family with softplus links against its formula", _cases)
