"""`nll` for distributions with no kernel: torch gives each element's loss, and the engine does the rest."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.distributions import Distribution

from fusednll.distributions.base import FusedDistribution
from fusednll.distributions.categorical import Categorical, cross_entropy, report_negatives
from fusednll.distributions.dropped import shape_and_kept, without_dropped
from fusednll.distributions.stand_ins import used_by
from fusednll.engine.weighted import Options, weighted_loss


def unfused_loss(
    distribution: Distribution, target: Tensor, mask: Tensor | None, weight: Tensor | None, options: Options
) -> Tensor:
    shape, kept = shape_and_kept(distribution, target, mask, weight, options.ignore_nan)
    if target.dtype in (torch.uint16, torch.uint32, torch.uint64):  # Torch has few operators for them.
        target = target.long()

    if type(distribution) is Categorical or type(distribution) is torch.distributions.Categorical:
        used = None if kept is None else used_by(kept, distribution.batch_shape)
        labels = target if kept is None else torch.where(kept, target, 0)
        losses = computed(lambda: cross_entropy(distribution, labels, used), shape, target.device, options)
        return reduced(losses, kept, weight, options) + report_negatives(distribution, labels, used)

    def from_log_prob() -> Tensor:
        safe, value = (distribution, target) if kept is None else without_dropped(distribution, target, kept)
        losses = -safe.log_prob(value)
        if losses.shape != shape:
            raise ValueError(
                f"{type(distribution).__name__}.log_prob gave shape {tuple(losses.shape)}, but the target, "
                f"batch_shape and event_shape call for {tuple(shape)}"
            )
        return losses

    return reduced(computed(from_log_prob, shape, target.device, options), kept, weight, options)


def computed(
    losses: Callable[[], Tensor], shape: torch.Size, device: torch.device, options: Options
) -> Tensor:
    """If it raises, a group's other ranks are waiting in the mean's all-reduce, so that is joined first."""
    try:
        return losses()
    except Exception:
        if options.group is not None:
            reduced(torch.zeros((), device=device).expand(shape), None, None, options)
        raise


def reduced(losses: Tensor, kept: Tensor | None, weight: Tensor | None, options: Options) -> Tensor:
    """Masks, weights and reduces what was computed for each element."""
    given, no_target = FusedDistribution("given", losses), losses.new_zeros(())
    return weighted_loss(given, no_target, kept, weight, options._replace(ignore_nan=False))
