"""`nll` for distributions with no kernel: torch gives each element's loss, and the engine does the rest."""

import torch
from torch import Tensor
from torch.distributions import Distribution

from fusednll.backends.reference.report import report
from fusednll.distributions.base import FusedDistribution
from fusednll.distributions.categorical import Categorical, cross_entropy
from fusednll.distributions.dropped import shape_and_kept, without_dropped
from fusednll.engine.weighted import Options, weighted_loss


def unfused_loss(
    distribution: Distribution, target: Tensor, mask: Tensor | None, weight: Tensor | None, options: Options
) -> Tensor:
    shape, kept = shape_and_kept(distribution, target, mask, weight, options.ignore_nan)

    def reduced(losses: Tensor) -> Tensor:
        given, no_target = FusedDistribution("given", losses), losses.new_zeros(())
        return weighted_loss(given, no_target, kept, weight, options)

    is_categorical = (
        type(distribution) is Categorical or type(distribution) is torch.distributions.Categorical
    )
    try:
        if kept is not None:
            distribution, target = without_dropped(distribution, target, kept)
        losses = cross_entropy(distribution, target) if is_categorical else -distribution.log_prob(target)  # type: ignore[arg-type]
        if losses.shape != shape:
            raise ValueError(
                f"{type(distribution).__name__}.log_prob gave shape {tuple(losses.shape)}, but the target, "
                f"batch_shape and event_shape call for {tuple(shape)}"
            )
    except Exception:
        if options.group is not None:  # The other ranks are waiting in the mean's all-reduce.
            reduced(torch.zeros((), device=target.device).expand(shape))
        raise
    loss = reduced(losses)
    return loss + report((target < 0).any(), "given", "target") if is_categorical else loss
