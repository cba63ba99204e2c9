"""The law of an outcome that is replaced by 0 at random."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fusednll.laws.law import DEPTHS, Law
from fusednll.laws.wrapper import Wrapper, shaped_like


class ZeroInflated(Wrapper):
    """A hurdle is the same law, since a continuous base gives 0 no probability."""

    def __init__(self, base: Law, logits: Tensor) -> None:
        super().__init__(base, shaped_like(base), logits)
        self.has_atoms = True
        self.gate, self.rest, self.zero = logits.sigmoid(), (-logits).sigmoid(), self.constant(0.0)

    def bounds(self) -> tuple[Tensor, Tensor]:
        low, high = self.base.bounds()
        return low.clamp(max=0), high.clamp(min=0)

    def excludes(self, y: Tensor) -> Tensor:
        return self.base.excludes(y) & (y != 0)

    def atoms(self) -> list[Tensor]:
        return [] if self.is_count else [self.zero, *self.base.atoms()]

    def observed(self, y: Tensor) -> Tensor:
        return torch.where(y == 0, y, self.base.observed(y))

    def _blend(self, of_base: Tensor, has_zero: Tensor) -> Tensor:
        """`gate` and `rest` need not add up to exactly 1, but what is certain must."""
        self.require_line()
        share = self.rest * of_base + self.gate * has_zero
        return torch.where(has_zero & (of_base == 1), share.detach().round(), share)

    def tail(self, y: Tensor, upper: bool = False) -> Tensor:
        return self._blend(self.base.tail(y, upper), (y >= 0) != upper)

    def before(self, y: Tensor, upper: bool = False) -> Tensor:
        return self._blend(self.base.before(y, upper), (y > 0) != upper)

    def mass(self, y: Tensor) -> Tensor:
        return self._blend(self.base.mass(y), y == 0)

    def quantile(self, p: Tensor, upper: bool = False) -> Tensor:
        return super().quantile(p, upper) if self.is_count else self._from_base(p, upper)

    def bracket(self, p: Tensor, upper: bool) -> tuple[Tensor, Tensor]:
        """Where p is the very end of a count's step, its rounding in `_from_base` can cost one step."""
        guess, (low, high) = self._from_base(p, upper), self.bounds()
        return (guess - 1).maximum(low), (guess + 1).minimum(high)

    def _from_base(self, p: Tensor, upper: bool) -> Tensor:
        """The quantile is 0, or else the base's at the share that is left when the gate's is taken out."""
        surplus, short_of_zero = self.surplus(self.zero, p, upper), self.before(self.zero, upper)
        is_positive = surplus < 0
        is_negative = p >= short_of_zero if upper else p <= short_of_zero
        is_negative = is_negative & ~is_positive & (self.base.bounds()[0] < 0) & (self.rest > 0)
        is_zero = ~(is_positive | is_negative)

        rest = torch.where(is_zero, 1, self.rest)
        past_gate = torch.where(p > 0.5, 1 - (1 - p) / rest, (p - self.gate) / rest)
        share = torch.where(is_negative if upper else is_positive, past_gate, p / rest).clamp(0, 1)
        x = self.base.quantile(torch.where(is_zero, 0.5, share), upper)
        x = torch.where(is_positive, x.clamp(min=0), torch.where(is_negative, x.clamp(max=0), 0))
        return torch.where(surplus.isnan(), math.nan, x)

    def landmarks(self, depths: Sequence[float] = DEPTHS) -> list[Tensor]:
        return [self.zero, *self.base.landmarks(depths)]

    def crps(self, y: Tensor) -> Tensor:
        """With u + v = 1, the integrand (u a + v b)^2 is u a^2 + v b^2 - u v (a - b)^2."""
        self.require_line()
        at_y, at_zero = self.base.crps(y), self.base.crps(self.zero)
        score = self.gate * y.abs() + self.rest * (at_y - at_zero) + self.rest**2 * at_zero
        return torch.where(at_y.isinf(), at_y, score)

    def mean(self) -> Tensor:
        self.require_line()
        return self.rest * self.base.mean()

    def mode(self) -> Tensor:
        if not self.is_count:
            raise NotImplementedError("a hurdle has no mode: 0 has a probability, and the rest a density")
        peak = self.base.mode()
        lead = self.mass(peak) - self.mass(self.zero)
        return torch.where(lead.isnan(), math.nan, torch.where(lead > 0, peak, 0))

    def variance(self) -> Tensor:
        self.require_line()
        return self.rest * (self.base.variance() + self.gate * self.base.mean() ** 2)

    def draw(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        sample = self.base.draw(shape, dtype)
        is_zero = torch.rand(shape, dtype=self.dtype, device=self.device) < self.gate
        return torch.where(self.gate.isnan(), math.nan, torch.where(is_zero & ~sample.isnan(), 0, sample))
