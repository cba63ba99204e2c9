"""The losses as modules. Pickles name these classes and their attributes, so neither may change."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from fusednll.distributions.joint import PerOutput
from fusednll.dropins import gaussian_nll_loss, poisson_nll_loss
from fusednll.loss import nll


class PoissonNLLLoss(nn.PoissonNLLLoss):
    """torch.nn.PoissonNLLLoss on the fused kernels."""

    def forward(self, log_input: Tensor, target: Tensor) -> Tensor:
        return poisson_nll_loss(
            log_input, target, self.log_input, self.full, eps=self.eps, reduction=self.reduction
        )


class GaussianNLLLoss(nn.GaussianNLLLoss):
    """torch.nn.GaussianNLLLoss on the fused kernels."""

    def forward(self, input: Tensor, target: Tensor, var: Tensor | float) -> Tensor:
        return gaussian_nll_loss(input, target, var, self.full, self.eps, self.reduction)


class LikelihoodLoss(nn.Module):
    """`nll` with its options fixed. A process group cannot be pickled, so `group` is given with each call."""

    def __init__(
        self,
        *,
        ignore_nan: PerOutput[bool] = False,
        dim: PerOutput[int | Sequence[int] | None] = None,
        reduction: PerOutput[str] = "mean",
        constant: PerOutput[str] = "exact",
        beta: PerOutput[float] = 0.0,
    ) -> None:
        super().__init__()
        self.ignore_nan, self.dim, self.reduction, self.constant, self.beta = (
            ignore_nan,
            dim,
            reduction,
            constant,
            beta,
        )

    def forward(
        self, distribution: Any, target: Any, mask: Any = None, weight: Any = None, group: Any = None
    ) -> Tensor:
        return nll(
            distribution,
            target,
            mask,
            weight,
            self.ignore_nan,
            self.dim,
            self.reduction,
            self.constant,
            self.beta,
            group,
        )

    def extra_repr(self) -> str:
        return ", ".join(
            f"{name}={getattr(self, name)!r}"
            for name in ("ignore_nan", "dim", "reduction", "constant", "beta")
        )
