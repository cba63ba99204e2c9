"""Masks, weights and reduces what torch computed for each element."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from fusednll._native import forward, negated_total, negated_total_gradient
from fusednll.backends import errors, selection
from fusednll.core import internals
from fusednll.core.call import Operands
from fusednll.core.internals import is_watched
from fusednll.engine.weighted import Options, weighted_loss

_PLAIN_MEAN, _PLAIN_SUM = Options(), Options(reduction="sum")
_ZERO = torch.zeros((), dtype=torch.float32, device="cpu")


def loss_of(log_prob: Tensor, kept: Tensor | None, weight: Tensor | None, options: Options) -> Tensor:
    """`kept` has the shape of `log_prob`, and leaves out a NaN target already."""
    if weight is None and is_eager_on_cpu(log_prob):
        if options.ignore_nan:
            options = options._replace(ignore_nan=False)
        is_mean = options == _PLAIN_MEAN
        if (is_mean or options == _PLAIN_SUM) and (results := negated_total(log_prob, kept, is_mean)):
            if errors.cells_by_device:
                errors.raise_pending()
            loss, kept, divisor = results
            if not log_prob.requires_grad:
                return loss
            return _record(((log_prob.shape, divisor), (kept,), loss), log_prob)
    return 0 - reduced(log_prob, kept, weight, options)  # It spares two passes, and never gives -0.


def is_eager_on_cpu(x: Tensor) -> bool:
    """Whether nothing traces the call, and nobody has asked for another backend."""
    if is_dynamo_compiling() or type(x) is not Tensor or not x.is_cpu or is_watched():
        return False
    return selection.requested() in ("", "cpu")


def _total_gradient(ctx: Any, upstream: Tensor) -> tuple[None, Tensor]:
    (kept,), (shape, divisor) = ctx.saved_tensors, ctx.job
    if not (is_dynamo_compiling() or torch.is_grad_enabled() or is_watched()):
        gradient = negated_total_gradient(upstream, kept, shape, divisor)
        if gradient is not None:
            return None, gradient
    each = upstream / -divisor
    return None, each.expand(shape) if kept is None else torch.where(kept, each, 0)


class NegatedTotal(torch.autograd.Function):
    """Enters what `negated_total` gave in autograd's graph: one node, where torch would need four."""

    forward = staticmethod(forward)  # type: ignore[assignment]
    backward = staticmethod(internals.disable_dynamo(_total_gradient))  # For compiled autograd.


internals.set_node_method(NegatedTotal, _total_gradient)
_record = internals.bare_apply(NegatedTotal)


def computed(
    losses: Callable[[], Tensor], shape: torch.Size, device: torch.device, options: Options
) -> Tensor:
    try:
        return losses()
    except Exception:
        join_the_group(shape, device, options)
        raise


def join_the_group(shape: torch.Size, device: torch.device, options: Options) -> None:
    """Comes before raising, since a group's other ranks are waiting in the mean's all-reduce."""
    if options.group is not None:
        reduced(torch.zeros((), device=device).expand(shape), None, None, options)


class _Given:
    """Losses that were computed elsewhere, as the engine takes a distribution."""

    family = "given"
    along: int | None = None
    links: tuple[str, ...] = ("identity",)
    floors: tuple[float, ...] = (0.0,)

    def __init__(self, losses: Tensor) -> None:
        self.losses = losses

    def operands_for_loss(self) -> tuple[Operands, None]:
        return (self.losses,), None


def reduced(losses: Tensor, kept: Tensor | None, weight: Tensor | None, options: Options) -> Tensor:
    if options.ignore_nan:
        options = options._replace(ignore_nan=False)
    no_target = _ZERO if is_eager_on_cpu(losses) else losses.new_zeros(())
    return weighted_loss(_Given(losses), no_target, kept, weight, options)
