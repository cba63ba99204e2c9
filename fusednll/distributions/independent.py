"""`nll` of `Independent` around a fused family. The kernel sees scalars, and the caller whole events."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.distributions import Distribution

from fusednll.core.arguments import require_tensor
from fusednll.core.shapes import is_same
from fusednll.distributions.dropped import shape_and_kept
from fusednll.distributions.poisson_multinomial import PoissonMultinomial
from fusednll.distributions.stand_ins import padded
from fusednll.distributions.total import computed, reduced
from fusednll.engine.weighted import Options, negative_dims

ScalarLoss = Callable[[Any, Tensor, Tensor | None, Tensor | None, Options], Tensor]


def loss_by_event(
    distribution: Distribution,
    base: Distribution,
    target: Tensor,
    mask: Tensor | None,
    weight: Tensor | None,
    options: Options,
    scalar_loss: ScalarLoss,
) -> Tensor:
    """`base` has the leading dimensions of the events in its batch. `scalar_loss` gives its loss."""
    # A PoissonMultinomial's outcomes keep its rate's layout, though `event_shape` has their rows last.
    along = base.dim if isinstance(base, PoissonMultinomial) else -1
    events = target if along == -1 else _with_rows_last(target, along)
    shape, kept = shape_and_kept(distribution, events, mask, weight, options.ignore_nan)
    event_shape = distribution.event_shape
    rank = len(event_shape) - len(base.event_shape)
    if rank == 0:
        return scalar_loss(base, target, mask, weight, options)
    if not is_same(events.shape, shape + event_shape):
        target = events.expand(shape + event_shape).movedim(-1, along)
    event_dims, options = tuple(range(-rank, 0)), options._replace(ignore_nan=False)
    scalar_mask = None if kept is None else padded(kept, rank)

    if options.group is not None:  # Events may differ in size between the ranks, so they are counted apart.
        summing = options._replace(dim=event_dims, reduction="sum", group=None)
        averaging = options._replace(constant="exact", beta=0.0)
        losses = computed(
            lambda: scalar_loss(base, target, scalar_mask, None, summing), shape, target.device, averaging
        )
        return reduced(losses, kept, weight, averaging)

    if options.dim is not None:
        dims = negative_dims(options.dim, len(shape), options.reduction)
        options = options._replace(dim=(*[dim - rank for dim in dims], *event_dims))
    elif options.reduction == "none":
        options = options._replace(dim=event_dims, reduction="sum")
    loss = scalar_loss(base, target, scalar_mask, None if weight is None else padded(weight, rank), options)
    return loss * math.prod(event_shape[:rank]) if options.reduction == "mean" else loss


def _with_rows_last(target: Tensor, dim: int) -> Tensor:
    require_tensor(target, "target")
    if target.ndim < -dim:
        raise ValueError(f"target of shape {tuple(target.shape)} lacks the event's dim={dim}")
    return target.movedim(dim, -1)
