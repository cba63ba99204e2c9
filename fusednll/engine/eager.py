"""The direct route to the kernels: one native call for forward, and one for backward.

A reduced loss writes its gradients during forward, for a guessed upstream gradient. Backward keeps
them if the guess was right and recomputes them from the inputs if not. It never rescales, so the bits agree.
"""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from fusednll import _native
from fusednll.backends import errors, host_memory, selection
from fusednll.core import internals
from fusednll.core.call import Gradients
from fusednll.engine import fallback

native_loss = _native.loss


class FusedLoss(torch.autograd.Function):
    """Enters a loss in autograd's graph, once the kernels have run."""

    # `setup_context` would cost 10 to 15 µs, and torch.func, which needs it, takes the reference anyway.
    @staticmethod
    def forward(ctx: Any, results: tuple[Any, ...], *differentiated: Tensor) -> Tensor:
        ctx.job, ctx.early_gradients, saved, loss = results
        ctx.save_for_backward(*saved)
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Gradients:  # type: ignore[override]
        if is_dynamo_compiling():  # Compiled autograd, after a forward that was not compiled.
            return _uncompiled_backward(ctx, upstream)
        saved = ctx.saved_tensors  # Raises if an input was edited since forward, as any operator's would.
        # Taken off ctx, so that autograd adopts the buffers without a copy and a second backward gets others.
        gradients = _native.backward(ctx.job, saved, upstream, ctx.__dict__.pop("early_gradients", None))
        if gradients is None:  # A higher derivative, tracing, or a batched or unreadable tensor.
            return None, *fallback.reference_gradients(*_native.unpack(ctx.job, saved), upstream)
        return gradients


_uncompiled_backward = internals.disable_dynamo(FusedLoss.backward)

_native.connect(
    is_watched=internals.is_watched,
    choose_backend=selection.choose,
    record=internals.bare_apply(FusedLoss),
    raise_pending=errors.raise_pending,
    raise_error=errors.raise_error,
    error_cell=errors.flag_address,
    guess_cells=host_memory.guess_cells,
)
