"""What makes each wrapper, and each likelihood of a whole row, a distribution: its law."""

import math
from types import ModuleType

import torch
from torch import Tensor
from torch.distributions import Categorical
from torch.distributions.constraints import Constraint

from fusednll.backends.reference import Parameter, widest_dtype
from fusednll.distributions import supports
from fusednll.distributions.predictive import HasLaw, Predictive
from fusednll.laws import categorical, censored, counts, mixtures, transformed, zero_inflated
from fusednll.laws.law import Law


def _lookup() -> ModuleType:
    """Imported late, since it knows every distribution, these among them."""
    from fusednll.evaluation import lookup

    return lookup


class _FromBase(Predictive):
    wraps_a_base = _needs_double = True

    def law(self, dtype: torch.dtype | None = None, device: torch.device | None = None) -> Law:
        base = _lookup().law_of(self.base, self._device(device))
        return self._around(
            base, *[each.value.to(base.device) for each in self._linked(base.dtype, base.device)]
        )

    def _around(self, base: Law, *parameters: Tensor) -> Law:
        """`parameters` are the wrapper's own."""
        raise NotImplementedError

    def require_valid(self, where: Tensor | None = None, prefix: str = "") -> None:
        _lookup().require_valid(self.base, where, prefix)


def _refuse(is_bad: Tensor, where: Tensor | None, complaint: str) -> None:
    if (is_bad if where is None else is_bad & where).any():
        raise ValueError(complaint)


class ZeroInflatedLaw(_FromBase):
    def _around(self, base: Law, *parameters: Tensor) -> Law:
        return zero_inflated.ZeroInflated(base, *parameters)

    @property
    def support(self) -> Constraint | None:
        return self.base.support and supports.with_zero(self.base.support)


class AffineLaw(_FromBase):
    def _around(self, base: Law, *parameters: Tensor) -> Law:
        loc, scale = parameters
        return transformed.Affine(base, loc, torch.where(scale == 0, math.nan, scale))

    def require_valid(self, where: Tensor | None = None, prefix: str = "") -> None:
        super().require_valid(where, prefix)
        if (scale := self._linked()[1]).link == "identity":
            _refuse(scale.raw == 0, where, f"{prefix}scale has entries that are 0")

    @property
    def support(self) -> Constraint | None:
        return self.base.support and supports.rescaled(self.base.support, *self._values())

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return self.base.has_rsample


class CensoredLaw(_FromBase):
    def _around(self, base: Law, *parameters: Tensor) -> Law:
        return censored.Censored(base, *parameters)

    def require_valid(self, where: Tensor | None = None, prefix: str = "") -> None:
        super().require_valid(where, prefix)
        lower, upper = self._values()
        _refuse(lower > upper, where, f"{prefix}lower has entries above upper")

    @property
    def support(self) -> Constraint | None:
        """The base's, since a target beyond a bound is as valid as one at it."""
        return self.base.support

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return self.base.has_rsample


class MixtureLaw(_FromBase):
    dim: int

    def _around(self, base: Law, *parameters: Tensor) -> Law:
        (logits,), event_rank = parameters, len(self.base.event_shape)
        logits = logits.expand(torch.broadcast_shapes(logits.shape, self.base.batch_shape))
        return mixtures.mixture(base, logits.softmax(self.dim), self.dim, event_rank)

    def require_valid(self, where: Tensor | None = None, prefix: str = "") -> None:
        dim = self.dim - len(self.base.event_shape)
        super().require_valid(None if where is None else where.unsqueeze(dim), prefix)

    @property
    def support(self) -> Constraint | None:
        return self.base.support and supports.of_any_component(self.base.support, self.dim)


class PoissonMultinomialLaw(Predictive):
    """Independent Poisson counts. `total_weight` weighs a term of the loss, and is no part of the model."""

    _law_class = counts.Poisson

    def _law_of(self, *parameters: Parameter) -> Law:
        rate, total_weight = parameters
        return counts.Poisson(rate, Parameter(torch.ones_like(total_weight.raw), "identity", 0.0))


class CategoricalLaw(HasLaw, Categorical):
    """The classes count as 0, 1, 2 and so on. Samples and modes stay torch's integers."""

    _holds_probs: bool
    sample, mode, entropy = Categorical.sample, Categorical.mode, Categorical.entropy  # type: ignore[assignment]

    def law(self, dtype: torch.dtype | None = None, device: torch.device | None = None) -> Law:
        probs = self.probs
        return categorical.Categorical(probs.to(dtype or widest_dtype(probs.device)))

    def require_valid(self, where: Tensor | None = None, prefix: str = "") -> None:
        if self._holds_probs:
            _refuse((self._param < 0).any(-1), where, f"{prefix}probs has negative entries")
