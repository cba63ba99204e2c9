"""Makes an element whose upstream gradient is exactly 0 add exactly 0, where autograd would give 0 * inf.

Each input enters the formula through one Function, and the loss leaves through another. A token runs from the
first to the second, and its gradient tells the first which elements were idle.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fusednll.core.internals import is_functionalized, is_jit_tracing, requires_grad_at_any_level


class _Enter(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor) -> tuple[Tensor, Tensor]:
        return x.clone(), torch.zeros_like(x)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, is_idle: Tensor) -> Tensor:  # type: ignore[override]
        # A gradient that is 0 already stays, and with it its derivative in the upstream gradient.
        return torch.where((is_idle != 0) & (gradient != gradient), 0, gradient)

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        return tangent.clone(), torch.zeros_like(tangent)


class _Leave(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(loss: Tensor, token: Tensor) -> Tensor:
        return loss.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        return upstream, (upstream == 0).to(upstream.dtype)

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: Tensor) -> Tensor:  # type: ignore[override]
        return tangent.clone()


def needs_guard(x: object) -> bool:
    """Whether it may get a gradient, unless torch could not take an autograd Function here."""
    if not (isinstance(x, Tensor) and torch.is_grad_enabled()) or torch.compiler.is_dynamo_compiling():
        return False
    return not (is_functionalized() or is_jit_tracing()) and requires_grad_at_any_level(x)


def enter(
    values: dict[str, Tensor], names: list[str], others: list[Tensor]
) -> tuple[dict[str, Tensor], Tensor]:
    """The values, with the named ones broadcast to the elements, and the token."""
    full = torch.broadcast_tensors(*[values[name] for name in names], *values.values(), *others)
    entered, tokens = zip(*[_Enter.apply(x) for x in full[: len(names)]], strict=True)
    return values | dict(zip(names, entered, strict=True)), sum(tokens[1:], tokens[0])


leave = _Leave.apply


def guarded(compute: Callable[..., Tensor], inputs: list[Tensor], event: int | None) -> Tensor:
    """`compute(*inputs)`, between the two. Its losses have a size of 1 at `event`, if there is one."""
    slots = [slot for slot, x in enumerate(inputs) if needs_guard(x)]
    if not slots:
        return compute(*inputs)
    like = torch.broadcast_tensors(*inputs)[0].detach()
    if event is not None:
        like = like.sum(event, keepdim=True)
    entered, tokens = list(inputs), []
    for slot in slots:
        entered[slot], token = _Enter.apply(torch.broadcast_tensors(inputs[slot], like)[0])
        tokens.append(token if event is None else token.sum(event, keepdim=True))
    return leave(compute(*entered), sum(tokens[1:], tokens[0]))
