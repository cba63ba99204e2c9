"""Laws on the positive numbers."""

import math

import torch
from torch import Tensor

from fusednll.backends.reference import Parameter
from fusednll.backends.reference.special import LOG_2PI
from fusednll.core import internals
from fusednll.laws import host
from fusednll.laws.law import Law
from fusednll.laws.special import LARGE_GAMMA, gamma_tail, gamma_weight, log_half_step


class NonNegative(Law):
    def bounds(self) -> tuple[Tensor, Tensor]:
        return self.constant(0.0), self.constant(math.inf)


class Exponential(NonNegative):
    needs_double = False

    def __init__(self, rate: Parameter) -> None:
        super().__init__(rate.raw)
        self.rate = rate

    def tail(self, y: Tensor, upper: bool = False) -> Tensor:
        x = self.rate.times(y.clamp(min=0))
        return (-x).exp() if upper else -(-x).expm1()

    def quantile(self, p: Tensor, upper: bool = False) -> Tensor:
        return self.rate.dividing(-p.log() if upper else -(-p).log1p())

    def crps(self, y: Tensor) -> Tensor:
        return y.abs() + self.rate.dividing(0.5 - 2 * self.tail(y))

    def mean(self) -> Tensor:
        return self.rate.dividing(self.constant(1.0))

    def mode(self) -> Tensor:
        return self.constant(0.0)

    def stddev(self) -> Tensor:
        return self.mean()

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()

    def draw(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        return self.rate.dividing(torch.empty(shape, dtype=dtype, device=self.device).exponential_())


class Gamma(NonNegative):
    _LACKS = "Gamma's icdf has no derivative in concentration"
    _SHARPEST = 1e36  # Its standard deviation is then below the rounding of its mean.

    def __init__(self, concentration: Parameter, rate: Parameter) -> None:
        super().__init__(concentration.raw, rate.raw)
        self.concentration, self.rate = concentration.wide(), rate.wide()
        # Tails and samples are those of `a` and `b`, which have the same mean and stay in range.
        is_sharp = self.concentration.value > self._SHARPEST
        a = self.concentration.where(~is_sharp, self._SHARPEST)
        self.a = a.value.clamp(min=torch.finfo(self.dtype).tiny)
        self.b = (self.rate * a / self.concentration.where(is_sharp, 1.0)).where(is_sharp, self.rate)

    def tail(self, y: Tensor, upper: bool = False) -> Tensor:
        return gamma_tail(self.a, self.b.times(y.clamp(min=0)), upper)

    def quantile(self, p: Tensor, upper: bool = False) -> Tensor:
        is_large = self.a > LARGE_GAMMA
        small, large = torch.where(is_large, 1, self.a), torch.where(is_large, self.a, LARGE_GAMMA)
        x = host.special("gammainccinv" if upper else "gammaincinv", small, p.detach(), lacks=self._LACKS)
        sign = -1 if upper else 1
        x = host.with_slope(x, p, lambda _, x: sign * x / (small * gamma_weight(small, x)))

        # The Cornish-Fisher expansion.
        is_end = (p == 0) | (p == 1)
        z, root = sign * torch.special.ndtri(torch.where(is_end, 0.5, p)), large.sqrt()
        terms = (3 * z**4 + 7 * z**2 - 16) / -810 + (9 * z**5 + 256 * z**3 - 433 * z) / (38880 * root)
        expanded = large + z * root + (z * z - 1) / 3 + (z**3 - 7 * z) / (36 * root) + terms / large
        return self.b.inverse().times(torch.where(is_large & ~is_end, expanded, x))

    def crps(self, y: Tensor) -> Tensor:
        weight = self.a * gamma_weight(self.a, self.b.times(y.clamp(min=0)))
        spread = log_half_step(self.a).exp() / math.sqrt(math.pi)
        return (y - self.mean()) * (2 * self.tail(y) - 1) + self.b.inverse().times(2 * weight - spread)

    def mean(self) -> Tensor:
        return (self.concentration / self.rate).value

    def mode(self) -> Tensor:
        return ((self.concentration + -1.0) / self.rate).value.clamp(min=0)

    def stddev(self) -> Tensor:
        return (self.concentration.sqrt() / self.rate).value

    def entropy(self) -> Tensor:
        is_large = self.a > 1e3  # The plain form cancels.
        a, inverse = torch.where(is_large, 1, self.a), 1 / self.a.clamp(min=1)
        plain = a + torch.lgamma(a) + (1 - a) * torch.digamma(a)
        series = (1 + LOG_2PI + self.concentration.log()) / 2 - inverse * (
            1 / 3 + inverse * (1 / 12 + inverse / 90)
        )
        return torch.where(is_large, series, plain) - self.rate.log()

    def draw(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        # Never 0, where the loss is infinite.
        return self.b.inverse().times(standard_gamma(self.a, shape)).clamp(min=torch.finfo(dtype).tiny)


def standard_gamma(a: Tensor, shape: torch.Size) -> Tensor:
    """Torch raises a sample that underflows to the least normal number, which a tiny rate would magnify."""
    sample = internals.standard_gamma(a.expand(shape))
    return torch.where(sample <= torch.finfo(sample.dtype).tiny, 0, sample)
