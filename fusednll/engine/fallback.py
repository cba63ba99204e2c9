"""The way to the reference for whatever the kernels cannot take, behind the same guard as their pointers."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch._C import _autograd

from fusednll import _native
from fusednll.backends import reference
from fusednll.core.call import Call, Gradients, Operands, recipe
from fusednll.engine.operands import savable, unwrapped
from fusednll.engine.packing import Packing

_ANY_TENSOR = torch.zeros((), device="cpu")


def evaluate(call: Call, operands: Operands) -> Tensor:
    require_memory(call, operands)
    if torch.is_grad_enabled() and not torch.compiler.is_dynamo_compiling():
        operands = tuple([savable(x) if isinstance(x, Tensor) else x for x in operands])
    return reference.evaluate(call, operands)


def gradients(
    call: Call, packing: Packing | None, arguments: Operands, upstream: Tensor, needed: Sequence[bool]
) -> Gradients:
    if upstream.layout is not torch.strided:
        upstream = upstream.to_dense()
    to_operands = tuple if packing is None else packing.restore_parts
    require_memory(call, to_operands(arguments), upstream)
    with _without_saved_tensor_hooks():
        return reference.gradients(call, arguments, upstream, needed, to_operands)


def require_memory(call: Call, operands: Operands, upstream: Tensor | None = None) -> None:
    """Raises if a storage was freed, where torch's own operators would crash."""
    if torch.compiler.is_dynamo_compiling() or torch._C._is_tracing():
        return
    # One at a time, because planning stops at the first tensor that is not for the kernels.
    nothing = (None,) * len(operands)
    for slot, x in enumerate(operands):
        if isinstance(x, Tensor):
            _native.plan(recipe(call), (*nothing[:slot], _innermost(x), *nothing[slot + 1 :]), None)
    if upstream is not None:
        _native.plan(recipe(call), (_ANY_TENSOR, *nothing[1:]), _innermost(upstream))


def _innermost(x: Tensor) -> Tensor:
    x = unwrapped(x)
    return x._neg_view() if x.is_neg() else x


@contextlib.contextmanager
def _without_saved_tensor_hooks() -> Iterator[None]:
    """torch.func, which differentiates the reference, refuses to run under them."""
    with contextlib.ExitStack() as restore:
        while hooks := _autograd._top_saved_tensors_default_hooks(True):
            _autograd._pop_saved_tensors_default_hooks()
            restore.callback(_autograd._push_saved_tensors_default_hooks, *hooks)
        yield
