"""A profile of counts, scored by its shape and by its total."""

# ruff: noqa: RUF012 (torch declares `arg_constraints` as a plain dict on the class)

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints
from typing_extensions import Self

from fusednll.core.arguments import as_dim, as_number, require_tensor
from fusednll.core.shapes import fits, with_dim, without_dim
from fusednll.distributions.base import Likelihood
from fusednll.distributions.fusion import Fusion, Report
from fusednll.distributions.wrapper_laws import PoissonMultinomialLaw
from fusednll.engine.operands import dense
from fusednll.engine.weighted import Options, check_mask_and_weight
from fusednll.parameters import Link, Part


class PoissonMultinomial(Likelihood, PoissonMultinomialLaw):
    """One event along `dim`: the profile's multinomial loss + `total_weight` * its total's Poisson loss.

    At 1 that is the sum of independent Poisson losses. The target has `rate`'s layout, and need not be whole.
    """

    family = "poisson_multinomial"
    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.independent(constraints.nonnegative, 1)

    def __init__(self, rate: Tensor | Part | Link, dim: int = -1, total_weight: float = 1.0) -> None:
        raw = rate.raw if isinstance(rate, Link) else rate
        if type(raw) is not Part:
            require_tensor(raw, "rate")
        self.dim = as_dim(dim, raw.rank if isinstance(raw, Part) else raw.ndim, "rate")
        total_weight = as_number(total_weight, "total_weight")
        if not 0 <= total_weight < math.inf:
            raise ValueError(f"total_weight must be finite and non-negative, not {total_weight}")
        self._hold((rate, total_weight))

    def _names(self) -> tuple[str, ...]:
        return "rate", "total_weight"

    @property
    def rate(self) -> Tensor:
        return self._linked()[0].value

    @property
    def total_weight(self) -> float:
        return self.raws[1]

    @property
    def _batch_shape(self) -> torch.Size:  # type: ignore[override]
        return without_dim(self.raws[0].shape, self.dim)

    @property
    def _event_shape(self) -> torch.Size:  # type: ignore[override]
        return torch.Size([self.raws[0].shape[self.dim]])

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> torch.Size:
        """An outcome keeps the event's dimension where `rate` has it."""
        return torch.Size([*sample_shape, *self.raws[0].shape])

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> Self:
        if not fits(self.batch_shape, torch.Size(batch_shape)):
            raise ValueError(
                f"cannot expand {tuple(self.batch_shape)} to a batch_shape of {tuple(batch_shape)}"
            )
        sizes = list(batch_shape)
        sizes.insert(len(sizes) + self.dim + 1, -1)
        return self.with_tensors(lambda x: x.expand(sizes))

    def fusion(self, target: Tensor) -> Fusion:
        return Fusion(self.family, self.raws, self.links, self.floors, self._softmaxes, self.dim)

    def fusion_report(self, target: Tensor) -> Report:
        return self.fusion(target).report(target)

    def compute_loss(
        self, target: Tensor, mask: Tensor | None, weight: Tensor | None, options: Options
    ) -> Tensor:
        name, dim, shape = "value" if options.as_log_prob else "target", self.dim, self.raws[0].shape
        require_tensor(target, name)
        if target.ndim < -dim or target.shape[dim] != shape[dim]:
            raise ValueError(
                f"{name} {tuple(target.shape)} and rate {tuple(shape)} must have one length at dim={dim}"
            )
        if options.ignore_nan and target.is_floating_point() and shape[dim]:
            check_mask_and_weight(mask, None, without_dim(torch.broadcast_shapes(shape, target.shape), dim))
            is_whole = ~dense(target).detach().amax(dim).isnan()  # One NaN drops its whole event.
            mask = is_whole if mask is None else dense(mask) & is_whole
        if options.ignore_nan:
            options = options._replace(ignore_nan=False)
        return self.fusion(target).loss(target, mask, weight, options)

    def with_stand_ins(self, used: Tensor, of_base: Callable[[Distribution, Tensor], Distribution]) -> Self:
        """As a wrapper's."""
        return self.with_tensors(lambda x: torch.where(with_dim(used, self.dim), x, 1.0))

    def _described_parameters(self) -> list[str]:
        rate, total_weight = super()._described_parameters()
        return [rate, f"dim={self.dim}", total_weight]
