"""Scaled losses: what guessing the upstream gradient gains when right, and costs when wrong."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from benchmarks.suite import Options, Suite
from fusednll.bench.contest import Batch, Case, Contender, Contest
from fusednll.bench.dropins import DROP_INS
from fusednll.bench.problem import COMPILE, Loss, Problem
from fusednll.bench.settings import Settings

UNSCALED, TWO_PASS = "unscaled", "two-pass"

Schedule = Sequence[tuple[float, ...]]
"""For each step in turn, the weight of each loss."""

_SCHEDULES: dict[str, Schedule] = {
    "steady weight": [(0.3,)],
    "ever-changing weight": [(0.3 + step / 100,) for step in range(101)],
    "two weights": [(0.3, 2.0)],
}

# The contenders share fusednll's record of recent upstream gradients, so each first refills it with its own.
_LEAD_IN_CALLS = 4


def _weighted_sum(loss: Loss, terms: int) -> Loss:
    """Takes every term's parameters, then the target, then every term's weight."""

    def total(*tensors: Tensor) -> Tensor:
        parameters, target, weights = tensors[: -terms - 1], tensors[-terms - 1], tensors[-terms:]
        first, *others = (weights[term] * loss(*parameters[term::terms], target) for term in range(terms))
        return sum(others, first)

    return total


def _with_two_passes(contender: Contender) -> Contender:
    """fusednll writes no gradient during forward while saved-tensor hooks are active."""

    def identity(tensor: Tensor) -> Tensor:
        return tensor

    hooks = partial(torch.autograd.graph.saved_tensors_hooks, identity, identity)
    return replace(contender, name=TWO_PASS, context=hooks)


def _contest(loss: str, size: int, schedule: Schedule, settings: Settings) -> Contest:
    drop_in, terms, device = DROP_INS[loss], len(schedule[0]), settings.device
    parameters = tuple(sample((size,), device) for sample in drop_in.parameters for _ in range(terms))
    target = drop_in.target((size,), device)

    def batch(weights: Sequence[float]) -> Batch:
        return Batch(parameters, (target, *(torch.tensor(weight, device=device) for weight in weights)))

    batches = [batch(weights) for weights in schedule]
    term = drop_in.problem(batches)
    problem = Problem(_weighted_sum(term.fused, terms), _weighted_sum(term.formula, terms), batches)
    contest = problem.contest(settings.backends)
    ours = contest.ours[0]
    unscaled = replace(ours, name=UNSCALED, batches=[batch([1.0] * terms)])
    peers = [unscaled, _with_two_passes(ours), *contest.peers]
    return replace(contest, peers=peers, lead_in_calls=_LEAD_IN_CALLS)


def _cases(options: Options) -> list[Case]:
    sizes = (1 << 16, 1 << 22, 1 << 26) if options.on_gpu else (1 << 16, 1 << 20, 1 << 24)
    return [
        Case(
            group,
            f"{loss} float32",
            (size,),
            partial(_contest, loss, size, schedule, options.settings),
            (UNSCALED, TWO_PASS, COMPILE),
        )
        for (group, schedule), loss, size in itertools.product(
            _SCHEDULES.items(), ("poisson", "gaussian"), sizes[1:2] if options.quick else sizes
        )
    ]


SUITE = Suite("Scaled losses against fusednll unscaled and in two passes", _cases)
