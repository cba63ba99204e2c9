"""Laws that draw from one of several components."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fusednll.laws.circular import Circular
from fusednll.laws.law import DEPTHS, Law
from fusednll.laws.location_scale import Normal
from fusednll.laws.special import normal_density, normal_tail
from fusednll.laws.wrapper import Wrapper


class Mixture(Wrapper):
    """The components, and their weights, lie along the negative dimension `dim`.

    The scalars of an event, in the last `event_rank` dimensions, come from one component.
    """

    def __init__(self, components: Law, weights: Tensor, dim: int, event_rank: int) -> None:
        self.dim, self.event_rank = dim, event_rank
        self.weights = weights.expand(torch.broadcast_shapes(weights.shape, components.shape))
        Wrapper.__init__(self, components, self.weights.select(dim, 0))

    def _each(self, x: Tensor) -> Tensor:
        """An argument for every component."""
        return x.expand(torch.broadcast_shapes(x.shape, self.shape)).unsqueeze(self.dim)

    def _average(self, values: Tensor) -> Tensor:
        return torch.where(self.weights == 0, 0, self.weights * values).sum(self.dim)

    def _span(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        is_unused = self.weights == 0
        return torch.where(is_unused, math.inf, low).amin(self.dim), torch.where(
            is_unused, -math.inf, high
        ).amax(self.dim)

    def bounds(self) -> tuple[Tensor, Tensor]:
        return self._span(*self.base.bounds())

    def _apart(self, points: list[Tensor]) -> list[Tensor]:
        """Each component's own of each point. An unused component may hold anything, and gives 0."""
        every = [torch.where(self.weights == 0, 0, each) for each in points]
        return list(itertools.chain.from_iterable(each.unbind(self.dim) for each in every))

    def atoms(self) -> list[Tensor]:
        return self._apart(self.base.atoms())

    def observed(self, y: Tensor) -> Tensor:
        if not self.base.atoms():
            return y
        seen = self.base.observed(self._each(y))
        return y.clamp(*self._span(seen, seen))

    def tail(self, y: Tensor, upper: bool = False) -> Tensor:
        return self._average(self.base.tail(self._each(y), upper))

    def before(self, y: Tensor, upper: bool = False) -> Tensor:
        return self._average(self.base.before(self._each(y), upper))

    def bracket(self, p: Tensor, upper: bool) -> tuple[Tensor, Tensor]:
        quantiles = self.base.quantile(self._each(p), upper)
        return self._span(quantiles, quantiles)

    def landmarks(self, depths: Sequence[float] = DEPTHS) -> list[Tensor]:
        return self._apart(self.base.landmarks(depths))

    def mean(self) -> Tensor:
        return self._average(self.base.mean())

    def variance(self) -> Tensor:
        means = self.base.mean()
        return self._average(self.base.variance() + (means - self._average(means).unsqueeze(self.dim)) ** 2)

    def draw(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        every = list(shape)
        every.insert(len(shape) + 1 + self.dim, self.weights.shape[self.dim])
        samples = self.base.draw(torch.Size(every), dtype).detach().expand(every)
        events = (*shape[: len(shape) - self.event_rank], *[1] * self.event_rank)
        share = torch.rand(events, dtype=self.dtype, device=self.device).unsqueeze(self.dim)
        ends = self.weights.detach().cumsum(self.dim)
        total = ends.narrow(self.dim, -1, 1)  # Rounding must not give an unused last component a chance.
        chosen = (ends / total <= share).sum(self.dim, keepdim=True)
        return torch.where(total.isnan(), math.nan, samples.gather(self.dim, chosen)).squeeze(self.dim)


class NormalMixture(Mixture):
    """Its score has a closed form, because a difference of Normals is Normal."""

    def crps(self, y: Tensor) -> Tensor:
        loc, std = (x.expand(self.weights.shape) for x in (self.base.mean(), self.base.stddev()))

        def mean_distance(to: Tensor, its_std: Tensor) -> Tensor:
            gap, spread = (loc - to.unsqueeze(self.dim)).abs(), torch.hypot(std, its_std.unsqueeze(self.dim))
            z = torch.where(gap == 0, 0, gap / spread)
            return self._average(gap * (1 - 2 * normal_tail(-z)) + 2 * spread * normal_density(z))

        pairs = zip(loc.unbind(self.dim), std.unbind(self.dim), strict=True)
        between = self._average(torch.stack([mean_distance(*pair) for pair in pairs], self.dim))
        y = self._each(y).squeeze(self.dim)
        return mean_distance(y, torch.zeros_like(y)) - between / 2


class CircularMixture(Circular, Mixture):
    """All its components are measured from one centre, the mean direction."""

    base: Circular

    def __init__(self, components: Circular, weights: Tensor, dim: int, event_rank: int) -> None:
        Mixture.__init__(self, components, weights, dim, event_rank)
        length, direction = 1 - components.variance(), components.centre
        self._resultant = self._average(length * direction.sin()), self._average(length * direction.cos())
        self.centre = torch.atan2(*self._resultant)

    def mean(self) -> Tensor:
        return self.centre

    def variance(self) -> Tensor:
        return 1 - torch.hypot(*self._resultant)

    def before(self, y: Tensor, upper: bool = False) -> Tensor:
        return self.tail(y, upper)

    def centred_tail(self, angle: Tensor, upper: bool) -> Tensor:
        start, end = (angle, self.constant(math.pi)) if upper else (self.constant(-math.pi), angle)
        return self._average(self.base.arc(self._each(self.centre + start), self._each(self.centre + end)))

    def bracket(self, p: Tensor, upper: bool) -> tuple[Tensor, Tensor]:
        return self.centre - math.pi, self.centre + math.pi


def mixture(components: Law, weights: Tensor, dim: int, event_rank: int) -> Mixture:
    """Here `weights` and `dim` go by the components' batch, without the event's dimensions."""
    weights, dim = weights.reshape(weights.shape + (1,) * event_rank), dim - event_rank
    if isinstance(components, Circular):
        return CircularMixture(components, weights, dim, event_rank)
    if components.wraps:
        raise NotImplementedError(
            "a mixture of transformed angles has no common circle; transform the mixture"
        )
    return (NormalMixture if isinstance(components, Normal) else Mixture)(
        components, weights, dim, event_rank
    )
