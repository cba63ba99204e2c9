"""The kernels as torch.library operators, which is how compiled graphs and dispatch modes run them.

Stored programs name these operators, so a schema may only gain arguments with defaults.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet

from fusednll import _native
from fusednll.backends import errors, selection
from fusednll.backends.interface import Backend
from fusednll.core.call import Call, Gradients, Operands, spanning_tensors
from fusednll.engine import fallback
from fusednll.engine.context import is_transformed
from fusednll.engine.description import Description, decode
from fusednll.engine.operands import has_own_dispatch, savable

_TRANSFORM_KEYS = (
    DispatchKey.FuncTorchDynamicLayerFrontMode,
    DispatchKey.FuncTorchGradWrapper,
    DispatchKey.AutogradFunctionality,
    DispatchKey.ADInplaceOrView,
    DispatchKey.FuncTorchDynamicLayerBackMode,
)
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)
_library = torch.library.Library("fusednll", "FRAGMENT")
_library.define("nll_forward(Tensor[] tensors, str description) -> Tensor", tags=_TAGS)
_library.define(
    "nll_backward(Tensor[] tensors, str description, Tensor upstream, bool[] needed) -> Tensor[]", tags=_TAGS
)
nll_forward = torch.ops.fusednll.nll_forward.default
nll_backward = torch.ops.fusednll.nll_backward.default


def _empty_loss(call: Call, operands: Operands, shape: Sequence[int] | None = None) -> Tensor:
    """A layout that can be told from symbolic shapes: a full-size operand's, if nothing is reduced."""
    tensors = spanning_tensors(call, operands)
    if call.reduction != "none" and call.dims is None:
        return tensors[0].new_empty((), dtype=call.dtype)
    if shape is None:
        shape = torch.broadcast_shapes(*[x.shape for x in tensors])
    if call.dims is not None:
        shape = [shape[dim] for dim in range(-len(shape), 0) if dim not in call.dims]
    elif like := [x for x in tensors if x.shape == shape]:
        return torch.empty_like(like[0], dtype=call.dtype)
    return tensors[0].new_empty(shape, dtype=call.dtype)


def _fake_forward(tensors: list[Tensor], text: str) -> Tensor:
    description = decode(text)
    return _empty_loss(description.call, description.operands(tensors))


def _empty_gradients(tensors: list[Tensor], text: str, upstream: Tensor, needed: list[bool]) -> list[Tensor]:
    return [torch.empty_like(x) for x in itertools.compress(tensors, needed)]


def _backend(description: Description, plan: _native.Plan) -> Backend | None:
    return selection.resolve(description.backend or selection.request.name, plan.device)


def _forward(tensors: list[Tensor], text: str) -> Tensor:
    description = decode(text)
    call, operands = description.call, description.operands(tensors)
    plan = _native.plan(description.recipe, operands, None)
    if plan is None or (backend := _backend(description, plan)) is None:
        found = fallback.evaluate(call, operands)
        return _empty_loss(call, operands).copy_(found)
    if not call.quiet:
        errors.raise_pending()
    loss = _empty_loss(call, operands, plan.shape) if call.reduction == "none" else plan.empty_loss()
    backend.run(call, plan, loss, ())
    return loss


def _backward(tensors: list[Tensor], text: str, upstream: Tensor, needed: list[bool]) -> list[Tensor]:
    description = decode(text)
    plan = _native.plan(description.recipe, description.operands(tensors), upstream)
    if plan is None or (backend := _backend(description, plan)) is None:
        with _dispatching_from_the_top():
            found = _reference_gradients(tensors, text, upstream, needed)
        empty = _empty_gradients(tensors, text, upstream, needed)
        return [gradient.copy_(value) for gradient, value in zip(empty, found, strict=True)]
    packing = description.packing
    gradients = plan.empty_gradients(description.arguments(tensors), description.needed_arguments(needed))
    outputs = gradients if packing is None else packing.split_gradients(gradients)
    backend.run(description.call, plan, None, outputs)
    return [gradient for gradient in gradients if gradient is not None]


@contextlib.contextmanager
def _dispatching_from_the_top() -> Iterator[None]:
    """A dispatch mode calls a kernel with autograd and torch.func off, and the reference needs both."""
    with contextlib.ExitStack() as stack:
        for key in _TRANSFORM_KEYS:
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
        stack.enter_context(torch.no_grad())
        yield


def _reference_gradients(
    tensors: Sequence[Tensor], text: str, upstream: Tensor, needed: Sequence[bool]
) -> list[Tensor]:
    description = decode(text)
    arguments, wanted = description.arguments(tensors), description.needed_arguments(needed)
    found = fallback.gradients(description.call, description.packing, arguments, upstream, wanted)
    return [gradient for gradient in found if gradient is not None]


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
        is_batched = torch._C._functorch.is_legacy_batchedtensor(upstream)
        is_foreign = is_batched or upstream.is_neg() or has_own_dispatch(upstream) or is_transformed()
        differentiate = _reference_gradients if is_foreign else nll_backward
        found = list(differentiate(ctx.saved_tensors, ctx.text, upstream, needed))
        return None, *[found.pop(0) if need else None for need in needed]


def _needs_graph(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)


_ONLY_AUTOGRAD = [
    (DispatchKeySet(device) | DispatchKeySet(autograd)).raw_repr()
    for device, autograd in (
        (DispatchKey.CPU, DispatchKey.AutogradCPU),
        (DispatchKey.CUDA, DispatchKey.AutogradCUDA),
    )
]


def _below_autograd(keys: DispatchKeySet, operator: Any, kernel: Callable[..., Any], *arguments: Any) -> Any:
    # In a compiled graph only the kernel is left, and a second trip through the dispatcher would cost 5 µs.
    if keys.raw_repr() in _ONLY_AUTOGRAD:
        return kernel(*arguments)
    return operator.redispatch(keys & torch._C._after_autograd_keyset, *arguments)


def _differentiable_forward(keys: DispatchKeySet, tensors: list[Tensor], text: str) -> Tensor:
    if is_transformed():
        description = decode(text)
        return fallback.evaluate(description.call, description.operands(tensors))
    if _needs_graph(*tensors):
        return _OperatorLoss.apply(text, *tensors)
    return _below_autograd(keys, nll_forward, _forward, tensors, text)


def _differentiable_backward(
    keys: DispatchKeySet, tensors: list[Tensor], text: str, upstream: Tensor, needed: list[bool]
) -> list[Tensor]:
    if is_transformed() or _needs_graph(upstream, *tensors):
        return _reference_gradients(tensors, text, upstream, needed)
    return _below_autograd(keys, nll_backward, _backward, tensors, text, upstream, needed)


_library.impl("nll_forward", _differentiable_forward, "Autograd", with_keyset=True)
_library.impl("nll_backward", _differentiable_backward, "Autograd", with_keyset=True)
_library.impl("nll_forward", _forward, "CompositeExplicitAutograd")
_library.impl("nll_backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake("fusednll::nll_forward", _fake_forward, lib=_library)
torch.library.register_fake("fusednll::nll_backward", _empty_gradients, lib=_library)
