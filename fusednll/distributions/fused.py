"""The families that have kernels."""

from fusednll.distributions.base import FusedDistribution
from fusednll.parameters import Parameter


class Poisson(FusedDistribution):
    """Counts with mean `rate * exposure`. Non-integer targets are valid."""

    def __init__(self, rate: Parameter, exposure: Parameter | None = None) -> None:
        super().__init__("poisson", rate, exposure)


class Normal(FusedDistribution):
    """Takes exactly one of `std` and `var`. A log-variance is `var=Exp(s)`. Nothing is clamped."""

    def __init__(self, loc: Parameter, *, std: Parameter | None = None, var: Parameter | None = None) -> None:
        if (std is None) == (var is None):
            raise ValueError("Normal takes exactly one of std and var")
        super().__init__("normal_var" if std is None else "normal_std", loc, var if std is None else std)


class Laplace(FusedDistribution):
    def __init__(self, loc: Parameter, scale: Parameter) -> None:
        super().__init__("laplace", loc, scale)


class StudentT(FusedDistribution):
    def __init__(self, df: Parameter, loc: Parameter = 0.0, scale: Parameter = 1.0) -> None:
        super().__init__("student_t", df, loc, scale)


class Exponential(FusedDistribution):
    def __init__(self, rate: Parameter) -> None:
        super().__init__("exponential", rate)


class Gamma(FusedDistribution):
    def __init__(self, concentration: Parameter, rate: Parameter) -> None:
        super().__init__("gamma", concentration, rate)


class VonMises(FusedDistribution):
    def __init__(self, loc: Parameter, concentration: Parameter) -> None:
        super().__init__("von_mises", loc, concentration)


class NegativeBinomial(FusedDistribution):
    """Counts with mean `m = mean * exposure` and variance `m + m**2 / concentration`."""

    def __init__(self, mean: Parameter, concentration: Parameter, exposure: Parameter | None = None) -> None:
        super().__init__("negative_binomial", mean, concentration, exposure)
