"""What stands in for a dropped element's target, since padding is seldom in the support."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.distributions import (
    Distribution,
    Independent,
    MixtureSameFamily,
    TransformedDistribution,
    constraints,
)

from fusednll._native import with_stand_ins
from fusednll.distributions.predictive import parameter_dtype
from fusednll.distributions.stand_ins import (
    between_bounds,
    declared,
    first_kept,
    has_bounds,
    innermost,
    inside,
    padded,
)

_UNDECLARED = Distribution.support


def harmless_target(distribution: Distribution, target: Tensor, kept: Tensor) -> Tensor:
    event_shape = distribution.event_shape
    with torch.no_grad():
        stand_in = _possible_outcome(distribution, target)
        if stand_in is None:
            stand_in = first_kept(target.expand(kept.shape + event_shape), kept)
    support = declared(distribution, "support")
    if support is not None and not support.is_discrete:  # A narrower type may round the stand-in out of it.
        dtype = parameter_dtype(distribution, target.dtype)
        target = target.to(dtype if dtype.is_floating_point else torch.float32)
    return torch.where(padded(kept, len(event_shape)), target, stand_in.to(target.dtype))


def _possible_outcome(distribution: Distribution, like: Tensor) -> Tensor | None:
    if isinstance(distribution, TransformedDistribution) and _goes_by_its_transforms(distribution):
        # Its `support` is only the last transform's range, which may be wider.
        outcome = _possible_outcome(distribution.base_dist, like)
        for transform in distribution.transforms:
            outcome = None if outcome is None else transform(outcome)
        return outcome
    if isinstance(distribution, Independent):
        return _possible_outcome(distribution.base_dist, like)
    if isinstance(distribution, MixtureSameFamily):
        outcome = _possible_outcome(distribution.component_distribution, like)
        return None if outcome is None else outcome.select(-1 - len(distribution.event_shape), 0)
    support = declared(distribution, "support")
    if support is None:
        return None
    shape = distribution.batch_shape + distribution.event_shape
    return inside(support, like.new_zeros(shape, dtype=torch.promote_types(like.dtype, torch.float32)))


def _goes_by_its_transforms(distribution: TransformedDistribution) -> bool:
    """They would give Gumbel NaN, HalfNormal its support's edge, and RelaxedOneHotCategorical no simplex."""
    kind = type(distribution)
    is_plain = kind.log_prob is TransformedDistribution.log_prob and not distribution.event_shape
    return is_plain or kind.support is TransformedDistribution.support


def harmless_target_on_cpu(
    distribution: Distribution, target: Tensor, kept: Tensor, is_known: bool
) -> Tensor | None:
    """In one quick pass where that serves. None if the native module cannot read the tensors.

    In a class that `is_known`, a kept target stands in, unless each element has a support of its own. In any
    other it could bring out a harm that nothing shows, so the stand-in is always that of `harmless_target`.
    """
    stand_in, event_rank, on_class = None, len(distribution.event_shape), type(distribution).support
    if on_class is not _UNDECLARED and (not is_known or isinstance(on_class, property)):
        scalars = innermost(distribution)
        support = declared(scalars, "support")
        while type(support) is constraints.independent:
            support = support.base_constraint
        if is_known:
            if _has_bounds_for_each(support):
                stand_in = _between_bounds(support, target.dtype)
        elif isinstance(scalars, TransformedDistribution):
            return harmless_target(distribution, target, kept)
        elif support is constraints.real:
            stand_in = _scalar(0, target.dtype)
        elif support is not None:
            is_exact = has_bounds(support) and (support.is_discrete or target.is_floating_point())
            if support.event_dim or not is_exact:
                return harmless_target(distribution, target, kept)
            stand_in = _between_bounds(support, target.dtype)
    value = with_stand_ins(target, kept, event_rank, stand_in)
    if value is None or not target.requires_grad:
        return value
    return torch.where(padded(kept, event_rank), target, value)


def _has_bounds_for_each(support: Any) -> bool:
    return isinstance(getattr(support, "upper_bound", None), Tensor) or isinstance(
        getattr(support, "lower_bound", None), Tensor
    )


def _between_bounds(support: constraints.Constraint, dtype: torch.dtype) -> Tensor:
    inner = between_bounds(support)
    return inner.detach().to(dtype) if isinstance(inner, Tensor) else _scalar(inner, dtype)


@functools.lru_cache(maxsize=64)  # Making one takes as long as replacing ten thousand targets.
def _scalar(value: float, dtype: torch.dtype) -> Tensor:
    return torch.full((), value, dtype=dtype, device="cpu")
