"""`nll` for distributions with no kernel: torch gives each element's loss, and the engine does the rest."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from fusednll.arguments import require_tensor
from fusednll.backends.reference.evaluate import kept_elements
from fusednll.backends.reference.report import report
from fusednll.distributions.base import FusedDistribution
from fusednll.distributions.categorical import Categorical, cross_entropy
from fusednll.distributions.dropped import without_dropped
from fusednll.weighted import check_mask_and_weight, fits, weighted_loss


def unfused_loss(
    distribution: Distribution,
    target: Tensor,
    mask: Tensor | None,
    weight: Tensor | None,
    ignore_nan: bool,
    dim: int | Sequence[int] | None,
    reduction: str,
    constant: str,
    beta: float,
    group: Any,
) -> Tensor:
    distribution, target, kept = kept_inputs(distribution, target, mask, weight, ignore_nan)

    def reduced(losses: Tensor) -> Tensor:
        given, no_target = FusedDistribution("given", losses), losses.new_zeros(())
        return weighted_loss(given, no_target, kept, weight, False, dim, reduction, constant, beta, group)

    if type(distribution) is Categorical or type(distribution) is torch.distributions.Categorical:
        # Reported last, since raising before a group's all-reduce would leave the other ranks waiting in it.
        return reduced(cross_entropy(distribution, target)) + report((target < 0).any(), "given", "target")
    return reduced(-distribution.log_prob(target))


def kept_inputs(
    distribution: Distribution, target: Tensor, mask: Tensor | None, weight: Tensor | None, ignore_nan: bool
) -> tuple[Distribution, Tensor, Tensor | None]:
    """Checks the shapes. Returns inputs whose dropped elements are harmless, and which elements are kept."""
    require_tensor(target, "target")
    shape = _loss_shape(distribution, target)
    check_mask_and_weight(mask, weight, shape)
    checked = None
    if ignore_nan and target.is_floating_point():
        event_dims = list(range(-len(distribution.event_shape), 0))
        checked = target.detach().amax(event_dims) if event_dims else target  # One NaN drops its whole event.
    kept = kept_elements(checked, mask, weight)
    if kept is None:
        return distribution, target, None
    kept = kept.expand(shape)
    return *without_dropped(distribution, target, kept), kept


def _loss_shape(distribution: Distribution, target: Tensor) -> torch.Size:
    """As for the fused families, the target's or the batch's own shape, never a larger one."""
    batch_shape, event_shape = distribution.batch_shape, distribution.event_shape
    rank = target.ndim - len(event_shape)
    if rank >= 0 and target.shape[rank:] == event_shape:
        own = target.shape[:rank]
        if fits(batch_shape, own):
            return own
        if fits(own, batch_shape):
            return batch_shape
    raise ValueError(
        f"target of shape {tuple(target.shape)} does not fit a distribution with "
        f"batch_shape {tuple(batch_shape)} and event_shape {tuple(event_shape)}"
    )
