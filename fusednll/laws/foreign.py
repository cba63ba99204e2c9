"""Laws that ask a distribution of torch's, or a user's, for what it knows."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from fusednll.backends.reference import widest_dtype
from fusednll.laws.law import Law
from fusednll.laws.transformed import Affine


class _OwnMoments(Law):
    distribution: Distribution

    def _own(self, ask: Callable[[], Tensor], what: str) -> Tensor:
        try:
            return ask().to(self.dtype)
        except NotImplementedError:
            raise NotImplementedError(
                f"distribution must implement {what}, unlike {type(self.distribution).__name__}"
            ) from None

    def mean(self) -> Tensor:
        return self._own(lambda: self.distribution.mean, "mean")

    def mode(self) -> Tensor:
        return self._own(lambda: self.distribution.mode, "mode")

    def variance(self) -> Tensor:
        return self._own(lambda: self.distribution.variance, "variance")

    def stddev(self) -> Tensor:
        return self.variance().sqrt()

    def entropy(self) -> Tensor:
        return self._own(self.distribution.entropy, "entropy")


class WithOwnMoments(_OwnMoments, Affine):
    """`law`, with the moments that a subclass of `TransformedDistribution` adds to it, as Gumbel does."""

    def __init__(self, law: Law, distribution: Distribution) -> None:
        Affine.__init__(self, law, law.constant(0.0), law.constant(1.0))
        self.distribution = distribution


class OwnFunctions(_OwnMoments):
    """Calls a distribution's `cdf` and `icdf`, and only within its support."""

    def __init__(self, distribution: Distribution, support: Any, device: torch.device | None) -> None:
        self.distribution, self.support = distribution, support
        self.has_atoms = self.is_count = self.support is not None and self.support.is_discrete
        held = [x.device for x in distribution.__dict__.values() if isinstance(x, Tensor)]
        device = held[0] if held else device or torch.get_default_device()
        super().__init__(
            torch.zeros((), dtype=widest_dtype(device), device=device).expand(distribution._extended_shape())
        )

    def bounds(self) -> tuple[Tensor, Tensor]:
        low, high = (
            getattr(self.support, "lower_bound", -math.inf),
            getattr(self.support, "upper_bound", math.inf),
        )
        return self.constant(0.0) + low, self.constant(0.0) + high

    def _call(self, name: str, value: Tensor) -> Tensor:
        value = value.expand(torch.broadcast_shapes(value.shape, self.shape))
        return self._own(lambda: getattr(self.distribution, name)(value), name)

    def tail(self, y: Tensor, upper: bool = False) -> Tensor:
        low, high = self.bounds()
        y = y.floor() if self.is_count else y
        is_below = y < low if self.is_count else y <= low
        is_inside = ~is_below & (y < high)
        inside = torch.where(
            high.isfinite(), torch.where(low.isfinite(), (low + high) / 2, high - 1), low.clamp(min=0) + 1
        )
        share = self._call("cdf", torch.where(is_inside, y, inside.floor() if self.is_count else inside))
        share = torch.where(y.isnan(), y, torch.where(is_inside, share, 0 * share + ~is_below))
        return 1 - share if upper else share

    def quantile(self, p: Tensor, upper: bool = False) -> Tensor:
        return self._call("icdf", 1 - p if upper else p)

    def mass(self, y: Tensor) -> Tensor:
        """Most of torch's counts have no `cdf`."""
        if not self.is_count:
            return super().mass(y)
        low, high = self.bounds()
        is_outcome = (low <= y) & (y <= high)
        return torch.where(is_outcome, self._call("log_prob", torch.where(is_outcome, y, low)).exp(), 0)

    def draw(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        distribution, extra = self.distribution, len(shape) - len(self.shape)
        if shape[extra:] != self.shape:
            distribution = distribution.expand(shape[extra : len(shape) - len(distribution.event_shape)])
        sample = distribution.rsample if distribution.has_rsample else distribution.sample
        return self._own(lambda: sample(shape[:extra]), "sample")


class Unordered(OwnFunctions):
    """Vectors, say. As a mixture's components they still give samples and moments."""

    def _call(self, name: str, value: Tensor) -> Tensor:
        raise ValueError(
            f"distribution must have ordered, scalar outcomes, unlike {type(self.distribution).__name__}"
        )
