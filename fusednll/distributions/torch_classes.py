"""Which of torch's classes have a kernel, and how to read each."""

from torch import distributions as torchs

from fusednll.distributions.from_torch import FROM_TORCH
from fusednll.distributions.fused import (
    Exponential,
    Gamma,
    Laplace,
    NegativeBinomial,
    Normal,
    Poisson,
    StudentT,
    VonMises,
)

__all__ = ["FROM_TORCH"]

FROM_TORCH |= {
    torchs.Poisson: lambda d: Poisson(d.rate),
    torchs.Normal: lambda d: Normal(d.loc, std=d.scale),
    torchs.Laplace: lambda d: Laplace(d.loc, d.scale),
    torchs.StudentT: lambda d: StudentT(d.df, d.loc, d.scale),
    torchs.Exponential: lambda d: Exponential(d.rate),
    torchs.Gamma: lambda d: Gamma(d.concentration, d.rate),
    torchs.VonMises: lambda d: VonMises(d.loc, d.concentration),
    torchs.NegativeBinomial: lambda d: NegativeBinomial(d.total_count, logits=d.logits),
}
