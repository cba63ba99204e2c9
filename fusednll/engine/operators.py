"""The losses as torch.library operators, for torch.compile, export and dispatch modes.

Exported programs name these operators and their arguments, so a schema may only gain arguments with defaults.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor, is_fake
from torch._subclasses.functional_tensor import FunctionalTensor

from fusednll import _native
from fusednll.backends import errors, reference, selection
from fusednll.backends.interface import Backend
from fusednll.call import Call, Operand, Operands, recipe
from fusednll.engine.context import is_transformed
from fusednll.families import FAMILIES

# Below this many elements an operator's fixed cost exceeds its gain, so a compiler gets the formula to fuse.
TRACE_BELOW = 1 << 13

_DESCRIPTION = (
    "Tensor?[] tensors, int[] number_slots, float[] numbers, str family, ScalarType dtype, str reduction, "
    "str constant, float scalar, int[]? dims, str links, float[] floors, bool ignore_nan, bool quiet"
)
_library = torch.library.Library("fusednll", "FRAGMENT")
_library.define(f"nll({_DESCRIPTION}) -> Tensor")
_library.define(f"nll_forward({_DESCRIPTION}) -> Tensor")
_library.define(f"nll_backward(Tensor upstream, bool[] needed, {_DESCRIPTION}) -> Tensor[]")


def accepts(operand: Operand) -> bool:
    """False for tensor subclasses with their own dispatch, which know torch's operators but not these."""
    if not isinstance(operand, Tensor) or isinstance(operand, FakeTensor | FunctionalTensor):
        return True
    return type(operand) is Tensor or type(operand).__torch_dispatch__ is Tensor.__torch_dispatch__


def evaluate(call: Call, operands: Operands) -> Tensor:
    slots = [slot for slot, x in enumerate(operands) if x is not None and not isinstance(x, Tensor)]
    return torch.ops.fusednll.nll.default(
        [x if isinstance(x, Tensor) else None for x in operands],
        slots,
        [operands[slot] for slot in slots],
        *call[:6],
        " ".join(call.links),
        *call[7:],
    )


def _decode(
    tensors: list[Operand], slots: list[int], numbers: list[float], *fields: Any
) -> tuple[Call, Operands]:
    family, dtype, reduction, constant, scalar, dims, links, floors, ignore_nan, quiet = fields
    dims = None if dims is None else tuple(dims)
    call = Call(
        family,
        dtype,
        reduction,
        constant,
        scalar,
        dims,
        tuple(links.split()),
        tuple(floors),
        ignore_nan,
        quiet,
    )
    operands = list(tensors)
    for slot, number in zip(slots, numbers, strict=True):
        operands[slot] = number
    return call, tuple(operands)


def _tensors(call: Call, operands: Operands) -> list[Tensor]:
    """Those that span the elements, which leaves out the total weight."""
    return [x for x in operands[: len(FAMILIES[call.family].inputs) + 2] if isinstance(x, Tensor)]


def _is_worth_tracing(call: Call, tensors: list[Tensor]) -> bool:
    if not (FAMILIES[call.family].traceable and is_fake(tensors[0])) or torch.compiler.is_exporting():
        return False
    if selection.request.name or any(x.dtype is torch.float64 for x in tensors):
        return False
    # The example's size decides, with no guard: both choices are right for any size, so none needs a recompile.
    sizes = [x.numel() for x in tensors]
    hints = [size.node.hint if isinstance(size, torch.SymInt) else size for size in sizes]
    return all(hint is not None and hint < TRACE_BELOW for hint in hints)


def _nll(*description: Any) -> Tensor:
    call, operands = _decode(*description)
    if (
        is_transformed()
        or selection.request.name == "reference"
        or _is_worth_tracing(call, _tensors(call, operands))
    ):
        return reference.evaluate(call, operands)
    return torch.ops.fusednll.nll_forward.default(*description)


