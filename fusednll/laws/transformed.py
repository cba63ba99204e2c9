"""Laws of a monotone function of another law's outcome."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.distributions import AffineTransform, Transform

from fusednll.laws.law import Law
from fusednll.laws.wrapper import Wrapper


class Transformed(Wrapper):
    """The law of `transform(Y)`, for a transform that is elementwise and monotone."""

    def __init__(self, base: Law, transform: Transform) -> None:
        self.transform = transform
        # An infinite end would put NaN into the gradients of the transform's parameters.
        low, high = (transform(end.expand(base.shape)).detach() for end in base.bounds())
        super().__init__(base, low)
        self._bounds = torch.minimum(low, high), torch.maximum(low, high)
        self._falls = torch.as_tensor(transform.sign, device=self.device) < 0
        self.is_count, self.hides_counts = False, base.is_count or base.hides_counts

    def bounds(self) -> tuple[Tensor, Tensor]:
        return self._bounds

    def atoms(self) -> list[Tensor]:
        return [self._image(atom) for atom in self.base.atoms()]

    def _image(self, x: Tensor) -> Tensor:
        """An infinite x gets no gradient, as above."""
        x = x.expand(torch.broadcast_shapes(x.shape, self.shape))
        far = self.transform(x).detach()
        return torch.where(x.isinf(), far, self.transform(torch.where(x.isinf(), 1, x)))

    def observed(self, y: Tensor) -> Tensor:
        if not self.base.has_atoms:
            return y
        x = self.transform.inv(y)
        seen = self.base.observed(x)
        return torch.where((seen == x) | x.isnan(), y, self._image(seen))

    def _inverse(self, y: Tensor) -> Tensor:
        """A round trip that falls just short of an atom would lose its whole probability."""
        x = self.transform.inv(self._within_bounds(y))
        if self.base.is_count:
            x = torch.where((x - x.round()).abs() < 1e-4 + 2e-7 * x.abs(), x.round(), x)
        for atom, image in zip(self.base.atoms(), self.atoms(), strict=True):
            x = torch.where(y == image, atom, x)
        return x

    def _within_bounds(self, y: Tensor) -> Tensor:
        return y.clamp(*self._bounds)

    def _beyond_bounds(self, y: Tensor, upper: bool, within: Tensor) -> Tensor:
        return torch.where(self.excludes(y), ((y < self._bounds[0]) == upper).to(self.dtype), within)

    def _either_way(self, rising: Callable[[], Tensor], falling: Callable[[], Tensor]) -> Tensor:
        return torch.where(self._falls, falling(), rising()) if self._falls.any() else rising()

    def tail(self, y: Tensor, upper: bool = False) -> Tensor:
        x = self._inverse(y)
        within = self._either_way(lambda: self.base.tail(x, upper), lambda: self.base.before(x, not upper))
        return self._beyond_bounds(y, upper, within)

    def before(self, y: Tensor, upper: bool = False) -> Tensor:
        x = self._inverse(y)
        within = self._either_way(lambda: self.base.before(x, upper), lambda: self.base.tail(x, not upper))
        return self._beyond_bounds(y, upper, within)

    def quantile(self, p: Tensor, upper: bool = False) -> Tensor:
        x = self._either_way(lambda: self.base.quantile(p, upper), lambda: self.base.quantile(p, not upper))
        return self._image(x)

    def draw(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        return self.transform(self.base.draw(shape, dtype).to(self.dtype))


class Affine(Transformed):
    """The law of `loc + scale * Y`. Its inverse takes any y, so the base alone minds the bounds."""

    def __init__(self, base: Law, loc: Tensor, scale: Tensor) -> None:
        super().__init__(base, AffineTransform(loc, scale))
        self.scale = scale

    def _within_bounds(self, y: Tensor) -> Tensor:
        return y

    def _beyond_bounds(self, y: Tensor, upper: bool, within: Tensor) -> Tensor:
        return within

    def crps(self, y: Tensor) -> Tensor:
        return self.scale.abs() * self.base.crps(self.transform.inv(y))

    def mean(self) -> Tensor:
        return self.transform(self.base.mean())

    def mode(self) -> Tensor:
        return self.transform(self.base.mode())

    def variance(self) -> Tensor:
        self.require_line()
        return self.scale**2 * self.base.variance()

    def entropy(self) -> Tensor:
        return self.base.entropy() + (0 if self.has_atoms else self.scale.abs().log())
