"""Laws on the real line that are a standard one, shifted and scaled."""

import math

import torch
from torch import Tensor

from fusednll.backends.reference import Parameter
from fusednll.backends.reference.special import LOG_2PI, capped
from fusednll.core import internals
from fusednll.laws import host
from fusednll.laws.law import Law
from fusednll.laws.special import log_half_step, normal_density, normal_tail


class Symmetric(Law):
    """A subclass describes the standard law, and need only be accurate below its median."""

    def __init__(self, loc: Parameter, scale: Parameter, *others: Parameter, squared: bool = False) -> None:
        """If `squared`, `scale` holds the scale's square."""
        super().__init__(loc.raw, scale.raw, *[each.raw for each in others])
        self.loc, self._spread, self._is_squared = loc.value, scale, squared

    def standard_cdf(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def standard_quantile(self, p: Tensor) -> Tensor:
        raise NotImplementedError

    def standard_crps(self, z: Tensor) -> Tensor:
        """What the score adds to |z|, for z >= 0. Written so, a scale of 0 leaves the absolute error."""
        raise NotImplementedError

    def standard_draw(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        raise NotImplementedError

    def standard_stddev(self) -> Tensor | float:
        raise NotImplementedError

    def standard_entropy(self) -> Tensor | float:
        raise NotImplementedError

    def _scaled(self, z: Tensor) -> Tensor:
        return self._spread.times(z, by_root=self._is_squared)

    def _standardised(self, y: Tensor) -> Tensor:
        return self._spread.dividing(y - self.loc, by_root=self._is_squared)

    def tail(self, y: Tensor, upper: bool = False) -> Tensor:
        z = self._standardised(y)
        return self.standard_cdf(-z if upper else z)

    def quantile(self, p: Tensor, upper: bool = False) -> Tensor:
        is_high = p > 0.5
        z = self.standard_quantile(torch.where(is_high, 1 - p, p))
        return self.loc + self._scaled(torch.where(is_high == upper, z, -z))

    def crps(self, y: Tensor) -> Tensor:
        largest = math.sqrt(torch.finfo(self.dtype).max) / 2
        z = torch.where(y == self.loc, 0, self._standardised(y).abs().clamp(max=largest))
        return (y - self.loc).abs() + self._scaled(self.standard_crps(z))

    def mean(self) -> Tensor:
        return self.loc

    def mode(self) -> Tensor:
        return self.loc

    def stddev(self) -> Tensor:
        return self._scaled(self.constant(1.0) * self.standard_stddev())

    def variance(self) -> Tensor:
        return self._spread.value if self._is_squared else self.stddev() ** 2

    def entropy(self) -> Tensor:
        return self._spread.log() / (2 if self._is_squared else 1) + self.standard_entropy()

    def draw(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        z = self.standard_draw(shape, dtype)
        if self._spread.link == "softplus" and not self._is_squared:  # The usual case, at torch's own cost.
            return self.loc + z * self._spread.value
        return self.loc + self._scaled(z)


class Normal(Symmetric):
    needs_double = False

    def standard_cdf(self, z: Tensor) -> Tensor:
        return normal_tail(z)

    def standard_quantile(self, p: Tensor) -> Tensor:
        return torch.special.ndtri(p)

    def standard_crps(self, z: Tensor) -> Tensor:
        return 2 * (normal_density(z) - z * normal_tail(-z)) - 1 / math.sqrt(math.pi)

    def standard_draw(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        return torch.randn(shape, dtype=dtype, device=self.device)

    def standard_stddev(self) -> float:
        return 1.0

    def standard_entropy(self) -> float:
        return (1 + LOG_2PI) / 2


class Laplace(Symmetric):
    needs_double = False

    def standard_cdf(self, z: Tensor) -> Tensor:
        half = torch.where(z < 0, z, -z).exp() / 2  # `abs` would have no slope at 0.
        return torch.where(z < 0, half, 1 - half)

    def standard_quantile(self, p: Tensor) -> Tensor:
        return (2 * p).log()

    def standard_crps(self, z: Tensor) -> Tensor:
        return (-z).exp() - 0.75

    def standard_draw(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        one = self.constant(1.0).to(dtype)
        return torch.distributions.Laplace(one - 1, one, validate_args=False).rsample(shape)

    def standard_stddev(self) -> float:
        return math.sqrt(2)

    def standard_entropy(self) -> float:
        return 1 + math.log(2)


class StudentT(Symmetric):
    _LACKS = "StudentT's cdf and icdf have no derivative in df"
    # Where log(z^2 / df) exceeds this, the tail is a power of z. scipy's functions fail further out.
    _POWER_LAW = 40

    def __init__(self, df: Parameter, loc: Parameter, scale: Parameter) -> None:
        super().__init__(loc, scale, df)
        self.df = capped(df.wide()).clamp(min=torch.finfo(self.dtype).tiny * 2)

    def _log_peak(self, df: Tensor) -> Tensor:
        """Of the density of z / sqrt(df)."""
        return log_half_step(df / 2) - math.log(math.pi) / 2

    def _density(self, z: Tensor) -> Tensor:
        return (
            self._log_peak(self.df) - (self.df + 1) / 2 * (z * z / self.df).log1p()
        ).exp() / self.df.sqrt()

    def standard_cdf(self, z: Tensor) -> Tensor:
        df, at = self.df.detach(), z.detach()
        share = host.special("stdtr", self.df, at, lacks=self._LACKS)
        log_reach = at.abs().log() - df.log() / 2
        if (is_far := 2 * log_reach > self._POWER_LAW).any():
            beyond = (self._log_peak(df) - df.log() - df * log_reach).exp()
            share = torch.where(is_far, torch.where(at < 0, beyond, 1 - beyond), share)
        return host.with_slope(share, z, lambda z, _: self._density(z))

    def standard_quantile(self, p: Tensor) -> Tensor:
        df, at = self.df.detach(), p.detach()
        log_reach = (self._log_peak(df) - df.log() - at.log()) / df
        near = host.special("stdtrit", self.df, at, lacks=self._LACKS)
        z = torch.where(2 * log_reach > self._POWER_LAW, -(log_reach + df.log() / 2).exp(), near)
        return host.with_slope(torch.where(at == 0.5, df * 0, z), p, lambda _, z: 1 / self._density(z))

    def standard_crps(self, z: Tensor) -> Tensor:
        def times_df_less_1(df: Tensor) -> Tensor:
            decay = (-(df - 1) / 2 * (z * z / df).log1p()).exp()
            spread = (log_half_step(df / 2) - log_half_step(df - 0.5)).exp()
            return 2 * df.sqrt() * self._log_peak(df).exp() * (decay - spread)

        # The closed form is 0 / 0 for the Cauchy distribution, so near it is interpolated.
        step, df = 1e-5, self.df
        below, above = (times_df_less_1(self.constant(1 + each)) / each for each in (-step, step))
        near_cauchy = below + (above - below) * (df - 1 + step) / (2 * step)
        rest = torch.where((df - 1).abs() < step, near_cauchy, times_df_less_1(df) / (df - 1))
        return torch.where(df <= 0.5, math.inf, rest - 2 * z * self.standard_cdf(-z))

    def standard_draw(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        normal = torch.randn(shape, dtype=dtype, device=self.device)
        return normal * (self.df / 2).sqrt() * internals.standard_gamma((self.df / 2).expand(shape)).rsqrt()

    def mean(self) -> Tensor:
        return torch.where(self.df > 1, self.loc, math.nan)

    def standard_stddev(self) -> Tensor:
        finite = (1 + 2 / (torch.where(self.df > 2, self.df, 3) - 2)).sqrt()
        return torch.where(self.df > 2, finite, torch.where(self.df > 1, math.inf, math.nan))

    def standard_entropy(self) -> Tensor:
        is_large = self.df > 1e4  # The digammas' difference cancels.
        df, inverse = torch.where(is_large, 1, self.df), 1 / self.df.clamp(min=1)
        digammas = torch.digamma((df + 1) / 2) - torch.digamma(df / 2)
        plain = (df + 1) / 2 * digammas + df.log() / 2 - self._log_peak(df)
        return torch.where(is_large, (1 + LOG_2PI) / 2 + inverse * (1 + inverse / 4), plain)
