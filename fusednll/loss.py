"""`nll`: link, likelihood, mask, weight and reduction in one kernel."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from fusednll.distributions.base import FusedDistribution
from fusednll.weighted import weighted_loss


def nll(
    distribution: Any,
    target: Any,
    mask: Any = None,
    weight: Any = None,
    ignore_nan: bool = False,
    dim: int | Sequence[int] | None = None,
    reduction: str = "mean",
    constant: str = "exact",
    beta: float = 0.0,
    group: Any = None,
) -> Tensor:
    """The negative log-likelihood of `target` under `distribution`.

    Args:
        mask: bool. An element that is False here adds exactly 0 to the loss and its gradients.
        weight: non-negative, and gets no gradient. An element of weight 0 is dropped like a masked one.
        ignore_nan: drops the elements whose target is NaN.
        dim: the dimensions to reduce. None is all of them.
        reduction: "none", "sum", or "mean", which divides by the kept elements' total weight.
        constant: "exact" for the true -log p, "drop" without the terms that no parameter affects, or
            "stirling" (Poisson only) for torch's `full=True`.
        beta: for Normal, multiplies each term by `variance.detach() ** beta`.
        group: a process group. The mean divides by the group's average total weight, so that DDP's averaged
            gradient is the single-process one.
    """
    if not isinstance(distribution, FusedDistribution):
        raise TypeError(f"distribution must be a Distribution, not {type(distribution).__name__}")
    return weighted_loss(
        distribution, target, mask, weight, ignore_nan, dim, reduction, constant, beta, group
    )
