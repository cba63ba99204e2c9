"""The three routes that a call can take: the reference, torch.library operators, or the kernels directly."""

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from fusednll import _native
from fusednll.backends import errors, selection
from fusednll.core.call import Call, Operands, recipe
from fusednll.engine import autograd, fallback, operators, sharded
from fusednll.engine.context import is_intercepted, is_transformed, saved_tensors_are_hooked
from fusednll.engine.operands import has_own_dispatch, reconcile
from fusednll.engine.packing import Packing


def evaluate(
    call: Call, operands: Operands, packing: Packing | None = None, head: Tensor | None = None
) -> Tensor:
    """`packing` says which operands were cut from `head`, whose gradient can then be written in one piece."""
    if is_dynamo_compiling() or is_transformed() or is_intercepted():
        return _evaluate_indirectly(call, operands, packing, head)
    plan = _native.plan(recipe(call), operands, None)
    if plan is None:
        return _evaluate_indirectly(call, operands, packing, head)
    backend = selection.resolve(selection.request.name, plan.device)
    if backend is None:
        if saved_tensors_are_hooked():  # The operator saves what the kernels would.
            return operators.evaluate(call, operands, packing, head)
        return fallback.evaluate(call, operands)

    if not call.quiet:
        errors.raise_pending()
    if not (plan.differentiable and torch.is_grad_enabled()):
        loss = plan.empty_loss()
        backend.run(call, plan, loss, ())
        return loss
    if packing is not None:
        operands = packing.replace_parts(operands, head)
    return autograd.apply((call, backend, plan, packing), *operands)


def _evaluate_indirectly(
    call: Call, operands: Operands, packing: Packing | None, head: Tensor | None
) -> Tensor:
    if any(has_own_dispatch(operand) for operand in operands):
        if any(sharded.is_sharded(operand) for operand in operands):
            return sharded.evaluate(call, operands, packing, head, evaluate)
    elif is_dynamo_compiling() or not is_transformed():
        return operators.evaluate(call, operands, packing, head)
    return fallback.evaluate(call, reconcile(call, operands))
