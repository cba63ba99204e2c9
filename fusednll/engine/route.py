"""The three routes that a call can take: the kernels directly, torch.library operators, or the reference."""

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from fusednll.core.call import Call, Operands, unpacked
from fusednll.core.internals import is_transformed
from fusednll.engine.denominator import lacks_denominator, with_denominator
from fusednll.engine.eager import native_loss
from fusednll.engine.fallback import reference_loss
from fusednll.engine.operands import has_own_dispatch, reconcile
from fusednll.engine.operators import recorded_loss
from fusednll.engine.sharded import is_sharded, sharded_loss


def compute_loss(call: Call, operands: Operands, key: object = None) -> Tensor:
    """`key` holds the options that `call` was made from. `native_loss` then knows the call by them alone."""
    if not is_dynamo_compiling():
        loss = native_loss(call if key is None else key, call, call.packing, *operands)
        if loss is not None:
            return loss
    if lacks_denominator(call, operands):
        return compute_loss(*with_denominator(call, operands, compute_loss))
    if reason_for_reference(operands):
        call, operands = unpacked(call, operands)
        return reference_loss(call, reconcile(call, operands))
    if _has_shards(operands):
        return sharded_loss(call, operands, compute_loss)
    return recorded_loss(call, operands)


def reason_for_reference(operands: Operands) -> str:
    """Why no kernel can take them on any backend, or "" if one can."""
    if any(has_own_dispatch(operand) for operand in operands):
        return "" if _has_shards(operands) else "a tensor subclass knows only torch's own operators"
    if not is_dynamo_compiling() and is_transformed():
        return "torch.func and forward mode differentiate only torch's own operators"
    return ""


def _has_shards(operands: Operands) -> bool:
    return any(has_own_dispatch(operand) and is_sharded(operand) for operand in operands)
