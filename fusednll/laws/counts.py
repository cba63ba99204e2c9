"""Laws on the whole numbers."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from fusednll.backends.reference import Parameter
from fusednll.backends.reference.parameter import product, wide_product
from fusednll.backends.reference.wide import Wide
from fusednll.laws import host
from fusednll.laws.positive import NonNegative, standard_gamma
from fusednll.laws.special import beta_tail, gamma_tail, gamma_weight


class Count(NonNegative):
    """A subclass gives the tails at finite whole numbers from 0 on, its mean and its variance."""

    has_atoms = is_count = True

    def whole_tail(self, k: Tensor, upper: bool) -> Tensor:
        raise NotImplementedError

    def tail(self, y: Tensor, upper: bool = False) -> Tensor:
        is_outside = (y < 0) | (y == math.inf)
        inside = self.whole_tail(torch.where(is_outside, 0, y.detach().floor()), upper)
        return torch.where(is_outside & ~inside.isnan(), ((y < 0) == upper).to(self.dtype), inside)

    def bracket(self, p: Tensor, upper: bool) -> tuple[Tensor, Tensor]:
        """By Cantelli's inequality."""
        mean, stddev = self.mean(), self.stddev()
        odds = ((1 - p) / p if upper else p / (1 - p)).sqrt()
        low = torch.where(odds == 0, 0, mean - stddev / odds).nan_to_num(0.0, math.inf).floor().clamp(min=0)
        low = torch.where(odds == math.inf, math.inf, low)
        high = (mean + torch.where(odds == 0, 0, stddev * odds)).ceil()
        return torch.where(mean == 0, odds.clamp(max=0), low), torch.where(mean == 0, odds.clamp(max=0), high)

    def stddev(self) -> Tensor:
        return self.variance().sqrt()


def _poisson_draw(mean: Tensor, shape: torch.Size) -> Tensor:
    """Torch's sampler goes wrong from a mean of 1e15 on, and raises for NaN."""
    is_plain = mean < 1e12
    plain = torch.poisson(torch.where(is_plain, mean, 0).expand(shape))
    z = torch.randn_like(plain)
    root = mean.sqrt()
    return torch.where(is_plain, plain, (root * (root + z) + (z * z - 1) / 6).round())


