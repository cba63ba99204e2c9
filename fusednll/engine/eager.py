"""The direct route to the kernels: one native call for forward, and one for backward.

A reduced loss writes its gradients during forward, for a guessed upstream gradient. Backward keeps
them if the guess was right and recomputes them from the inputs if not. It never rescales, so the bits agree.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from fusednll import _native
from fusednll.backends import errors, host_memory, selection
from fusednll.core import internals
from fusednll.core.call import Call, Gradients, Operands
from fusednll.engine import fallback

native_loss = _native.loss


class FusedLoss(torch.autograd.Function):
    """Enters a loss in autograd's graph, once the kernels have run."""

    forward = staticmethod(_native.forward)  # type: ignore[assignment]

    @staticmethod
    @internals.disable_dynamo
    def backward(ctx: Any, upstream: Tensor) -> Gradients:
        """Only compiled autograd comes this way. Eager autograd calls the native method below."""
        return _native.backward(ctx, upstream)


def _differentiate_reference(
    call: Call, operands: Operands, slots: Sequence[int], upstream: Tensor
) -> Gradients:
    """For a higher derivative, tracing, or a batched or unreadable tensor."""
    if is_dynamo_compiling():  # Backward was called from a compiled function.
        return _differentiate_uncompiled(call, operands, slots, upstream)
    return None, *fallback.reference_gradients(call, operands, slots, upstream)


_differentiate_uncompiled = internals.disable_dynamo(_differentiate_reference)
internals.set_node_method(FusedLoss, _native.backward_method)
_native.connect(
    is_watched=internals.is_watched,
    choose_backend=selection.choose,
    record=internals.bare_apply(FusedLoss),
    differentiate_reference=_differentiate_reference,
    raise_pending=errors.raise_pending,
    raise_error=errors.raise_error,
    make_error_cells=errors.flag,
    error_cells=errors.cells_by_device,
    has_cuda_graph_trees=internals.has_cuda_graph_trees,
    guess_cells=host_memory.guess_cells,
)
