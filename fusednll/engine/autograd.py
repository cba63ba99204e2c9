"""The one autograd Function behind every loss and every backend with kernels.

A reduced loss writes its gradients during forward, for a guessed upstream gradient. Backward keeps
them if the guess was right and recomputes them from the inputs if not. It never rescales, so the bits agree.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from fusednll import _native
from fusednll.backends.interface import Backend
from fusednll.core.call import Call, Gradients, Operand, recipe
from fusednll.engine import fallback
from fusednll.engine.context import is_intercepted, is_transformed, saved_tensors_are_hooked
from fusednll.engine.forecast import forecast
from fusednll.engine.operands import savable
from fusednll.engine.packing import Packing


class FusedLoss(torch.autograd.Function):
    # `setup_context` would cost 10 to 15 µs, and torch.func, which needs it, takes the reference anyway.
    @staticmethod
    def forward(
        ctx: Any, job: tuple[Call, Backend, _native.Plan, Packing | None], *arguments: Operand
    ) -> Tensor:
        call, backend, plan, packing = job
        numbers = None
        saved: Sequence[Any] = arguments
        for each in saved:
            if each is not None and (type(each) is float or each.is_inference()):
                numbers = [x if isinstance(x, float) else None for x in arguments]
                saved = [None if x is None or isinstance(x, float) else savable(x) for x in arguments]
                break
        ctx.save_for_backward(*saved)

        history = None
        outputs: Gradients = ()
        # A recomputed or offloaded forward must not hold gradients: that is the memory its user wants back.
        if (
            plan.elements >= backend.ONE_PASS_FROM
            and call.reduction != "none"
            and not saved_tensors_are_hooked()
        ):
            history = forecast(call, plan.device)
            if history is not None and not math.isnan(guess := history.guess()):
                gradients = plan.empty_gradients(arguments, ctx.needs_input_grad[1:])
                outputs = gradients if packing is None else packing.split_gradients(gradients)
                plan.guess_upstream(guess)
                ctx.early = gradients, guess
        ctx.job = call, backend, packing, numbers, history

        loss = plan.empty_loss()
        backend.run(call, plan, loss, outputs)
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Gradients:  # type: ignore[override]
        if is_dynamo_compiling():  # Compiled autograd, after a forward that was not compiled.
            return _uncompiled_backward(ctx, upstream)
        call, backend, packing, numbers, history = ctx.job
        saved = ctx.saved_tensors  # Raises if an input was edited since forward, as any operator's would.
        # Taken off ctx, so that autograd adopts the buffers without a copy and a second backward gets others.
        gradients, guess = ctx.__dict__.pop("early", (None, math.nan))
        is_plain = not (torch.is_grad_enabled() or is_transformed() or is_intercepted())
        if is_plain and history and not backend.IS_ASYNCHRONOUS and history.holds(upstream, guess):
            return None, *gradients

        needed = ctx.needs_input_grad[1:]
        arguments = (
            tuple([n if x is None else x for x, n in zip(saved, numbers, strict=True)]) if numbers else saved
        )
        operands = arguments if packing is None else packing.restore_parts(arguments)
        plan = _native.plan(recipe(call), operands, upstream) if is_plain else None
        if plan is None:  # A higher derivative, tracing, or a batched or unreadable tensor.
            return None, *fallback.gradients(call, packing, arguments, upstream, needed)

        gradients = gradients or plan.empty_gradients(arguments, needed)
        outputs = gradients if packing is None else packing.split_gradients(gradients)
        recheck = history.recheck(upstream, guess) if history and backend.IS_ASYNCHRONOUS else None
        backend.run(call, plan, None, outputs, recheck)
        return None, *gradients


_uncompiled_backward = torch._disable_dynamo(FusedLoss.backward)

# Function.apply's Python wrapper only prepares for torch.func, which never gets here.
apply = super(torch.autograd.Function, FusedLoss).apply  # type: ignore[misc]
