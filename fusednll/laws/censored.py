"""The law of an outcome that is recorded only as far as two bounds."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from fusednll.laws import numerics
from fusednll.laws.law import DEPTHS, Law
from fusednll.laws.wrapper import Wrapper, shaped_like

# A heavy tail adds to the moments long after its probability has stopped mattering.
_DEPTHS_OF_MOMENTS = (*DEPTHS, 9.5, 12, 15, 19, 24, 30)


class Censored(Wrapper):
    """The law of `Y.clamp(lower, upper)`. For a count, "at or below 2.5" is "at or below 2"."""

    def __init__(self, base: Law, lower: Tensor, upper: Tensor) -> None:
        super().__init__(base, shaped_like(base), lower, upper)
        self.require_line()
        self.has_atoms = True
        is_ordered = lower <= upper
        if self.is_count:
            lower, upper = lower.floor(), upper.ceil()
        self.lower, self.upper = (torch.where(is_ordered, each, math.nan) for each in (lower, upper))

    def _clamped(self, x: Tensor) -> Tensor:
        return x.to(self.dtype).clamp(self.lower, self.upper)

    def bounds(self) -> tuple[Tensor, Tensor]:
        low, high = self.base.bounds()
        return self._clamped(low), self._clamped(high)

    def atoms(self) -> list[Tensor]:
        return [] if self.is_count else [*self.base.atoms(), self.lower, self.upper]

    def observed(self, y: Tensor) -> Tensor:
        return self._clamped(self.base.observed(y))

    def _cut(self, of_base: Tensor, is_short: Tensor, is_past: Tensor, upper: bool) -> Tensor:
        share = torch.where(is_short, float(upper), torch.where(is_past, float(not upper), of_base))
        return torch.where(of_base.isnan() | self.lower.isnan(), math.nan, share)

    def tail(self, y: Tensor, upper: bool = False) -> Tensor:
        return self._cut(self.base.tail(y, upper), y < self.lower, y >= self.upper, upper)

    def before(self, y: Tensor, upper: bool = False) -> Tensor:
        return self._cut(self.base.before(y, upper), y <= self.lower, y > self.upper, upper)

    def quantile(self, p: Tensor, upper: bool = False) -> Tensor:
        return self._clamped(self.base.quantile(p, upper))

    def landmarks(self, depths: Sequence[float] = DEPTHS) -> list[Tensor]:
        return [self._clamped(each) for each in self.base.landmarks(depths)]

    def draw(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        return self._clamped(self.base.draw(shape, dtype))

    def mean(self) -> Tensor:
        median, moment = self._about_median()
        mean = median + moment(1)
        # Where the base has no mean, each of its open tails is taken to be too heavy.
        open_below, open_above = self._open_and(lambda: ~self.base.mean().isfinite())
        return torch.where(open_below, -math.inf, 0) + torch.where(open_above, math.inf, 0) + mean

    def variance(self) -> Tensor:
        _, moment = self._about_median()
        variance = (moment(2) - moment(1) ** 2).clamp(min=0)
        open_below, open_above = self._open_and(lambda: ~self.base.variance().isfinite())
        return torch.where(open_below | open_above, math.inf, variance)

    def _open_and(self, is_heavy: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        """For each side. Between two finite bounds, the base need not know its own moments."""
        below, above = (end.isinf() for end in self.bounds())
        if not (below | above).any():
            return below, above
        heavy = is_heavy() & ~self.base.tail(self.constant(1.0)).isnan()
        return below & heavy, above & heavy

    def _about_median(self) -> tuple[Tensor, Callable[[int], Tensor]]:
        """The median c, and E (Y - c)^n for n of 1 and 2: integrals of the tails on either side of c.

        The points in between are arbitrary and have no gradient, but for those at which `tail` jumps.
        """
        if self.hides_counts:
            raise NotImplementedError("censored counts have no moments under a transform")
        with torch.no_grad():
            centre = self.base.quantile(self.constant(0.5))
            marks = self.landmarks(DEPTHS if self.is_count else _DEPTHS_OF_MOMENTS)
            marks = [self._clamped(centre), *marks]
        median, *_ = points = [self.snapped(each) for each in marks]

        def beyond(x: Tensor) -> Tensor:
            """The tail on x's side, negative below the median."""
            return torch.where(x < median, -self.base.tail(x), self.base.tail(x, upper=True))

        if self.is_count:
            return median, lambda n: numerics.series(
                lambda k: beyond(k) * (2 * (k - median) + 1) ** (n - 1), points
            )

        with torch.no_grad():
            near = self.base.landmarks(DEPTHS[:2])
            width = torch.stack(torch.broadcast_tensors(*[(each - centre).abs() for each in near])).mean(0)
            width = torch.where(width > 0, width, 1)
        origin, every = median.detach(), torch.stack(torch.broadcast_tensors(*marks))

        def moment(n: int) -> Tensor:
            within = numerics.integral_of_powers(
                lambda x: n * beyond(x) * (x - median) ** (n - 1), points, origin, width
            )
            ends = zip((every.amin(0), every.amax(0)), self.bounds(), strict=True)
            return within + sum(_remainder(beyond, n, origin, last, end.isinf()) for last, end in ends)

        return median, moment


def _remainder(
    beyond: Callable[[Tensor], Tensor], n: int, origin: Tensor, last: Tensor, is_open: Tensor
) -> Tensor:
    """What lies past the last landmark. Only a power's tail adds anything there, so it is taken for one."""
    reach = last - origin
    far, halfway = beyond(last), beyond(origin + reach / 2)
    # A foreign `cdf` does not get so far out, and gives only noise where it stops.
    is_left = is_open & (far != 0) & (far.abs() < 1e-150)
    power = torch.where(is_left, halfway, 1).abs().log2() - torch.where(is_left, far, 1).abs().log2()
    is_left = is_left & (power > n)
    return torch.where(
        is_left, n * far * reach ** (n - 1) * reach.abs() / torch.where(is_left, power - n, 1), 0
    )
