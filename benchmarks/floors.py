"""Contenders that do none of a loss's arithmetic, and so show what autograd, memory or a network costs.

They hand back the right answers, computed beforehand, so the agreement check holds for them too.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fusednll.bench.contest import Batch, Contender, Contest, Outputs
from fusednll.bench.measure import Result
from fusednll.bench.problem import Loss, autograd_step
from fusednll.bench.report import markdown_table, our_names, peer_names
from fusednll.core.internals import bare_apply

EMPTY_FUNCTION, BYTES_ONLY, NO_LIKELIHOOD = FLOORS = ("empty-function", "bytes-only", "no-likelihood")

_NUMPY_HUGE_PAGES_FROM = 4 << 20  # Bytes.


def _floor(name: str, contest: Contest, work: Callable[[Batch], object]) -> Contender:
    batches = contest.ours[0].batches
    answers = contest.reference(batches[0])

    def step(batch: Batch) -> Outputs:
        work(batch)
        return answers

    return Contender(name, step, batches)


class _Allocating(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, target: Tensor) -> Tensor:
        ctx.gradient = torch.empty_like(x)
        return torch.empty((), device=x.device) if x.is_cuda else torch.empty(())

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return ctx.gradient, None


def empty_function(contest: Contest) -> Contender:
    """Allocates a loss and one gradient, however many the real loss has."""
    batches, apply = contest.ours[0].batches, bare_apply(_Allocating)
    answers = contest.reference(batches[0])

    def step(batch: Batch) -> Outputs:  # Not by `_floor`, whose own call would show at this size.
        x = batch.parameters[0]
        torch.autograd.grad(apply(x, batch.data[0]), x)
        return answers

    return Contender(EMPTY_FUNCTION, step, batches)


def bytes_only(contest: Contest) -> Contender:
    """Reads each input of a drop-in once, and writes a new tensor for each gradient."""

    def move(batch: Batch) -> list[Tensor]:
        first, *others, target = (x.detach().view(torch.int16) for x in batch.tensors)
        written = torch.bitwise_xor(first, target, out=_new_like(first))
        return [written, *(torch.bitwise_not(x, out=_new_like(x)) for x in others)]

    return _floor(BYTES_ONLY, contest, move)


def _new_like(x: Tensor) -> Tensor:
    """With huge pages where fusednll's own outputs get them. numpy asks for them too."""
    if x.is_cpu and x.nbytes >= _NUMPY_HUGE_PAGES_FROM:
        return torch.from_numpy(np.empty(x.shape, np.int16))
    return torch.empty_like(x)


def no_likelihood(contest: Contest, network_alone: Loss) -> Contender:
    return _floor(NO_LIKELIHOOD, contest, autograd_step(network_alone))


def over_floors(results: Sequence[Result]) -> str:
    """For each floor that ran, a table of every other contender's time over it."""
    tables = []
    for floor in FLOORS:
        timed = [result for result in results if floor in result.peers]
        names = [name for name in (*our_names(timed), *peer_names(timed)) if name != floor]
        rows = [
            [f"{each.group}: {each.title}", *(_over(each, name, floor) for name in names)] for each in timed
        ]
        if rows:
            tables.append(markdown_table([f"time over {floor}'s", *names], rows))
    return "\n\n".join(tables)


def _over(result: Result, name: str, floor: str) -> str:
    scores = result.scores
    return f"{scores[name].timing.median / scores[floor].timing.median:.2f}" if name in scores else ""
