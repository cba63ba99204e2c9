"""Finds the law of any distribution: ours, torch's, torch's wrappers around either, or a user's."""

import functools
from typing import TypeGuard, TypeVar

import torch
from torch import Tensor
from torch import distributions as torchs

from fusednll.backends.reference import widest_dtype
from fusednll.distributions.base import FusedDistribution
from fusednll.distributions.fused import Exponential
from fusednll.distributions.predictive import HasLaw
from fusednll.distributions.stand_ins import declared, is_gumbel
from fusednll.distributions.torch_classes import FROM_TORCH
from fusednll.distributions.torch_transforms import flattened
from fusednll.laws import categorical, foreign, mixtures, transformed
from fusednll.laws.law import Law

_Parent = TypeVar("_Parent", bound=torchs.Distribution)


def law_of(distribution: torchs.Distribution, device: torch.device | None = None) -> Law:
    """The law of each scalar in an outcome."""
    if isinstance(distribution, torchs.Independent):
        return law_of(distribution.base_dist, device)
    if _keeps_functions_of(distribution, HasLaw):
        return distribution.law(device=device)
    if (family := as_family(distribution)) is not None:
        return family.law(device=device)
    if _keeps_functions_of(distribution, torchs.MixtureSameFamily):
        return _mixture(distribution, device)
    if _keeps_functions_of(distribution, torchs.TransformedDistribution):
        return _transformed(distribution, device)
    if _keeps_functions_of(distribution, torchs.Categorical):
        return categorical.Categorical(distribution.probs.to(widest_dtype(distribution.probs.device)))
    if distribution.event_shape:
        return foreign.Unordered(distribution, None, device)
    return foreign.OwnFunctions(distribution, declared(distribution, "support"), device)


def require_valid(
    distribution: torchs.Distribution, kept: Tensor | None = None, prefix: str = "distribution's "
) -> None:
    """Raises if a parameter that `law_of` reads lies outside its domain, for a scalar that is `kept`."""
    if isinstance(distribution, torchs.Independent):
        require_valid(distribution.base_dist, kept, prefix)
    elif _keeps_functions_of(distribution, HasLaw):
        distribution.require_valid(kept, prefix)
    elif as_family(distribution) is not None:
        _require_constraints(distribution, kept, prefix)
    elif _keeps_functions_of(distribution, torchs.MixtureSameFamily):
        each = None if kept is None else kept.unsqueeze(-1 - len(distribution.event_shape))
        require_valid(distribution.component_distribution, each, prefix)
    elif _keeps_functions_of(distribution, torchs.TransformedDistribution):
        require_valid(distribution.base_dist, kept, prefix)


def as_family(distribution: torchs.Distribution) -> FusedDistribution | None:
    """The distribution as one of the fused families, if it is one."""
    if _keeps_functions_of(distribution, FusedDistribution):
        return distribution
    for torch_class, convert in FROM_TORCH.items():
        if _keeps_functions_of(distribution, torch_class):
            return convert(distribution)
    return None


def _keeps_functions_of(distribution: torchs.Distribution, parent: type[_Parent]) -> TypeGuard[_Parent]:
    """A subclass that has its own `cdf` or `icdf` may be another law altogether."""
    own = type(distribution)
    return isinstance(distribution, parent) and own.cdf is parent.cdf and own.icdf is parent.icdf


def _require_constraints(distribution: torchs.Distribution, kept: Tensor | None, prefix: str) -> None:
    for name, constraint in distribution.arg_constraints.items():
        if (value := distribution.__dict__.get(name)) is not None:
            is_bad = ~(constraint.check(value) | value.isnan())
            if (is_bad if kept is None else is_bad & kept).any():
                raise ValueError(f"{prefix}{name} has entries outside {constraint}")


def _mixture(mixture: torchs.MixtureSameFamily, device: torch.device | None) -> Law:
    event_rank = len(mixture.event_shape)
    components = law_of(mixture.component_distribution, device)
    weights = mixture.mixture_distribution.probs.to(components.dtype)
    weights = weights / weights.sum(-1, keepdim=True)
    return mixtures.mixture(components, weights, -1, event_rank)


def _transformed(distribution: torchs.TransformedDistribution, device: torch.device | None) -> Law:
    def applied(law: Law, transform: torchs.Transform) -> Law:
        if type(transform) is torchs.AffineTransform:
            loc, scale = (
                torch.as_tensor(x, dtype=law.dtype, device=law.device)
                for x in (transform.loc, transform.scale)
            )
            return transformed.Affine(law, loc, scale)
        return transformed.Transformed(law, transform)

    if (steps := monotone_steps(distribution)) is None:
        return foreign.Unordered(distribution, None, device)
    base, transforms = steps
    law = functools.reduce(applied, transforms, law_of(base, device))
    has_moments = type(distribution).mean is not torchs.TransformedDistribution.mean
    return foreign.WithOwnMoments(law, distribution) if has_moments else law


def monotone_steps(
    distribution: torchs.Distribution,
) -> tuple[torchs.Distribution, list[torchs.Transform]] | None:
    """Its base and transforms, if its `cdf` follows from those."""
    if not _keeps_functions_of(distribution, torchs.TransformedDistribution):
        return None
    if is_gumbel(distribution):
        loc, scale = distribution.loc, distribution.scale
        return Exponential(torch.ones_like(loc)), [
            torchs.ExpTransform().inv,
            torchs.AffineTransform(loc, -scale),
        ]
    transforms = flattened(distribution.transforms)
    return (distribution.base_dist, transforms) if all(map(_keeps_order, transforms)) else None


def _keeps_order(transform: torchs.Transform) -> bool:
    """Or reverses it. An affine one is elementwise whatever its `event_dim`."""
    return type(transform) is torchs.AffineTransform or (
        transform.bijective and not transform.domain.event_dim
    )
