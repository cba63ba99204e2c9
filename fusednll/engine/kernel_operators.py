"""The kernels as torch.library operators, which is how compiled graphs and dispatch modes run them.

Stored programs name these operators, so a schema may only gain arguments with defaults.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fusednll import _native
from fusednll.core import internals
from fusednll.core.call import Gradients, Operands, spanning_tensors, with_views
from fusednll.core.shapes import is_same
from fusednll.engine.fallback import reference_gradients, reference_loss
from fusednll.engine.operands import has_own_dispatch, savable
from fusednll.engine.schema import StoredCall, decode

_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)
_library = torch.library.Library("fusednll", "FRAGMENT")
_library.define("nll_forward(Tensor[] tensors, str description) -> Tensor", tags=_TAGS)
# Also writes the needed gradients, for a guessed upstream gradient. The second result is a ticket for them.
_library.define(
    "nll_one_pass(Tensor[] tensors, str description, bool[] needed) -> (Tensor, Tensor)", tags=_TAGS
)
# A ticket from the same tensors only saves time: with none, or a spent one, the results are the same.
_library.define(
    "nll_backward(Tensor[] tensors, str description, Tensor upstream, bool[] needed, Tensor? ticket=None)"
    " -> Tensor[]",
    tags=_TAGS,
)
nll_forward = torch.ops.fusednll.nll_forward.default
nll_one_pass = torch.ops.fusednll.nll_one_pass.default
nll_backward = torch.ops.fusednll.nll_backward.default
# Inductor's code calls these itself, because the dispatcher takes longer than a small loss does.
KERNELS: dict[Any, Callable[..., Any]] = {}


def _empty_loss(tensors: list[Tensor], text: str) -> Tensor:
    """A layout that can be told from symbolic shapes: a full-size operand's, if nothing is reduced."""
    stored = decode(text)
    call = stored.call
    tensors = spanning_tensors(call, with_views(call.packing, stored.operands(tensors)))
    dims = call.summed_dims
    if dims is None:
        return tensors[0].new_empty((), dtype=call.dtype)
    shape: Any = torch.broadcast_shapes(*[x.shape for x in tensors])
    if dims:
        shape = [shape[dim] for dim in range(-len(shape), 0) if dim not in dims]
    elif like := [x for x in tensors if is_same(x.shape, shape)]:
        return torch.empty_like(like[0], dtype=call.dtype)
    return tensors[0].new_empty(shape, dtype=call.dtype)


def _empty_gradients(
    tensors: list[Tensor], text: str, upstream: Tensor, needed: list[bool], ticket: Tensor | None = None
) -> list[Tensor]:
    return [torch.empty_like(x) for x in itertools.compress(tensors, needed)]


def _empty_loss_and_ticket(tensors: list[Tensor], text: str, needed: list[bool]) -> tuple[Tensor, Tensor]:
    """The ticket claims an input's storage, and has no elements to tell otherwise.

    With its own it would be a donated buffer, and torch refuses `retain_graph=True` to a graph that has one.
    """
    return _empty_loss(tensors, text), tensors[0].as_strided((0,), (1,), 0).view(torch.uint8)


def _with_blank_ticket(
    forward: Callable[[list[Tensor], str], Tensor],
) -> Callable[..., tuple[Tensor, Tensor]]:
    def one_pass(tensors: list[Tensor], text: str, needed: list[bool]) -> tuple[Tensor, Tensor]:
        loss = forward(tensors, text)
        return loss, torch.empty(0, dtype=torch.uint8, device=loss.device)

    return one_pass


def _forward(tensors: list[Tensor], text: str) -> Tensor:
    loss = _native.operator_loss(decode(text).native, tensors)
    return _empty_loss(tensors, text).copy_(_reference_forward(tensors, text)) if loss is None else loss


def _one_pass(tensors: list[Tensor], text: str, needed: list[bool]) -> tuple[Tensor, Tensor]:
    found = _native.operator_loss(decode(text).native, tensors, needed)
    return found or _with_blank_ticket(_forward)(tensors, text, needed)


def _backward(
    tensors: list[Tensor], text: str, upstream: Tensor, needed: list[bool], ticket: Tensor | None = None
) -> list[Tensor]:
    found = _native.operator_gradients(decode(text).native, tensors, upstream, needed, ticket)
    if found is not None:
        return found
    with internals.dispatching_from_the_top(), torch.no_grad():  # The reference needs torch.func.
        found = _reference_backward(tensors, text, upstream, needed)
    empty = _empty_gradients(tensors, text, upstream, needed)
    return [gradient.copy_(value) for gradient, value in zip(empty, found, strict=True)]


