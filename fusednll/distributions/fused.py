"""The families that have kernels."""

# ruff: noqa: RUF012 (torch declares `arg_constraints` as a plain dict on the class)

import math

import torch
from torch import distributions as torchs
from torch.distributions import constraints

from fusednll.backends import reference
from fusednll.backends.reference.parameter import product
from fusednll.core.arguments import as_number
from fusednll.distributions.base import FusedDistribution
from fusednll.distributions.predictive import from_torch_class
from fusednll.laws import circular, counts, location_scale, positive, unit
from fusednll.parameters import Exp, Parameter, Part, Sigmoid, Softmax


class Poisson(FusedDistribution):
    """Counts with mean `rate * exposure`, which the attribute `rate` gives. Non-integer targets are valid."""

    _law_class = counts.Poisson
    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate = from_torch_class("rate")

    def __init__(
        self, rate: Parameter, exposure: Parameter | None = None, validate_args: bool | None = None
    ) -> None:
        if type(exposure) is bool:  # Torch's second argument.
            exposure, validate_args = None, exposure
        super().__init__("poisson", rate, exposure)
        if validate_args:
            self.require_valid()

    def to_torch(self) -> torchs.Poisson:
        return torchs.Poisson(product(*self._linked()), validate_args=False)


class Normal(FusedDistribution):
    """Takes `std`, which torch calls `scale`, or `var`. A log-variance is `var=Exp(s)`. No clamping."""

    _law_class = location_scale.Normal
    arg_constraints = {"loc": constraints.real, "std": constraints.positive}
    support = constraints.real
    has_rsample = True
    loc = from_torch_class("loc")
    std = scale = from_torch_class("scale")

    def __init__(
        self,
        loc: Parameter,
        scale: Parameter | None = None,
        validate_args: bool | None = None,
        *,
        std: Parameter | None = None,
        var: Parameter | None = None,
    ) -> None:
        if (scale is None) + (std is None) + (var is None) != 2:
            raise ValueError("Normal takes exactly one of std and var, and scale is another name for std")
        if var is None:
            super().__init__("normal_std", loc, scale if std is None else std)
        else:
            super().__init__("normal_var", loc, var)
        if validate_args:
            self.require_valid()

    @property
    def var(self) -> torch.Tensor:
        return self.variance

    def _law_of(self, *parameters: reference.Parameter) -> location_scale.Normal:
        return location_scale.Normal(*parameters, squared=self.family == "normal_var")

    def to_torch(self) -> torchs.Normal:
        loc, spread = self._linked()
        std = (
            spread.times(torch.ones_like(spread.raw), by_root=True)
            if self.family == "normal_var"
            else spread.value
        )
        return torchs.Normal(loc.value, std, validate_args=False)


class Laplace(FusedDistribution):
    """Real values with density `exp(-|y - loc| / scale) / (2 * scale)`."""

    _law_class = location_scale.Laplace
    arg_constraints = torchs.Laplace.arg_constraints
    support = constraints.real
    has_rsample = True
    loc = from_torch_class("loc")
    scale = from_torch_class("scale")

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        super().__init__("laplace", loc, scale)
        if validate_args:
            self.require_valid()

    def to_torch(self) -> torchs.Laplace:
        loc, scale = self._values()
        return torchs.Laplace(loc, scale, validate_args=False)


class StudentT(FusedDistribution):
    """Real values whose tails are the heavier the smaller `df` is."""

    _law_class = location_scale.StudentT
    arg_constraints = torchs.StudentT.arg_constraints
    support = constraints.real
    has_rsample = True
    df = from_torch_class("df")
    loc = from_torch_class("loc")
    scale = from_torch_class("scale")

    def __init__(
        self, df: Parameter, loc: Parameter = 0.0, scale: Parameter = 1.0, validate_args: bool | None = None
    ) -> None:
        super().__init__("student_t", df, loc, scale)
        if validate_args:
            self.require_valid()

    def to_torch(self) -> torchs.StudentT:
        df, loc, scale = self._values()
        return torchs.StudentT(df, loc, scale, validate_args=False)