class Poisson(Count):
    def __init__(self, rate: Parameter, exposure: Parameter) -> None:
        super().__init__(rate.raw, exposure.raw)
        self.rate = product(rate, exposure)

    def whole_tail(self, k: Tensor, upper: bool) -> Tensor:
        return gamma_tail(k + 1, self.rate, not upper)

    def crps(self, y: Tensor) -> Tensor:
        rate = self.rate
        at_floor = torch.where(y < 0, 0, gamma_weight(y.floor(), rate))
        spread = torch.special.i0e(2 * rate) + torch.special.i1e(2 * rate)
        return (y - rate) * (2 * self.tail(y) - 1) + rate * (2 * at_floor - spread)

    def mean(self) -> Tensor:
        return self.rate

    def mode(self) -> Tensor:
        return self.rate.floor()

    def variance(self) -> Tensor:
        return self.rate

    def draw(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        return _poisson_draw(self.rate, shape)


class NegativeBinomial(Count):
    _LACKS = "NegativeBinomial's cdf has no derivative in concentration"

    def __init__(self, mean: Parameter, concentration: Parameter, exposure: Parameter) -> None:
        super().__init__(mean.raw, concentration.raw, exposure.raw)
        m, r = wide_product(mean, exposure), concentration.wide()
        is_degenerate = (r.mantissa == 0) & (m.mantissa == 0)  # Torch's total_count of 0.
        self.m, self.odds = m.value, m / r.where(~is_degenerate, 1.0)
        # Where the concentration is capped, the odds are too small to matter and only the mean does.
        limits = torch.finfo(self.dtype)
        is_poisson = r.value > math.sqrt(limits.max)
        tame = r.where(~(is_poisson | is_degenerate), math.sqrt(limits.max))
        tame = tame.where(tame.mantissa != 0, Wide.of(self.constant(limits.tiny)))
        self.r, self._tame_odds = tame.value.clamp(min=limits.tiny), m / tame

    def whole_tail(self, k: Tensor, upper: bool) -> Tensor:
        """I_p(r, k + 1) at p = r / (r + m), through whichever of p and 1 - p is the smaller."""
        odds = Wide(self._tame_odds.mantissa.detach(), self._tame_odds.exponent)
        is_low = odds.value < 1
        smaller, least = odds.where(is_low, 1.0) / (odds + 1), torch.finfo(self.dtype).tiny
        a, b = torch.where(is_low, k + 1, self.r), torch.where(is_low, self.r, k + 1)
        x = torch.where(is_low, smaller.value, smaller.value.clamp(min=least))
        share = beta_tail(a, b, x, is_low != upper, lacks=self._LACKS)
        # Where p underflows, P(Y <= k) is proportional to p^r, which need not.
        fall = torch.where(is_low, 0, self.r.detach() * (smaller.log() - math.log(least)).clamp(max=0))
        share = share - (1 - share) * fall.expm1() if upper else share * fall.exp()

        def slope(m: Tensor, _: Tensor) -> Tensor:
            log_beta = host.special("betaln", self.r, k + 1, lacks=self._LACKS)
            odds = torch.where(k == 0, 1, m) / self.r
            log_weight = k * logsigmoid(odds.log()) - self.r * (m / self.r).log1p() - log_beta
            return (1 if upper else -1) * log_weight.exp() / (self.r + m)

        return host.with_slope(share, self.m, slope)

    def bracket(self, p: Tensor, upper: bool) -> tuple[Tensor, Tensor]:
        """scipy's quantile saves the search, wherever `tail` bears it out."""
        low, high = super().bracket(p, upper)
        guess = host.on_host(_ordinary_quantile, self.r, self.m, 1 - p if upper else p, lacks=self._LACKS)
        has_end = (self.m > 0) & high.isfinite()
        low = torch.where(has_end & (self.surplus(guess - 1, p, upper) < 0), guess, low)
        return low, torch.where(has_end & (self.surplus(guess, p, upper) >= 0), guess, high)

    def crps(self, y: Tensor) -> Tensor:
        # Summing k P(k) up to y gives m P(Y <= y) - (r + k) P(k) m / r, at k = floor(y).
        k = y.floor()
        distance = (y - self.m) * (2 * self.tail(y) - 1) + 2 * self._tame_odds.times(
            (self.r + k) * self._mass(k)
        )
        return distance - self._mean_difference() / 2

    def _mass(self, k: Tensor) -> Tensor:
        """A ratio of Poisson probabilities, since a difference of tails would cancel."""
        total, p = self.r + k, (self._tame_odds + 1).inverse()
        shares = gamma_weight(self.r, p.times(total)) * gamma_weight(k, (self._tame_odds * p).times(total))
        return torch.where(k < 0, 0, self.r / total * shares / gamma_weight(total, total))

    def _mean_difference(self) -> Tensor:
        """E|Y - Y'|: the integral of (1 - |phi(t)|^2) / (pi u^2) over u = tan(t / 2), by trapezoids."""
        # It decays exponentially either way in log u, and the sinh makes that doubly so.
        reach = 4 * (self._tame_odds * (self._tame_odds + 1)).value
        centre, step = (1 + reach * self.r.clamp(min=1)).rsqrt(), 1 / 16
        total = torch.zeros_like(centre)
        for node in range(-56, 57):
            u = centre * math.exp(2 * math.sinh(node * step))
            misfit = -(-self.r * (reach * u * u / (1 + u * u)).log1p()).expm1()
            total = total + misfit / u * math.cosh(node * step)
        return total * (2 * step / math.pi)

    def mean(self) -> Tensor:
        return self.m

    def mode(self) -> Tensor:
        return torch.where(self.r <= 1, 0, (self.m - self.odds.value).floor())

    def variance(self) -> Tensor:
        return (self.odds + 1).times(self.m)

    def draw(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        gamma = standard_gamma(self.r, shape)
        return _poisson_draw(torch.where(gamma == 0, 0 * self.r, self._tame_odds.times(gamma)), shape)


def _ordinary_quantile(r: Any, m: Any, p: Any) -> Any:
    """On arrays. Beyond these ranges scipy may give NaN, or take very long."""
    from scipy import stats

    r, m, p = r.clip(1e-3, 1e8), m.clip(1e-6, 1e8), p.clip(1e-9, 1 - 1e-9)
    return stats.nbinom.ppf(p, r, r / (r + m))
