"""Scores of a whole predicted distribution, in the target's own unit."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import Distribution

from fusednll.distributions.predictive import parameter_dtype
from fusednll.distributions.total import reduced
from fusednll.engine.weighted import Options
from fusednll.evaluation.elements import law_and_target


@torch.no_grad()
def crps(
    distribution: Distribution,
    target: Tensor,
    mask: Tensor | None = None,
    weight: Tensor | None = None,
    ignore_nan: bool = False,
    dim: int | Sequence[int] | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The continuous ranked probability score: the integral of (cdf(x) - [x >= target])^2. Lower is better.

    For a point forecast it is the absolute error. The other arguments are those of `nll`, but each scalar of
    an event is an element of its own.
    """
    law, y, kept = law_and_target(distribution, target, mask, weight, ignore_nan)
    dtype = parameter_dtype(distribution, target.dtype if target.dtype is torch.float64 else torch.float32)
    # Rounding may leave a perfect forecast just below 0.
    scores = law.crps(y).clamp(min=0).to(dtype).expand(y.shape)
    return reduced(scores, kept, weight, Options(dim=dim, reduction=reduction))
