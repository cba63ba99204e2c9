"""Laws on the positive numbers."""

import math

import torch
from torch import Tensor

from fusednll.backends.reference import Parameter
from fusednll.backends.reference.special import weibull_hazard
from fusednll.backends.reference.wide import Wide
from fusednll.core import internals
from fusednll.laws import host
from fusednll.laws.law import Law
from fusednll.laws.location_scale import Normal
from fusednll.laws.special import LARGE_GAMMA, gamma_entropy, gamma_tail, gamma_weight, log_half_step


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
        return gamma_entropy(self.concentration) - self.rate.log()

    def draw(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        # Never 0, where the loss is infinite.
        return self.b.inverse().times(standard_gamma(self.a, shape)).clamp(min=torch.finfo(dtype).tiny)


class LogNormal(NonNegative):
    def __init__(self, loc: Parameter, scale: Parameter) -> None:
        super().__init__(loc.raw, scale.raw)
        self.normal, self.loc, self.scale = Normal(loc, scale), loc.value, scale

    def tail(self, y: Tensor, upper: bool = False) -> Tensor:
        share = self.normal.tail(torch.where(y <= 0, 1, y).log(), upper)
        return torch.where(y <= 0, 0 * share + upper, share)

    def quantile(self, p: Tensor, upper: bool = False) -> Tensor:
        return self.normal.quantile(p, upper).exp()

    def crps(self, y: Tensor) -> Tensor:
        def of_mean(z: Tensor) -> Tensor:
            """The mean times P(Z <= z), of which the first may overflow."""
            return (self._log_mean() + torch.special.log_ndtr(z)).exp()

        scale, z = self.scale.value, self.scale.dividing(y.clamp(min=0).log() - self.loc)
        return y * (2 * self.tail(y) - 1) - 2 * (of_mean(z - scale) - of_mean(-scale / math.sqrt(2)))

    def _log_mean(self) -> Tensor:
        return self.loc + self.scale.value**2 / 2

    def mean(self) -> Tensor:
        return self._log_mean().exp()

    def mode(self) -> Tensor:
        return (self.loc - self.scale.value**2).exp()

    def stddev(self) -> Tensor:
        square = self.scale.value**2
        is_small = square < 1e-20  # It may have underflowed.
        log_spread = (-(-torch.where(is_small, 1, square)).expm1()).log() / 2
        return (self.loc + square + torch.where(is_small, self.scale.log(), log_spread)).exp()

    def entropy(self) -> Tensor:
        return self.normal.entropy() + self.loc

    def draw(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        return self.normal.draw(shape, dtype).exp().clamp(min=torch.finfo(dtype).tiny)


class Weibull(NonNegative):
    _EULER = 0.5772156649015329
    # The coefficients of x^2 and up in lgamma(1 + 2x) - 2 lgamma(1 + x): (-1)^n (2^n - 2) zeta(n) / n.
    _SPREAD = (1.6449340668482264, -2.4041138063191885, 3.7881313179889836, -6.221566530860219)

    def __init__(self, scale: Parameter, concentration: Parameter) -> None:
        super().__init__(scale.raw, concentration.raw)
        self.scale, self.concentration = scale, concentration
        self.inverse_k = concentration.dividing(self.constant(1.0))

    def _hazard(self, y: Tensor) -> Tensor:
        """The cumulative one, up to where its exp is 0."""
        ratio = Wide.of(torch.where(y <= 0, 1, y)) / self.scale.wide()
        is_beyond = (y == math.inf) | (self.concentration.times(ratio.log()) > 7)
        hazard = weibull_hazard(ratio.where(~is_beyond, 1.0), self.concentration)
        return torch.where(y <= 0, 0 * hazard, torch.where(is_beyond, math.exp(7) + 0 * hazard, hazard))

    def _at(self, hazard: Tensor) -> Tensor:
        return (self.scale.log() + self.concentration.dividing(hazard.log())).exp()

    def tail(self, y: Tensor, upper: bool = False) -> Tensor:
        hazard = self._hazard(y)
        return (-hazard).exp() if upper else -(-hazard).expm1()

    def quantile(self, p: Tensor, upper: bool = False) -> Tensor:
        return self._at(-p.log() if upper else -(-p).log1p())

    def crps(self, y: Tensor) -> Tensor:
        below = gamma_tail(1 + self.inverse_k, self._hazard(y), upper=False)
        return y * (2 * self.tail(y) - 1) + self.mean() * (2**-self.inverse_k - 2 * below)

    def _log_mean(self) -> Tensor:
        return self.scale.log() + torch.lgamma(1 + self.inverse_k)

    def mean(self) -> Tensor:
        return self._log_mean().exp()

    def mode(self) -> Tensor:
        is_flat = self.inverse_k >= 1
        peak = self._at(1 - torch.where(is_flat, 0, self.inverse_k))
        return torch.where(is_flat, 0 * peak, peak)

    def stddev(self) -> Tensor:
        is_sharp = self.inverse_k < 1e-3  # The lgammas' difference cancels.
        x, small = torch.where(is_sharp, 1, self.inverse_k), torch.where(is_sharp, self.inverse_k, 0)
        plain = torch.lgamma(1 + 2 * x) - 2 * torch.lgamma(1 + x)
        series = sum((each * small**power for power, each in enumerate(self._SPREAD)), torch.zeros_like(x))
        # The logarithm of variance / mean^2, which is the expm1 of that difference.
        sharp = series.log() - 2 * self.concentration.log() + series * small**2 / 2
        log_ratio = torch.where(is_sharp, sharp, plain + (-(-plain).expm1()).log())
        return (self._log_mean() + log_ratio / 2).exp()

    def entropy(self) -> Tensor:
        return self._EULER * (1 - self.inverse_k) + self.scale.log() - self.concentration.log() + 1

    def draw(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        hazard = torch.empty(shape, dtype=dtype, device=self.device).exponential_()
        return self._at(hazard.to(self.dtype)).clamp(min=torch.finfo(dtype).tiny)


def standard_gamma(a: Tensor, shape: torch.Size) -> Tensor:
    """Torch raises a sample that underflows to the least normal number, which a tiny rate would magnify."""
    sample = internals.standard_gamma(a.expand(shape))
    return torch.where(sample <= torch.finfo(sample.dtype).tiny, 0, sample)
