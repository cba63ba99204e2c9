"""`nll` for distributions with no kernel: torch gives each element's loss, and total.py does the rest."""

import torch
from torch import Tensor
from torch.distributions import Distribution

from fusednll.distributions.dropped import kept_log_prob, shape_and_kept
from fusednll.distributions.total import join_the_group, loss_of
from fusednll.engine.weighted import Options

UNSIGNED = frozenset({torch.uint16, torch.uint32, torch.uint64})  # Torch has few operators for them.


def unfused_loss(
    distribution: Distribution, target: Tensor, mask: Tensor | None, weight: Tensor | None, options: Options
) -> Tensor:
    shape, kept = shape_and_kept(distribution, target, mask, weight, options.ignore_nan)
    try:
        log_prob = kept_log_prob(distribution, target.long() if target.dtype in UNSIGNED else target, kept)
        if log_prob.shape != shape:
            raise ValueError(
                f"{type(distribution).__name__}.log_prob gave shape {tuple(log_prob.shape)}, but the target, "
                f"batch_shape and event_shape call for {tuple(shape)}"
            )
    except Exception:
        join_the_group(shape, target.device, options)
        raise
    return loss_of(log_prob, kept, weight, options)
