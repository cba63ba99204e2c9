"""Contenders that do none of a loss's arithmetic, and so show what autograd, memory or an operator costs.

They hand back the right answers, computed beforehand, so the agreement check holds for them too.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fusednll.bench.contest import Batch, Case, Contender, Contest
from fusednll.bench.problem import Loss, autograd_step
from fusednll.core.internals import bare_apply

EMPTY_FUNCTION, BYTES_ONLY, EMPTY_OPERATOR = FLOORS = ("empty-function", "bytes-only", "empty-operator")

_NUMPY_HUGE_PAGES_FROM = 4 << 20  # Bytes.

_library = torch.library.Library("fusednll_benchmarks", "DEF")
_library.define("copies(Tensor[] answers, Tensor[] inputs) -> Tensor[]")
_library.impl("copies", lambda answers, _: [x.clone() for x in answers], "CompositeExplicitAutograd")


def with_floor(case: Case, name: str) -> Case:
    """For a case of one batch, with one tensor of data and a scalar loss."""

    def build() -> Contest:
        contest = case.build()
        (batch,) = batches = contest.ours[0].batches
        loss, *gradients = contest.reference(batch)
        gradients = [gradient.to(x.dtype) for gradient, x in zip(gradients, batch.parameters, strict=True)]
        floor = autograd_step(_BUILDERS[name](batch, loss, gradients))
        return replace(contest, peers=[Contender(name, floor, batches), *contest.peers])

    return replace(case, build=build, peers=(name, *case.peers))


def _function(forward: Callable[..., Tensor], backward: Callable[[Tensor], Sequence[Tensor]]) -> Any:
    class Floor(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *tensors: Tensor) -> Tensor:
            return forward(*tensors)

        @staticmethod
        def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
            return *backward(*upstream), None

    return Floor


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

    def step(batch: Batch) -> tuple[Tensor, ...]:
        x = batch.parameters[0]
        torch.autograd.grad(apply(x, batch.data[0]), x)
        return answers

    return Contender(EMPTY_FUNCTION, step, batches)


def _bytes_only(batch: Batch, loss: Tensor, gradients: list[Tensor]) -> Any:
    """Reads each input once, and writes a new tensor for each gradient."""
    first, *others, target = (x.detach().view(torch.int16) for x in batch.tensors)

    def forward(*_: Tensor) -> Tensor:
        written = [torch.bitwise_xor(first, target, out=_new_like(first))]
        written += [torch.bitwise_not(x, out=_new_like(x)) for x in others]
        return loss.detach()

    return bare_apply(_function(forward, lambda _: gradients))


def _new_like(x: Tensor) -> Tensor:
    """With huge pages where fusednll's own outputs get them. numpy asks for them too."""
    if x.is_cpu and x.nbytes >= _NUMPY_HUGE_PAGES_FROM:
        return torch.from_numpy(np.empty(x.shape, np.int16))
    return torch.empty_like(x)


def _empty_operator(batch: Batch, loss: Tensor, gradients: list[Tensor]) -> Loss:
    """A compiled graph that calls one operator written in Python each way, as it must to reach a kernel."""
    copies = torch.ops.fusednll_benchmarks.copies.default
    function = _function(
        lambda *xs: copies([loss], list(xs))[0], lambda upstream: copies(gradients, [upstream])
    )
    return torch.compile(lambda *tensors: function.apply(*tensors), fullgraph=True, dynamic=False)


_BUILDERS: dict[str, Callable[[Batch, Tensor, list[Tensor]], Loss]] = {
    BYTES_ONLY: _bytes_only,
    EMPTY_OPERATOR: _empty_operator,
}