def _empty_loss(call: Call, operands: Operands) -> Tensor:
    """A layout that can be told from symbolic shapes: a full-size operand's, if nothing is reduced."""
    tensors = _tensors(call, operands)
    if call.reduction != "none" and call.dims is None:
        return tensors[0].new_empty((), dtype=call.dtype)
    shape = torch.broadcast_shapes(*[x.shape for x in tensors])
    if call.dims is not None:
        shape = torch.Size([shape[dim] for dim in range(-len(shape), 0) if dim not in call.dims])
    elif like := [x for x in tensors if x.shape == shape]:
        return torch.empty_like(like[0], dtype=call.dtype)
    return tensors[0].new_empty(shape, dtype=call.dtype)


def _find_kernel(
    call: Call, operands: Operands, upstream: Tensor | None
) -> tuple[Backend, _native.Plan] | None:
    plan = _native.plan(recipe(call), operands, upstream)
    backend = plan and selection.resolve(selection.request.name, plan.device)
    return (backend, plan) if backend and plan else None


def _forward(*description: Any) -> Tensor:
    call, operands = _decode(*description)
    loss = _empty_loss(call, operands)
    if (found := _find_kernel(call, operands, None)) is None:
        return loss.copy_(reference.evaluate(call, operands))
    if not call.quiet:
        errors.raise_pending()
    found[0].run(call, found[1], loss, ())
    return loss


def _empty_gradients(
    upstream: Tensor, needed: Sequence[bool], tensors: list[Tensor], *rest: Any
) -> list[Tensor]:
    return [torch.empty_like(x) for x, need in zip(tensors, needed, strict=True) if need]


def _spread(gradients: Sequence[Tensor], needed: Sequence[bool]) -> tuple[Tensor | None, ...]:
    remaining = list(gradients)
    return tuple([remaining.pop(0) if need else None for need in needed])


def _backward(upstream: Tensor, needed: list[bool], *description: Any) -> list[Tensor]:
    call, operands = _decode(*description)
    gradients = _empty_gradients(upstream, needed, *description)
    outputs = _spread(gradients, needed)
    if (found := _find_kernel(call, operands, upstream)) is not None:
        found[0].run(call, found[1], None, outputs)
        return gradients
    for output, gradient in zip(outputs, reference.gradients(call, operands, upstream, needed), strict=True):
        if output is not None and gradient is not None:
            output.copy_(gradient)
    return gradients


class _OperatorLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rest: tuple[Any, ...], *tensors: Tensor | None) -> Tensor:
        ctx.save_for_backward(*tensors)
        ctx.rest = rest
        return torch.ops.fusednll.nll_forward.default(tensors, *rest)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        description, needed = (ctx.saved_tensors, *ctx.rest), ctx.needs_input_grad[1:]
        if (
            torch.is_grad_enabled()
            or is_transformed()
            or torch._C._functorch.is_legacy_batchedtensor(upstream)
        ):
            return None, *reference.gradients(*_decode(*description), upstream, needed)
        return None, *_spread(torch.ops.fusednll.nll_backward.default(upstream, needed, *description), needed)


def _differentiable_forward(keys: torch.DispatchKeySet, tensors: list[Tensor | None], *rest: Any) -> Tensor:
    if is_transformed():
        return reference.evaluate(*_decode(tensors, *rest))
    if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors):
        return _OperatorLoss.apply(rest, *tensors)
    return torch.ops.fusednll.nll_forward.default.redispatch(
        keys & torch._C._after_autograd_keyset, tensors, *rest
    )


_library.impl("nll", _nll, "CompositeImplicitAutograd")
_library.impl("nll", _nll, "FuncTorchBatchedDecomposition")
_library.impl("nll_forward", _differentiable_forward, "Autograd", with_keyset=True)
_library.impl("nll_forward", _forward, "CompositeExplicitAutograd")
_library.impl("nll_backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake("fusednll::nll_forward", lambda *args: _empty_loss(*_decode(*args)), lib=_library)
torch.library.register_fake("fusednll::nll_backward", _empty_gradients, lib=_library)
