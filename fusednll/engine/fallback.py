"""The way to the reference for whatever the kernels cannot take, behind the same guard as their pointers."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fusednll import _native
from fusednll.backends import reference
from fusednll.backends.reference.portable import Portable
from fusednll.core import internals
from fusednll.core.call import Call, Operand, Operands, by_name
from fusednll.engine.operands import savable


def reference_loss(call: Call, operands: Operands) -> Tensor:
    _require_memory(by_name(call, operands))
    if torch.is_grad_enabled() and not torch.compiler.is_dynamo_compiling():
        operands = tuple([savable(x) if isinstance(x, Tensor) else x for x in operands])
    return reference.evaluate(call, operands)


def portable_loss(call: Call, operands: Operands) -> Tensor:
    """For ONNX, which has no kernels of ours and no errors: a value outside its domain only gives NaN."""
    with Portable(), torch.no_grad():
        return reference.evaluate(call._replace(reports=False), operands)


def reference_gradients(
    call: Call, operands: Operands, slots: Sequence[int], upstream: Tensor
) -> tuple[Tensor, ...]:
    if upstream.layout is not torch.strided:
        upstream = upstream.to_dense()
    _require_memory({**by_name(call, operands), "the upstream gradient": upstream})
    with internals.without_saved_tensor_hooks():  # torch.func refuses to run under them.
        return reference.gradients(call, operands, slots, upstream)


def _require_memory(operands: dict[str, Operand]) -> None:
    """Raises if a storage was freed, where torch's own operators would crash."""
    if torch.compiler.is_dynamo_compiling() or internals.is_jit_tracing():
        return
    for name, x in operands.items():
        if isinstance(x, Tensor) and _native.exceeds_storage(internals.unwrapped(x)):
            raise RuntimeError(f"{name} is larger than its storage, which was freed or resized")
