"""The families that have kernels, and their counterparts in torch.distributions."""

# ruff: noqa: RUF012 (torch declares `arg_constraints` as a plain dict on the class)

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch import distributions as torchs
from torch.distributions import constraints

from fusednll.distributions.base import FusedDistribution
from fusednll.distributions.predictive import from_torch_class
from fusednll.parameters import Exp, Parameter


class Poisson(FusedDistribution):
    """Counts with mean `rate * exposure`, which the attribute `rate` gives. Non-integer targets are valid."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate = from_torch_class("rate")

    def __init__(self, rate: Parameter, exposure: Parameter | None = None) -> None:
        super().__init__("poisson", rate, exposure)

    def to_torch(self) -> torchs.Poisson:
        rate, exposure = self._values()
        return torchs.Poisson(rate * exposure, validate_args=False)


class Normal(FusedDistribution):
    """Takes exactly one of `std` and `var`. A log-variance is `var=Exp(s)`. Nothing is clamped."""

    arg_constraints = {"loc": constraints.real, "std": constraints.positive}
    support = constraints.real
    has_rsample = True
    loc = from_torch_class("loc")
    std = scale = from_torch_class("scale")
    var = from_torch_class("variance")

    def __init__(self, loc: Parameter, *, std: Parameter | None = None, var: Parameter | None = None) -> None:
        if (std is None) == (var is None):
            raise ValueError("Normal takes exactly one of std and var")
        super().__init__("normal_var" if std is None else "normal_std", loc, var if std is None else std)

    def to_torch(self) -> torchs.Normal:
        loc, spread = self._values()
        return torchs.Normal(
            loc, spread.sqrt() if self.family == "normal_var" else spread, validate_args=False
        )


class Laplace(FusedDistribution):
    """Real values with density `exp(-|y - loc| / scale) / (2 * scale)`."""

    arg_constraints = torchs.Laplace.arg_constraints
    support = constraints.real
    has_rsample = True
    loc = from_torch_class("loc")
    scale = from_torch_class("scale")

    def __init__(self, loc: Parameter, scale: Parameter) -> None:
        super().__init__("laplace", loc, scale)

    def to_torch(self) -> torchs.Laplace:
        loc, scale = self._values()
        return torchs.Laplace(loc, scale, validate_args=False)


class StudentT(FusedDistribution):
    """Real values whose tails are the heavier the smaller `df` is."""

    arg_constraints = torchs.StudentT.arg_constraints
    support = constraints.real
    has_rsample = True
    df = from_torch_class("df")
    loc = from_torch_class("loc")
    scale = from_torch_class("scale")

    def __init__(self, df: Parameter, loc: Parameter = 0.0, scale: Parameter = 1.0) -> None:
        super().__init__("student_t", df, loc, scale)

    def to_torch(self) -> torchs.StudentT:
        df, loc, scale = self._values()
        return torchs.StudentT(df, loc, scale, validate_args=False)


class Exponential(FusedDistribution):
    """Non-negative values with mean `1 / rate`."""

    arg_constraints = torchs.Exponential.arg_constraints
    support = constraints.nonnegative
    has_rsample = True
    rate = from_torch_class("rate")

    def __init__(self, rate: Parameter) -> None:
        super().__init__("exponential", rate)

    def to_torch(self) -> torchs.Exponential:
        (rate,) = self._values()
        return torchs.Exponential(rate, validate_args=False)


class Gamma(FusedDistribution):
    """Positive values with mean `concentration / rate`."""

    arg_constraints = torchs.Gamma.arg_constraints
    support = constraints.nonnegative
    has_rsample = True
    concentration = from_torch_class("concentration")
    rate = from_torch_class("rate")

    def __init__(self, concentration: Parameter, rate: Parameter) -> None:
        super().__init__("gamma", concentration, rate)

    def to_torch(self) -> torchs.Gamma:
        concentration, rate = self._values()
        return torchs.Gamma(concentration, rate, validate_args=False)


class VonMises(FusedDistribution):
    """Angles in radians, of any winding."""

    arg_constraints = torchs.VonMises.arg_constraints
    support = constraints.real
    loc = from_torch_class("loc")
    concentration = from_torch_class("concentration")

    def __init__(self, loc: Parameter, concentration: Parameter) -> None:
        super().__init__("von_mises", loc, concentration)

    def to_torch(self) -> torchs.VonMises:
        loc, concentration = self._values()
        return torchs.VonMises(loc, concentration, validate_args=False)


class NegativeBinomial(FusedDistribution):
    """Counts with mean `m = mean * exposure`, which the attribute `mean` gives.

    The variance is `m + m**2 / concentration`.
    """

    arg_constraints = {"mean": constraints.nonnegative, "concentration": constraints.positive}
    support = constraints.nonnegative_integer
    concentration = total_count = from_torch_class("total_count")
    logits = from_torch_class("logits")
    probs = from_torch_class("probs")

    def __init__(self, mean: Parameter, concentration: Parameter, exposure: Parameter | None = None) -> None:
        super().__init__("negative_binomial", mean, concentration, exposure)

    @property
    def mean(self) -> Tensor:
        # Torch's way round, through the logits, has no gradient at a mean of 0.
        mean, _, exposure = self._values()
        return (mean * exposure).expand(self.batch_shape)

    def to_torch(self) -> torchs.NegativeBinomial:
        mean, concentration, exposure = self._linked()
        logits = mean.log() + exposure.log() - concentration.log()
        return torchs.NegativeBinomial(concentration.value, logits=logits, validate_args=False)


# Looked up by exact type, because a subclass may have changed `log_prob`.
FROM_TORCH: dict[type, Callable[[Any], FusedDistribution]] = {
    torchs.Poisson: lambda d: Poisson(d.rate),
    torchs.Normal: lambda d: Normal(d.loc, std=d.scale),
    torchs.Laplace: lambda d: Laplace(d.loc, d.scale),
    torchs.StudentT: lambda d: StudentT(d.df, d.loc, d.scale),
    torchs.Exponential: lambda d: Exponential(d.rate),
    torchs.Gamma: lambda d: Gamma(d.concentration, d.rate),
    torchs.VonMises: lambda d: VonMises(d.loc, d.concentration),
    # Its mean is total_count * exp(logits), so the count is the exposure too.
    torchs.NegativeBinomial: lambda d: NegativeBinomial(Exp(d.logits), d.total_count, exposure=d.total_count),
}
