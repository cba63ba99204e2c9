"""`nll` for distributions with no kernel: torch gives each element's loss, and the engine does the rest."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from fusednll.backends.reference.report import report
from fusednll.distributions.base import FusedDistribution
from fusednll.distributions.categorical import Categorical, cross_entropy
from fusednll.distributions.dropped import shape_and_kept, without_dropped
from fusednll.engine.weighted import weighted_loss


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
    shape, kept = shape_and_kept(distribution, target, mask, weight, ignore_nan)

    def reduced(losses: Tensor) -> Tensor:
        given, no_target = FusedDistribution("given", losses), losses.new_zeros(())
        return weighted_loss(given, no_target, kept, weight, False, dim, reduction, constant, beta, group)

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
        if group is not None:  # The other ranks are waiting in the mean's all-reduce.
            reduced(torch.zeros((), device=target.device).expand(shape))
        raise
    loss = reduced(losses)
    return loss + report((target < 0).any(), "given", "target") if is_categorical else loss
