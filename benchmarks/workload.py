"""A whole loss at a small and a large batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from benchmarks.suite import Options
from fusednll.bench.contest import Case, Contest
from fusednll.bench.problem import COMPILE, EAGER, Problem
from fusednll.bench.settings import Settings

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Workload:
    problem: Callable[[Shape, torch.device], Problem]
    shape: Shape
    """The elements' shape."""
    small_shape: Shape
    cpu_shape: Shape | None = None

    def contest(self, shape: Shape, settings: Settings) -> Contest:
        return self.problem(shape, settings.device).contest(settings.backends)

    def shapes(self, options: Options) -> tuple[Shape, ...]:
        full = self.shape if options.on_gpu else self.cpu_shape or self.shape
        shapes = (self.small_shape,) if options.quick else (self.small_shape, full)
        return tuple(map(options.perturbed, shapes))


def cases_of(group: str, workloads: Mapping[str, Workload], options: Options) -> list[Case]:
    return [
        Case(group, name, shape, partial(workload.contest, shape, options.settings), (EAGER, COMPILE))
        for name, workload in workloads.items()
        for shape in workload.shapes(options)
    ]


def chance(probability: float, shape: Sequence[int], device: torch.device) -> Tensor:
    return torch.rand(shape, device=device) < probability


def gene_counts(shape: Shape, nonzero: float, device: torch.device) -> Tensor:
    """A Pareto tail: half the non-zero counts are 1, and one in a thousand reaches the cap."""
    tail = torch.rand(shape, device=device).reciprocal_().floor_().clamp_(max=1000)
    return tail * chance(nonzero, shape, device)
