"""Which of torch's classes have a kernel, and how to read each."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import distributions as torchs

from fusednll.distributions import fused
from fusednll.distributions.base import FusedDistribution
from fusednll.distributions.categorical import Categorical, Normalised
from fusednll.distributions.from_torch import READERS, FusedForm, fused_form
from fusednll.distributions.heads import unbind
from fusednll.distributions.inherited import Inherited, is_torchs
from fusednll.distributions.mixture import Mixture
from fusednll.distributions.torch_transforms import read_transformed
from fusednll.distributions.wrappers import Wrapper

# Each family, from its public parameters.
FROM_TORCH: dict[type, Callable[[Any], FusedDistribution]] = {
    torchs.Poisson: lambda d: fused.Poisson(d.rate),
    torchs.Normal: lambda d: fused.Normal(d.loc, d.scale),
    torchs.Laplace: lambda d: fused.Laplace(d.loc, d.scale),
    torchs.StudentT: lambda d: fused.StudentT(d.df, d.loc, d.scale),
    torchs.Exponential: lambda d: fused.Exponential(d.rate),
    torchs.Gamma: lambda d: fused.Gamma(d.concentration, d.rate),
    torchs.VonMises: lambda d: fused.VonMises(d.loc, d.concentration),
    torchs.NegativeBinomial: lambda d: fused.NegativeBinomial(d.total_count, logits=d.logits),
    torchs.Bernoulli: lambda d: fused.Bernoulli(logits=d.logits),
    torchs.Beta: lambda d: fused.Beta(d.concentration1, d.concentration0),
    torchs.LogNormal: lambda d: fused.LogNormal(d.loc, d.scale),
    torchs.Weibull: lambda d: fused.Weibull(d.scale, d.concentration),
}
# The kernels' names for parameters that torch calls otherwise.
_TORCHS_NAMES: dict[type, dict[str, str]] = {
    torchs.Normal: {"std": "scale"},
    torchs.Chi2: {"concentration": "df"},
    torchs.NegativeBinomial: {"concentration": "total_count", "exposure": "total_count"},
}


def users_name(distribution: torchs.Distribution, argument: str) -> str:
    """What the caller knows a kernel's argument as, if its innermost distribution is one of torch's."""
    if isinstance(distribution, Wrapper):
        return users_name(distribution.base, argument)
    if isinstance(distribution, torchs.MixtureSameFamily):
        return users_name(distribution.component_distribution, argument)
    if isinstance(distribution, (torchs.Independent, torchs.TransformedDistribution)):
        return users_name(distribution.base_dist, argument)
    for torch_class, names in _TORCHS_NAMES.items():
        if isinstance(distribution, torch_class):
            return names.get(argument, argument)
    return argument


def _register(
    owner: Any,
    held: tuple[str, ...],
    computed: tuple[str, ...] = (),
    read: Callable[[Any], FusedForm] | None = None,
) -> None:
    """Its `log_prob` reads the plain attributes `held`, and the properties and methods `computed`."""
    inherited, convert = Inherited(owner, computed, held), read or FROM_TORCH[owner]
    if is_torchs(owner.log_prob, owner):
        READERS[owner.log_prob] = lambda d: inherited.change_in(d) or convert(d)


_CATEGORICAL = Inherited(torchs.Categorical, ("logits",))
_OUR_LOGITS = Categorical.logits


def _is_ours(distribution: torchs.Categorical) -> bool:
    return isinstance(distribution, Categorical) and type(distribution).logits is _OUR_LOGITS


def _read_categorical(distribution: Any) -> FusedForm:
    """Torch's `log_prob` takes `logits` to be normalised, and the kernel makes them so."""
    if _is_ours(distribution):
        return distribution
    if change := _CATEGORICAL.change_in(distribution):
        return change
    held = distribution.__dict__
    if "logits" in held and held["logits"] is not distribution._param:
        is_cached = type(distribution) is torchs.Categorical and held.get("probs") is distribution._param
        if not is_cached:
            return f"this {type(distribution).__name__}'s logits were replaced, and may not be normalised"
    return Normalised(logits=distribution.logits)


def _read_mixture(mixture: torchs.MixtureSameFamily) -> FusedForm:
    choice: Any = mixture.mixture_distribution
    if not _is_ours(choice):
        return Mixture(mixture.component_distribution, choice.logits)
    if not choice._holds_probs:
        return Mixture(mixture.component_distribution, choice._param)
    # A row that makes no distribution may be a dropped one, and must then send back no NaN.
    is_broken = choice.probs.detach().isnan().any(-1, keepdim=True)
    logits = choice.with_parameter(torch.where(is_broken, 1, choice._param)).logits
    return Mixture(mixture.component_distribution, torch.where(is_broken, math.nan, logits))


_DIRICHLET = Inherited(torchs.Dirichlet, ("log_prob",), ("concentration",))


def _read_beta(beta: Any) -> FusedForm:
    """It holds both parameters in one tensor, which is a packed head."""
    if change := _DIRICHLET.change_in(beta._dirichlet):
        return change
    concentration1, concentration0 = unbind(beta._dirichlet.concentration)
    return fused.Beta(concentration1, concentration0)


_register(torchs.Poisson, ("rate",))
_register(torchs.Normal, ("loc", "scale"))
_register(torchs.Laplace, ("loc", "scale"))
_register(torchs.StudentT, ("df", "loc", "scale"))
_register(torchs.Exponential, ("rate",))
_register(torchs.Gamma, ("concentration", "rate"))
_register(torchs.VonMises, ("loc", "concentration"))
_register(torchs.NegativeBinomial, ("total_count",), ("logits",))
_register(torchs.Bernoulli, (), ("logits",))
_register(torchs.Beta, ("_dirichlet",), read=_read_beta)
_register(torchs.Categorical, (), read=_read_categorical)
_register(
    torchs.Independent, ("base_dist", "reinterpreted_batch_ndims"), read=lambda d: fused_form(d.base_dist)
)
_register(torchs.TransformedDistribution, ("base_dist", "transforms"), read=read_transformed)
_register(
    torchs.MixtureSameFamily, (), ("mixture_distribution", "component_distribution", "_pad"), _read_mixture
)
