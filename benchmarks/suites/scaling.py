"""Both ends of the size range: cost per element up to 10^8, and autograd's fixed cost at the bottom."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.plots import plot_by_size
from benchmarks.suite import Options, Suite
from fusednll.bench.contest import Case, Contender, Contest, Outputs
from fusednll.bench.dropins import drop_in_case
from fusednll.bench.measure import Result
from fusednll.bench.problem import COMPILE, PEERS, TRAINING, autograd_step
from fusednll.bench.report import markdown_table
from fusednll.bench.settings import Settings

EMPTY_FUNCTION = "empty-function"

_SIZES = (10_000_000, 30_000_000, 100_000_000)


def _empty_function(outputs: Outputs) -> type[torch.autograd.Function]:
    """A Function that hands back answers computed beforehand: all that it costs is autograd's."""
    loss, gradient = outputs

    class Empty(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, input: Tensor, target: Tensor) -> Tensor:
            return loss.detach()

        @staticmethod
        def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None]:
            return gradient, None

    return Empty


def _with_floor(case: Case) -> Contest:
    contest = case.build()
    batches = contest.ours[0].batches
    step = autograd_step(_empty_function(contest.reference(batches[0])).apply)
    return replace(contest, peers=[Contender(EMPTY_FUNCTION, step, batches), *contest.peers])


def _floor_case(size: int, settings: Settings) -> Case:
    case = drop_in_case("poisson", "float32", (size,), True, settings)
    return replace(case, group="fixed cost", build=partial(_with_floor, case), peers=(EMPTY_FUNCTION, *PEERS))


def _cases(options: Options) -> list[Case]:
    large = [
        replace(drop_in_case(loss, dtype, (size,), True, options.settings), peers=(COMPILE,))
        for loss in (("poisson",) if options.quick else ("poisson", "gaussian"))
        for dtype in (("float32",) if options.quick else ("float32", "bfloat16"))
        for size in _SIZES
    ]
    return [*(_floor_case(size, options.settings) for size in (16, 1024)), *large]


def _per_element(results: Sequence[Result]) -> str:
    rows = [
        [
            result.title,
            name,
            f"{score.timing.median / result.elements * 1e9:.4f}",
            f"{score.peak_bytes / result.elements:.3f}",
        ]
        for result in results
        if result.group == TRAINING
        for name, score in result.ours.items()
    ]
    return markdown_table(["per element", "of", "ns", "peak bytes"], rows) if rows else ""


SUITE = Suite(
    "Cost per element at large sizes, and autograd's fixed cost", _cases, plot_by_size, _per_element
)