class Exponential(FusedDistribution):
    """Non-negative values with mean `1 / rate`."""

    _law_class = positive.Exponential
    arg_constraints = torchs.Exponential.arg_constraints
    support = constraints.nonnegative
    has_rsample = True
    rate = from_torch_class("rate")

    def __init__(self, rate: Parameter, validate_args: bool | None = None) -> None:
        super().__init__("exponential", rate)
        if validate_args:
            self.require_valid()

    def to_torch(self) -> torchs.Exponential:
        (rate,) = self._values()
        return torchs.Exponential(rate, validate_args=False)


class Gamma(FusedDistribution):
    """Positive values with mean `concentration / rate`."""

    _law_class = positive.Gamma
    arg_constraints = torchs.Gamma.arg_constraints
    support = constraints.nonnegative
    has_rsample = True
    concentration = from_torch_class("concentration")
    rate = from_torch_class("rate")

    def __init__(self, concentration: Parameter, rate: Parameter, validate_args: bool | None = None) -> None:
        super().__init__("gamma", concentration, rate)
        if validate_args:
            self.require_valid()

    def to_torch(self) -> torchs.Gamma:
        concentration, rate = self._values()
        return torchs.Gamma(concentration, rate, validate_args=False)


class LogNormal(FusedDistribution):
    """Positive values whose logarithm is `Normal(loc, scale)`."""

    _law_class = positive.LogNormal
    arg_constraints = torchs.LogNormal.arg_constraints
    support = constraints.positive
    has_rsample = True
    loc = from_torch_class("loc")
    scale = from_torch_class("scale")

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        super().__init__("log_normal", loc, scale)
        if validate_args:
            self.require_valid()

    def to_torch(self) -> torchs.LogNormal:
        loc, scale = self._values()
        return torchs.LogNormal(loc, scale, validate_args=False)


class Weibull(FusedDistribution):
    """Positive values that exceed y with probability `exp(-(y / scale) ** concentration)`."""

    _law_class = positive.Weibull
    arg_constraints = torchs.Weibull.arg_constraints
    support = constraints.positive
    has_rsample = True
    scale = from_torch_class("scale")
    concentration = from_torch_class("concentration")

    def __init__(self, scale: Parameter, concentration: Parameter, validate_args: bool | None = None) -> None:
        super().__init__("weibull", scale, concentration)
        if validate_args:
            self.require_valid()

    def to_torch(self) -> torchs.Weibull:
        scale, concentration = self._values()
        return torchs.Weibull(scale, concentration, validate_args=False)


class Beta(FusedDistribution):
    """Shares between 0 and 1, with mean `concentration1 / (concentration1 + concentration0)`."""

    _law_class = unit.Beta
    arg_constraints = torchs.Beta.arg_constraints
    support = constraints.unit_interval
    has_rsample = True
    concentration1 = from_torch_class("concentration1")
    concentration0 = from_torch_class("concentration0")

    def __init__(
        self, concentration1: Parameter, concentration0: Parameter, validate_args: bool | None = None
    ) -> None:
        super().__init__("beta", concentration1, concentration0)
        if validate_args:
            self.require_valid()

    def to_torch(self) -> torchs.Beta:
        concentration1, concentration0 = self._values()
        return torchs.Beta(concentration1, concentration0, validate_args=False)


