"""Laws on the interval from 0 to 1."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from fusednll.backends.reference import Parameter
from fusednll.backends.reference.special import capped
from fusednll.backends.reference.wide import Wide
from fusednll.core import internals
from fusednll.laws import host, numerics
from fusednll.laws.counts import Count
from fusednll.laws.law import Law
from fusednll.laws.special import beta_tail, gamma_entropy, gamma_weight, log_half_step


class Bernoulli(Count):
    needs_double = False

    def __init__(self, parameter: Parameter, is_logit: bool) -> None:
        super().__init__(parameter.raw)
        self._parameter, self._is_logit = parameter, is_logit
        # Neither is 1 minus the other, so both are right when tiny.
        if is_logit:
            self.p, self.q = (Parameter(x, "sigmoid", 0.0).value for x in (parameter.value, -parameter.value))
        else:  # A link may have taken it above 1.
            q = 0 - parameter.less_one()
            self.p, self.q = (torch.where(q < 0, math.nan, x) for x in (parameter.value, q))

    def bounds(self) -> tuple[Tensor, Tensor]:
        return self.constant(0.0), self.constant(1.0)

    def whole_tail(self, k: Tensor, upper: bool) -> Tensor:
        return torch.where(k == 0, self.p if upper else self.q, 0 * (self.p + k) + (not upper))

    def quantile(self, p: Tensor, upper: bool = False) -> Tensor:
        below, above = (1 - p, p) if upper else (p, 1 - p)
        is_one = torch.where(below <= 0.5, below > self.q, above < self.p)
        return is_one + 0 * (p + self.p).detach()

    def crps(self, y: Tensor) -> Tensor:
        inside = y.clamp(0, 1)
        return (y - inside).abs() + inside * self.q**2 + (1 - inside) * self.p**2

    def mean(self) -> Tensor:
        return self.p

    def mode(self) -> Tensor:
        """NaN where the two are equally likely, as torch's."""
        lead = self._parameter.value if self._is_logit else self.p - self.q
        return torch.where(lead.abs() > 0, (lead > 0).to(self.dtype), math.nan)

    def variance(self) -> Tensor:
        return self.p * self.q

    def entropy(self) -> Tensor:
        if self._is_logit:
            size = self._parameter.value.abs().clamp(max=1e3)
            return softplus(-size) + size * (-size).sigmoid()
        smaller = torch.minimum(self.p, self.q)
        return -torch.xlogy(smaller, smaller) - (1 - smaller) * (-smaller).log1p()

    def draw(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        return torch.bernoulli(self.p.nan_to_num(0.0).expand(shape)) + 0 * self.p


class Beta(Law):
    _LACKS = "Beta's cdf and icdf have no derivative in the concentrations"
    # Where both concentrations are beyond one of these, only their ratio shows in a float64.
    _SHARPEST, _FLATTEST = 1e36, 1e-100

    def __init__(self, concentration1: Parameter, concentration0: Parameter) -> None:
        super().__init__(concentration1.raw, concentration0.raw)
        self.ones, self.zeros = a, b = concentration1.wide(), concentration0.wide()
        self.total = a + b
        # Tails and samples are those of `a` and `b`, which have the same mean and stay in range.
        least = a.where((a / self.total).value < 0.5, b)
        is_sharp, is_flat = least.value > self._SHARPEST, self.total.value < self._FLATTEST
        excess = (least * Wide.of(self.constant(1 / self._SHARPEST))).where(is_sharp, 1.0)
        excess = (self.total * Wide.of(self.constant(1 / self._FLATTEST))).where(is_flat, excess)
        limits = torch.finfo(self.dtype)
        largest = limits.max**0.48  # scipy gives NaN for more.
        self.a, self.b = ((x / excess).value.clamp(limits.tiny, largest) for x in (a, b))
        # Where `b` is capped, it acts as a gamma distribution's rate, so the outcomes are this much smaller.
        self._shrink = (b / excess / Wide.of(self.b)).where(self.b == largest, 1.0)

    def bounds(self) -> tuple[Tensor, Tensor]:
        return self.constant(0.0), self.constant(1.0)

    def _weight(self, y: Tensor) -> Tensor:
        """The density times y (1 - y). As a ratio of Poisson probabilities, it does not cancel."""
        a, b, n = self.a, self.b, self.a + self.b
        return gamma_weight(a, n * y) / gamma_weight(n, n) * gamma_weight(b, n * (1 - y)) * (a / n * b)

    def _density(self, y: Tensor) -> Tensor:
        is_inside = (y > 0) & (y < 1)
        inside = torch.where(is_inside, y, 0.5)
        return torch.where(is_inside, self._weight(inside) / (inside * (1 - inside)), 0)

    def tail(self, y: Tensor, upper: bool = False) -> Tensor:
        is_upper, y = torch.full((), upper, device=self.device), self._shrink.times(y)
        share = beta_tail(self.a, self.b, y.detach().clamp(0, 1), is_upper, lacks=self._LACKS)
        return host.with_slope(share, y, lambda y, _: (-1 if upper else 1) * self._density(y))

    def quantile(self, p: Tensor, upper: bool = False) -> Tensor:
        """scipy's quantile narrows the search, wherever `tail` bears it out."""
        # Beyond these ranges scipy may give NaN, or take very long.
        a, b, share = self.a.clamp(1e-3, 1e8), self.b.clamp(1e-3, 1e8), p.detach()
        guess = host.special("betainccinv" if upper else "betaincinv", a, b, share, lacks=self._LACKS)
        with torch.no_grad():
            # The smaller tail is the one that is known well.
            is_flipped = share > 0.5

            def surplus(y: Tensor) -> Tensor:
                smaller = beta_tail(self.a, self.b, y, is_flipped != upper, lacks=self._LACKS)
                gain = smaller - torch.where(is_flipped, 1 - share, share)
                return torch.where(is_flipped != upper, -gain, gain)

            low, high = guess * (1 - 1e-14), (guess * (1 + 1e-14)).clamp(max=1)
            low, high = torch.where(surplus(low) < 0, low, 0), torch.where(surplus(high) >= 0, high, 1)
            root = numerics.least_root(surplus, low, high, whole=False)
            root = torch.where((share == (0 if upper else 1)) & ~root.isnan(), 1, root)
        slope = -1 if upper else 1
        root = host.with_slope(root + 0 * guess.nan_to_num(), p, lambda _, y: slope / self._density(y))
        return torch.where(root == 1, root, self._shrink.inverse().times(root))

    def crps(self, y: Tensor) -> Tensor:
        a, b, n = self.a, self.b, self.a + self.b
        spread = (log_half_step(a) + log_half_step(b) - log_half_step(n)).exp() / math.sqrt(math.pi)
        rest = (2 * self._weight(self._shrink.times(y).clamp(0, 1)) - spread) / n
        return (y - self.mean()) * (2 * self.tail(y) - 1) + self._shrink.inverse().times(rest)

    def mean(self) -> Tensor:
        return (self.ones / self.total).value

    def mode(self) -> Tensor:
        """Where both ends are peaks, the one that the density rises to faster. NaN if neither, as torch's."""
        a, b = self.ones.value, self.zeros.value
        has_peak = (a > 1) & (b > 1)
        above_one = (self.ones + -1.0).where(has_peak, 1.0)
        peak = (above_one / (above_one + (self.zeros + -1.0).where(has_peak, 1.0))).value
        return torch.where(has_peak, peak, torch.where((a - b).abs() > 0, (a > b).to(self.dtype), math.nan))

    def variance(self) -> Tensor:
        return self._wide_variance().value

    def stddev(self) -> Tensor:
        return self._wide_variance().sqrt().value

    def _wide_variance(self) -> Wide:
        return self.ones / self.total * self.zeros / self.total / (self.total + 1)

    def entropy(self) -> Tensor:
        """Two gamma variables are their sum and their ratio, which are independent."""
        n = capped(self.total)
        log_sum = torch.digamma(n) + (self.total / Wide.of(n)).log()
        return gamma_entropy(self.ones) + gamma_entropy(self.zeros) - gamma_entropy(self.total) - log_sum

    def draw(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        """In logarithms, unlike torch's, which gives 1/2 where both of its gamma variables underflow."""

        def log_gamma(x: Tensor) -> Tensor:
            drop = torch.empty(shape, dtype=self.dtype, device=self.device).exponential_() / x
            return internals.standard_gamma((x + 1).expand(shape)).log() - drop

        # Never 0 or 1, where the loss is infinite.
        limits, sample = torch.finfo(dtype), (log_gamma(self.a) - log_gamma(self.b)).sigmoid()
        return self._shrink.inverse().times(sample).clamp(limits.tiny, 1 - limits.eps / 2)
