"""Laws that are made of other laws."""

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.distributions import AffineTransform, Transform

from fusednll.laws.circular import Circular
from fusednll.laws.law import Law
from fusednll.laws.location_scale import Normal
from fusednll.laws.special import normal_density, normal_tail


class Transformed(Law):
    """The law of `transform(Y)`, for a transform that is elementwise and monotone."""

    def __init__(self, base: Law, transform: Transform) -> None:
        self.base, self.transform = base, transform
        low, high = (transform(end.expand(base.shape)) for end in base.bounds())
        super().__init__(low)
        self._bounds = torch.minimum(low, high), torch.maximum(low, high)
        self._falls = torch.as_tensor(transform.sign, device=self.device) < 0
        self.has_atoms, self.wraps = base.has_atoms, base.wraps

    def bounds(self) -> tuple[Tensor, Tensor]:
        return self._bounds

    def _inverse(self, y: Tensor) -> Tensor:
        x = self.transform.inv(y.clamp(*self._bounds))
        if self.base.is_count:  # A count that the round trip left just short must not fall a whole step.
            x = torch.where((x - x.round()).abs() < 1e-4 + 2e-7 * x.abs(), x.round(), x)
        return x

    def _either_way(self, rising: Callable[[], Tensor], falling: Callable[[], Tensor]) -> Tensor:
        return torch.where(self._falls, falling(), rising()) if self._falls.any() else rising()

    def _beyond_bounds(self, y: Tensor, upper: bool, within: Tensor) -> Tensor:
        return torch.where(self.excludes(y), ((y < self._bounds[0]) == upper).to(self.dtype), within)

    def tail(self, y: Tensor, upper: bool = False) -> Tensor:
        def falling() -> Tensor:
            if not self.has_atoms:
                return self.base.tail(x, not upper)
            return self.base.before(x) if upper else 1 - self.base.before(x)

        x = self._inverse(y)
        return self._beyond_bounds(y, upper, self._either_way(lambda: self.base.tail(x, upper), falling))

    def before(self, y: Tensor) -> Tensor:
        x = self._inverse(y)
        within = self._either_way(lambda: self.base.before(x), lambda: self.base.tail(x, upper=True))
        return self._beyond_bounds(y, False, within)

    def quantile(self, p: Tensor, upper: bool = False) -> Tensor:
        x = self._either_way(lambda: self.base.quantile(p, upper), lambda: self.base.quantile(p, not upper))
        return self.transform(x.expand(torch.broadcast_shapes(x.shape, self.shape)))


class Affine(Transformed):
    """The law of `loc + scale * Y`."""

    def __init__(self, base: Law, loc: Tensor, scale: Tensor) -> None:
        super().__init__(base, AffineTransform(loc, scale))
        self.scale = scale

    def crps(self, y: Tensor) -> Tensor:
        return self.scale.abs() * self.base.crps(self.transform.inv(y))


class Mixture(Law):
    """The components, and their weights, lie along the negative dimension `dim`."""

    def __init__(self, components: Law, weights: Tensor, dim: int) -> None:
        self.components, self.dim = components, dim
        self.has_atoms, self.is_count = components.has_atoms, components.is_count
        self.weights = weights.expand(torch.broadcast_shapes(weights.shape, components.shape))
        super().__init__(self.weights.select(dim, 0))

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
        return self._span(*self.components.bounds())

    def tail(self, y: Tensor, upper: bool = False) -> Tensor:
        return self._average(self.components.tail(self._each(y), upper))

    def before(self, y: Tensor) -> Tensor:
        return self._average(self.components.before(self._each(y)))

    def bracket(self, p: Tensor, upper: bool) -> tuple[Tensor, Tensor]:
        quantiles = self.components.quantile(self._each(p), upper)
        return self._span(quantiles, quantiles)

    def landmarks(self) -> list[Tensor]:
        every = [torch.where(self.weights == 0, 0, each) for each in self.components.landmarks()]
        return list(itertools.chain.from_iterable(each.unbind(self.dim) for each in every))


class NormalMixture(Mixture):
    """Its score has a closed form, because a difference of Normals is Normal."""

    def crps(self, y: Tensor) -> Tensor:
        loc, std = (x.expand(self.weights.shape) for x in (self.components.mean(), self.components.stddev()))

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

    components: Circular

    def __init__(self, components: Circular, weights: Tensor, dim: int) -> None:
        Mixture.__init__(self, components, weights, dim)
        length, direction = 1 - components.variance(), components.centre
        self.centre = torch.atan2(
            self._average(length * direction.sin()), self._average(length * direction.cos())
        )

    def before(self, y: Tensor) -> Tensor:
        return self.tail(y)

    def centred_tail(self, angle: Tensor, upper: bool) -> Tensor:
        start, end = (angle, self.constant(math.pi)) if upper else (self.constant(-math.pi), angle)
        return self._average(
            self.components.arc(self._each(self.centre + start), self._each(self.centre + end))
        )

    def bracket(self, p: Tensor, upper: bool) -> tuple[Tensor, Tensor]:
        return self.centre - math.pi, self.centre + math.pi


def mixture(components: Law, weights: Tensor, dim: int) -> Mixture:
    if isinstance(components, Circular):
        return CircularMixture(components, weights, dim)
    if components.wraps:
        raise NotImplementedError(
            "a mixture of transformed angles has no common circle; transform the mixture"
        )
    return (NormalMixture if isinstance(components, Normal) else Mixture)(components, weights, dim)