class Bernoulli(FusedDistribution):
    """0 or 1. A target between them gives the cross entropy. `probs=Sigmoid(x)` is `logits=x`."""

    _law_class = unit.Bernoulli
    arg_constraints = torchs.Bernoulli.arg_constraints
    support = constraints.boolean
    has_enumerate_support = True
    probs = from_torch_class("probs")

    def __init__(
        self,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if (probs is None) == (logits is None):
            raise ValueError("Bernoulli takes exactly one of probs and logits")
        if isinstance(probs, Softmax):  # A share near 1 is rounded, and 1 - share would keep few digits.
            raise TypeError("probs cannot be a Softmax. For one of several classes, use Categorical")
        if isinstance(probs, Sigmoid):
            if probs.floor:
                raise ValueError("probs cannot be a Sigmoid with a floor, which would take it above 1")
            logits, probs = probs.raw, None
        if probs is None:
            super().__init__("bernoulli", logits)
        else:
            super().__init__("bernoulli_probs", probs)
        if validate_args:
            self.require_valid()

    @property
    def logits(self) -> torch.Tensor:
        """Unlike torch's, they are infinite for a probability of 0 or 1."""
        (parameter,) = self._linked()
        if self.family == "bernoulli":
            return parameter.value
        return parameter.log() - (-parameter.less_one()).log()

    def _law_of(self, *parameters: reference.Parameter) -> unit.Bernoulli:
        return unit.Bernoulli(parameters[0], is_logit=self.family == "bernoulli")

    def enumerate_support(self, expand: bool = True) -> torch.Tensor:
        return self.to_torch().enumerate_support(expand)

    def to_torch(self) -> torchs.Bernoulli:
        (value,) = self._values()
        if self.family == "bernoulli":
            return torchs.Bernoulli(logits=value, validate_args=False)
        return torchs.Bernoulli(value, validate_args=False)


class VonMises(FusedDistribution):
    """Angles in radians, of any winding."""

    _law_class = circular.VonMises
    arg_constraints = torchs.VonMises.arg_constraints
    support = constraints.real
    loc = from_torch_class("loc")
    concentration = from_torch_class("concentration")

    def __init__(self, loc: Parameter, concentration: Parameter, validate_args: bool | None = None) -> None:
        super().__init__("von_mises", loc, concentration)
        if validate_args:
            self.require_valid()

    def to_torch(self) -> torchs.VonMises:
        loc, concentration = self._values()
        return torchs.VonMises(loc, concentration, validate_args=False)


class NegativeBinomial(FusedDistribution):
    """Counts with mean `m = mean * exposure`, which the attribute `mean` gives.

    The variance is `m + m**2 / concentration`. With the keyword `probs` or `logits`, the arguments are
    torch's instead, and the first is `total_count`.
    """

    _law_class = counts.NegativeBinomial
    arg_constraints = {"mean": constraints.nonnegative, "concentration": constraints.positive}
    support = constraints.nonnegative_integer
    concentration = total_count = from_torch_class("total_count")
    logits = from_torch_class("logits")
    probs = from_torch_class("probs")

    def __init__(
        self,
        mean_or_total_count: Parameter | None = None,
        /,
        concentration: Parameter | None = None,
        exposure: Parameter | None = None,
        validate_args: bool | None = None,
        *,
        mean: Parameter | None = None,
        total_count: Parameter | None = None,
        probs: torch.Tensor | Part | float | None = None,
        logits: torch.Tensor | Part | float | None = None,
    ) -> None:
        if probs is None and logits is None:
            mean = _either(mean_or_total_count, mean, "mean")
            concentration = _either(concentration, total_count, "concentration, or total_count,")
        elif (
            mean is None and concentration is None and exposure is None and (probs is None or logits is None)
        ):
            # The mean is total_count times the odds, so the count is the exposure too.
            concentration = exposure = _either(mean_or_total_count, total_count, "total_count")
            mean = _odds(probs, logits)
        else:
            raise ValueError(
                "NegativeBinomial takes mean and concentration, or total_count and one of probs and logits"
            )
        super().__init__("negative_binomial", mean, concentration, exposure)
        if validate_args:
            self.require_valid()

    def to_torch(self) -> torchs.NegativeBinomial:
        mean, concentration, exposure = self._linked()
        logits = mean.log() + exposure.log() - concentration.log()
        return torchs.NegativeBinomial(concentration.value, logits=logits, validate_args=False)


def _either(first: Parameter | None, second: Parameter | None, name: str) -> Parameter | None:
    if (first is None) == (second is None):
        raise TypeError(f"NegativeBinomial needs {name} exactly once")
    return second if first is None else first


def _odds(probs: torch.Tensor | Part | float | None, logits: torch.Tensor | Part | float | None) -> Parameter:
    if isinstance(logits, torch.Tensor | Part):
        return Exp(logits)
    if logits is not None:
        return math.exp(as_number(logits, "logits", "a Tensor or a real number"))
    if isinstance(probs, torch.Tensor | Part):
        shares = probs.tensor if isinstance(probs, Part) else probs
        shares = shares.to(torch.promote_types(shares.dtype, torch.float32))
        return shares / (1 - shares)
    if not 0 <= (share := as_number(probs, "probs", "a Tensor or a real number")) < 1:
        raise ValueError(f"probs must be in [0, 1), but is {share}")
    return share / (1 - share)
