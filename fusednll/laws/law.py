"""What a law provides, and what follows from its distribution function alone."""

import math
from collections.abc import Sequence
from typing import ClassVar, NoReturn

import torch
from torch import Tensor

from fusednll.laws import host, numerics

# How far into each tail the landmarks lie, in a Normal's standard deviations.
DEPTHS = (1, 2, 3, 4, 5, 6, 7, 7.8)


class Law:
    """The distribution of one real outcome, for each element of a batch.

    A new law needs `tail`, and `quantile` or a `bracket` to search in. That gives it intervals, calibration
    and `crps`. Arguments have the law's dtype and device, and broadcast with `shape`. Results need only
    broadcast to the shape that the two make.
    """

    needs_double: ClassVar[bool] = True  # Or else float32 serves for its moments and samples.
    has_atoms = False  # Some values have a probability of their own.
    is_count = False  # Those are whole numbers, and it takes no others.
    hides_counts = False  # A transform has moved counts off the whole numbers.
    wraps = False  # Its outcomes lie on a circle, so `tail` is periodic.

    def __init__(self, *parameters: Tensor) -> None:
        self.shape = torch.broadcast_shapes(*[each.shape for each in parameters])
        self.dtype, self.device = parameters[0].dtype, parameters[0].device

    def constant(self, value: float) -> Tensor:
        return torch.full((), value, dtype=self.dtype, device=self.device)

    def bounds(self) -> tuple[Tensor, Tensor]:
        """The ends of the support."""
        return self.constant(-math.inf), self.constant(math.inf)

    def excludes(self, y: Tensor) -> Tensor:
        """Where y lies outside the support, by more than the rounding of a float32."""
        low, high = self.bounds()
        return (y < low - 1e-6 * low.abs()) | (y > high + 1e-6 * high.abs())

    def atoms(self) -> list[Tensor]:
        """The values that may have a probability of their own, but for counts."""
        return []

    def snapped(self, y: Tensor, rounding: torch.dtype | None = None) -> Tensor:
        """Puts y on an atom, gradient and all, where the two differ only by that type's rounding."""
        slack = 0.0 if rounding is None else 2 * torch.finfo(rounding).eps
        for atom in self.atoms():
            y = torch.where(((y - atom).abs() <= slack * atom.abs()) & atom.isfinite(), atom, y)
        return y

    def observed(self, y: Tensor) -> Tensor:
        """The outcome that a target stands for. Under censoring, one beyond a bound stands for the bound."""
        return y

    def tail(self, y: Tensor, upper: bool = False) -> Tensor:
        """P(Y <= y), or P(Y > y) if `upper`. Neither is 1 minus the other, so both are right when tiny."""
        raise NotImplementedError

    def before(self, y: Tensor, upper: bool = False) -> Tensor:
        """P(Y < y), or P(Y >= y) if `upper`. A law with atoms that are not counts needs its own."""
        return self.tail(y.ceil() - 1 if self.is_count else y, upper)

    def mass(self, y: Tensor) -> Tensor:
        """P(Y = y)"""
        return self.tail(y) - self.before(y)

    def quantile(self, p: Tensor, upper: bool = False) -> Tensor:
        """The least y with P(Y <= y) >= p, or with P(Y > y) <= p if `upper`."""
        with torch.no_grad():
            low, high = self.bracket(p, upper)
            root = numerics.least_root(lambda y: self.surplus(y, p, upper), low, high, whole=self.is_count)
        if self.is_count or not torch.is_grad_enabled():
            return root
        lacks = f"{type(self).__name__}'s icdf has no derivative"
        return host.without_slope(root, self.surplus(root, p, upper), lacks)

    def surplus(self, y: Tensor, p: Tensor, upper: bool) -> Tensor:
        """Negative below that quantile, and nowhere else."""
        return p - self.tail(y, upper=True) if upper else self.tail(y) - p

    def bracket(self, p: Tensor, upper: bool) -> tuple[Tensor, Tensor]:
        """A value at or below that quantile, and one at or above it."""
        raise NotImplementedError

    def landmarks(self, depths: Sequence[float] = DEPTHS) -> list[Tensor]:
        """Points between which `tail` is smooth and changes little, and beyond which it is negligible."""
        shares = [self.constant(math.erfc(z / math.sqrt(2)) / 2) for z in depths]
        ends = [self.quantile(share, upper) for share in shares for upper in (False, True)]
        median = self.quantile(self.constant(0.5))
        return [median, *[torch.where(end.isinf(), median, end) for end in ends]]

    def crps(self, y: Tensor) -> Tensor:
        """The integral over x of P(Y <= x)^2 below y, and of P(Y > x)^2 from y on."""
        if self.wraps or self.hides_counts:
            raise NotImplementedError(
                "crps takes no angles or counts under a transform, but an outermost affine one"
            )
        step = y.floor() if self.is_count else y

        def squared_miss(x: Tensor) -> Tensor:
            below = self.tail(x)
            return torch.where(x < step, below, 1 - below) ** 2

        if not self.is_count:
            return numerics.integral(squared_miss, [*self.landmarks(), y])
        # The series takes all of the step that y lies on to be above y.
        return numerics.series(squared_miss, [*self.landmarks(), step]) + (y - step) * (2 * self.tail(y) - 1)

    def mean(self) -> Tensor:
        self._lacks("mean")

    def mode(self) -> Tensor:
        self._lacks("mode")

    def variance(self) -> Tensor:
        return self.stddev() ** 2

    def stddev(self) -> Tensor:
        self._lacks("variance")

    def entropy(self) -> Tensor:
        self._lacks("entropy")

    def draw(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        """Samples, with gradients if the family has them. Most use torch's class's random numbers."""
        self._lacks("sampler")

    def _lacks(self, what: str) -> NoReturn:
        raise NotImplementedError(f"{type(self).__name__} has no {what} in closed form")
