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
from fusednll.core.call import Call, Gradients, Operands, spanning_tensors, with_views
from fusednll.core.shapes import covering, is_same
from fusednll.engine.fallback import reference_gradients, reference_loss
from fusednll.engine.operands import has_own_dispatch, savable
from fusednll.engine.schema import decode

_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)
_library = torch.library.Library("fusednll", "FRAGMENT")
_library.define("nll_forward(Tensor[] tensors, str description) -> Tensor", tags=_TAGS)
_library.define(
    "nll_backward(Tensor[] tensors, str description, Tensor upstream, bool[] needed) -> Tensor[]", tags=_TAGS
)
nll_forward = torch.ops.fusednll.nll_forward.default
nll_backward = torch.ops.fusednll.nll_backward.default


def _empty_loss(call: Call, operands: Operands, is_symbolic: bool = False) -> Tensor:
    """A layout that can be told from symbolic shapes: a full-size operand's, if nothing is reduced."""
    tensors = spanning_tensors(call, with_views(call.packing, operands))
    dims = call.summed_dims
    if dims is None:
        return tensors[0].new_empty((), dtype=call.dtype)
    shapes = [x.shape for x in tensors]
    shape: Any = (not is_symbolic and covering(shapes)) or torch.broadcast_shapes(*shapes)
    if dims:
        shape = [shape[dim] for dim in range(-len(shape), 0) if dim not in dims]
    elif like := [x for x in tensors if is_same(x.shape, shape)]:
        return torch.empty_like(like[0], dtype=call.dtype)
    return tensors[0].new_empty(shape, dtype=call.dtype)


def _fake_forward(tensors: list[Tensor], text: str) -> Tensor:
    stored = decode(text)
    return _empty_loss(stored.call, stored.operands(tensors), is_symbolic=True)


def _empty_gradients(tensors: list[Tensor], text: str, upstream: Tensor, needed: list[bool]) -> list[Tensor]:
    return [torch.empty_like(x) for x in itertools.compress(tensors, needed)]


def _forward(tensors: list[Tensor], text: str) -> Tensor:
    stored = decode(text)
    call, operands = stored.call, stored.operands(tensors)
    empty = _empty_loss(call, operands) if call.summed_dims == () else None
    loss = _native.operator_loss(stored.kind, stored.backend, operands, empty)
    if loss is None:
        found = reference_loss(call, operands)
        return (_empty_loss(call, operands) if empty is None else empty).copy_(found)
    return loss


def _backward(tensors: list[Tensor], text: str, upstream: Tensor, needed: list[bool]) -> list[Tensor]:
    stored = decode(text)
    slots = tuple(itertools.compress(stored.slots, needed))
    gradients = _empty_gradients(tensors, text, upstream, needed)
    operands = stored.operands(tensors)
    if not _native.operator_gradients(stored.kind, stored.backend, operands, upstream, slots, (*gradients,)):
        with internals.dispatching_from_the_top(), torch.no_grad():  # The reference needs torch.func.
            found = reference_gradients(stored.call, operands, slots, upstream)
        for gradient, value in zip(gradients, found, strict=True):
            gradient.copy_(value)
    return gradients


def _reference_forward(tensors: list[Tensor], text: str) -> Tensor:
    stored = decode(text)
    return reference_loss(stored.call, stored.operands(tensors))


def _reference_backward(
    tensors: Sequence[Tensor], text: str, upstream: Tensor, needed: Sequence[bool]
) -> list[Tensor]:
    stored = decode(text)
    slots = list(itertools.compress(stored.slots, needed))
    return list(reference_gradients(stored.call, stored.operands(tensors), slots, upstream))


class _OperatorLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, text: str, *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(*map(savable, tensors))
        ctx.text = text
        return nll_forward(tensors, text)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Gradients:  # type: ignore[override]
        needed = ctx.needs_input_grad[1:]
        if upstream.layout is not torch.strided:
            upstream = upstream.to_dense()
        is_foreign = internals.is_legacy_batched(upstream) or upstream.is_neg() or has_own_dispatch(upstream)
        differentiate = _reference_backward if is_foreign or internals.is_transformed() else nll_backward
        found = list(differentiate(ctx.saved_tensors, ctx.text, upstream, needed))
        return None, *[found.pop(0) if need else None for need in needed]


def _needs_graph(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and internals.any_requires_grad(*tensors)


def _below_autograd(keys: Any, operator: Any, kernel: Callable[..., Any], *arguments: Any) -> Any:
    # In a compiled graph only the kernel is left, and a second trip through the dispatcher would cost 5 µs.
    if internals.is_only_autograd(keys):
        return kernel(*arguments)
    return operator.redispatch(keys & internals.AFTER_AUTOGRAD, *arguments)


def _differentiable_forward(keys: Any, tensors: list[Tensor], text: str) -> Tensor:
    if internals.is_transformed():
        return _reference_forward(tensors, text)
    if _needs_graph(*tensors):
        return _OperatorLoss.apply(text, *tensors)
    return _below_autograd(keys, nll_forward, _forward, tensors, text)


def _differentiable_backward(
    keys: Any, tensors: list[Tensor], text: str, upstream: Tensor, needed: list[bool]
) -> list[Tensor]:
    if internals.is_transformed() or _needs_graph(upstream, *tensors):
        return _reference_backward(tensors, text, upstream, needed)
    return _below_autograd(keys, nll_backward, _backward, tensors, text, upstream, needed)


_library.impl("nll_forward", _reference_forward, internals.BEFORE_TRANSFORMS)
_library.impl("nll_backward", _reference_backward, internals.BEFORE_TRANSFORMS)
_library.impl("nll_forward", _differentiable_forward, "Autograd", with_keyset=True)
_library.impl("nll_backward", _differentiable_backward, "Autograd", with_keyset=True)
_library.impl("nll_forward", _forward, "CompositeExplicitAutograd")
_library.impl("nll_backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake("fusednll::nll_forward", _fake_forward, lib=_library)
torch.library.register_fake("fusednll::nll_backward", _empty_gradients, lib=_library)
