"""Whole steps of named models: with fusednll's likelihood, with torch's, and with none."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from benchmarks.floors import NO_LIKELIHOOD, no_likelihood, over_floors
from benchmarks.networks import MODELS, Model
from benchmarks.plot import draw
from benchmarks.suite import Options, Suite
from benchmarks.workload import Shape
from fusednll.bench.contest import Case, Contest
from fusednll.bench.measure import Result
from fusednll.bench.problem import COMPILE, EAGER, TRAINING, Problem, autograd_step
from fusednll.bench.report import markdown_table
from fusednll.bench.settings import Settings

_LONG_STEP_ELEMENTS = 10**7  # Such a step leaves nothing in any cache, so it needs no untimed call before it.


def _mean_of_heads(*tensors: Tensor) -> Tensor:
    """Only gives each head a gradient."""
    first, *others = (tensor.mean() for tensor in tensors if tensor.requires_grad)
    return sum(others, first)


def _contest(model: Model, shape: Shape, settings: Settings) -> Contest:
    network = model.network(shape, settings.device)
    problem = Problem(network.ending_in(network.fused), network.ending_in(network.formula), [network.batch])
    contest = problem.contest(settings.backends)
    peers = [no_likelihood(contest, network.ending_in(_mean_of_heads)), *contest.peers]
    if not model.compiles_whole:
        step = autograd_step(network.ending_in(torch.compile(network.formula, fullgraph=True, dynamic=False)))
        peers = [replace(peer, step=step) if peer.name == COMPILE else peer for peer in peers]
    return replace(contest, peers=peers, lead_in_calls=int(math.prod(shape) < _LONG_STEP_ELEMENTS))


def _cases(options: Options) -> list[Case]:
    return [
        Case(
            TRAINING,
            name,
            shape,
            partial(_contest, model, shape, options.settings),
            (NO_LIKELIHOOD, EAGER, COMPILE),
            streams_its_inputs=False,
        )
        for name, model in MODELS.items()
        for shape in (model.shapes[:1] if options.quick else model.shapes)
    ]


def _remarks(results: Sequence[Result]) -> str:
    rows = [[x.title, *[f"{score.peak_bytes / 2**20:.1f}" for score in x.scores.values()]] for x in results]
    return f"{markdown_table(['peak MiB', *results[0].scores], rows)}\n\n{over_floors(results)}"


SUITE = Suite("Forward and backward of whole models", _cases, _remarks, plot=draw)
