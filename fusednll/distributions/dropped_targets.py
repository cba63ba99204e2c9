"""What stands in for a dropped element's target, since padding is seldom in the support."""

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
    scalars = innermost(distribution)
    support, inner = declared(scalars, "support"), None
    while type(support) is constraints.independent:
        support = support.base_constraint
    if is_known:
        if any(isinstance(x, Tensor) for x in getattr(support, "__dict__", {}).values()) and has_bounds(
            support
        ):
            inner = between_bounds(support)
    elif isinstance(scalars, TransformedDistribution):
        return harmless_target(distribution, target, kept)
    elif support is constraints.real:
        inner = 0
    elif support is not None:
        if (
            not has_bounds(support)
            or support.event_dim
            or not (support.is_discrete or target.is_floating_point())
        ):
            return harmless_target(distribution, target, kept)
        inner = between_bounds(support)

    stand_in, event_rank = None, len(distribution.event_shape)
    if inner is not None:
        stand_in = (
            inner.detach().to(target.dtype) if isinstance(inner, Tensor) else target.new_full((), inner)
        )
    value = with_stand_ins(target, kept, event_rank, stand_in)
    if value is None or not target.requires_grad:
        return value
    return torch.where(padded(kept, event_rank), target, value)