def _reference_operands(stored: StoredCall, tensors: Sequence[Tensor]) -> Operands:
    """The kernels also take a mask as uint8."""
    return stored.operands(stored.with_mask(tensors, Tensor.bool))


def _reference_forward(tensors: list[Tensor], text: str) -> Tensor:
    stored = decode(text)
    return reference_loss(stored.call, _reference_operands(stored, tensors))


def _reference_backward(
    tensors: Sequence[Tensor],
    text: str,
    upstream: Tensor,
    needed: Sequence[bool],
    ticket: Tensor | None = None,
) -> list[Tensor]:
    stored = decode(text)
    slots = list(itertools.compress(stored.slots, needed))
    return list(reference_gradients(stored.call, _reference_operands(stored, tensors), slots, upstream))


def _suits_one_pass(tensors: Sequence[Tensor], text: str) -> bool:
    """Only a compiler's graph is sure to hold backward too. An exported one is mostly for inference."""
    if decode(text).call.reduction == "none" or not internals.is_fake(tensors[0]):
        return False
    return not (internals.is_exporting() or internals.may_recompute_what_is_traced())


class _OperatorLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, text: str, *tensors: Tensor) -> Tensor:
        if _suits_one_pass(tensors, text):
            loss, ticket = nll_one_pass(tensors, text, ctx.needs_input_grad[1:])
        else:
            loss, ticket = nll_forward(tensors, text), None
        ctx.save_for_backward(*map(savable, tensors), ticket)
        ctx.text = text
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Gradients:  # type: ignore[override]
        *tensors, ticket = ctx.saved_tensors
        needed = ctx.needs_input_grad[1:]
        if upstream.layout is not torch.strided:
            upstream = upstream.to_dense()
        is_foreign = internals.is_legacy_batched(upstream) or upstream.is_neg() or has_own_dispatch(upstream)
        differentiate = _reference_backward if is_foreign or internals.is_transformed() else nll_backward
        found = list(differentiate(tensors, ctx.text, upstream, needed, ticket))
        return None, *[found.pop(0) if need else None for need in needed]


def _needs_graph(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and internals.any_requires_grad(*tensors)


def _differentiable_forward(keys: Any, tensors: list[Tensor], text: str) -> Tensor:
    if internals.is_transformed():
        return _reference_forward(tensors, text)
    if _needs_graph(*tensors):
        return _OperatorLoss.apply(text, *tensors)
    return nll_forward.redispatch(keys & internals.AFTER_AUTOGRAD, tensors, text)


def _differentiable_one_pass(
    keys: Any, tensors: list[Tensor], text: str, needed: list[bool]
) -> tuple[Tensor, Tensor]:
    if internals.is_transformed() or _needs_graph(*tensors):
        return _with_blank_ticket(nll_forward)(tensors, text, needed)
    return nll_one_pass.redispatch(keys & internals.AFTER_AUTOGRAD, tensors, text, needed)


def _differentiable_backward(
    keys: Any, tensors: list[Tensor], text: str, upstream: Tensor, *others: Any
) -> list[Tensor]:
    if internals.is_transformed() or _needs_graph(upstream, *tensors):
        return _reference_backward(tensors, text, upstream, *others)
    return nll_backward.redispatch(keys & internals.AFTER_AUTOGRAD, tensors, text, upstream, *others)


def _register(operator: Any, *, transformed: Any, differentiable: Any, kernel: Any, fake: Any) -> None:
    KERNELS[operator] = kernel
    _library.impl(operator, transformed, internals.BEFORE_TRANSFORMS)
    _library.impl(operator, differentiable, "Autograd", with_keyset=True)
    _library.impl(operator, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(operator, fake, lib=_library)


_register(
    nll_forward,
    transformed=_reference_forward,
    differentiable=_differentiable_forward,
    kernel=_forward,
    fake=_empty_loss,
)
_register(
    nll_one_pass,
    transformed=_with_blank_ticket(_reference_forward),
    differentiable=_differentiable_one_pass,
    kernel=_one_pass,
    fake=_empty_loss_and_ticket,
)
_register(
    nll_backward,
    transformed=_reference_backward,
    differentiable=_differentiable_backward,
    kernel=_backward,
    fake=_empty_gradients,
)
