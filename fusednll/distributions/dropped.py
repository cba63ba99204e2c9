"""Finds the dropped elements of a distribution that has no kernel, and swaps in harmless values.

Zeroing a dropped element's loss is not enough, since autograd would multiply that 0 by its NaN derivative.
"""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import (
    Distribution,
    Independent,
    MixtureSameFamily,
    TransformedDistribution,
    constraints,
    transform_to,
)

from fusednll.backends.reference import kept_elements
from fusednll.core.arguments import require_tensor
from fusednll.core.shapes import fits
from fusednll.distributions.base import FusedDistribution, copied
from fusednll.distributions.categorical import Categorical
from fusednll.distributions.predictive import parameter_dtype
from fusednll.engine.weighted import check_mask_and_weight

# Inner distributions whose batch dimensions begin with those of the outer one, and may go on.
_LONGER_BATCHES = ("base_dist", "_component_distribution")
# What MultivariateNormal.log_prob reads in place of its declared parameters.
_UNDECLARED = {"_unbroadcasted_scale_tril": constraints.lower_cholesky}


def shape_and_kept(
    distribution: Distribution, target: Tensor, mask: Tensor | None, weight: Tensor | None, ignore_nan: bool
) -> tuple[torch.Size, Tensor | None]:
    """Checks the shapes. Returns the unreduced loss's, and which elements are kept, or None for all."""
    require_tensor(target, "target")
    shape = _loss_shape(distribution, target)
    check_mask_and_weight(mask, weight, shape)
    checked = None
    if ignore_nan and target.is_floating_point():
        event_dims = list(range(-len(distribution.event_shape), 0))
        checked = target.detach().amax(event_dims) if event_dims else target  # One NaN drops its whole event.
    kept = kept_elements(checked, mask, weight)
    return shape, None if kept is None else kept.expand(shape)


def _loss_shape(distribution: Distribution, target: Tensor) -> torch.Size:
    """As for the fused families, the target's or the batch's own shape, never a larger one."""
    batch_shape, event_shape = distribution.batch_shape, distribution.event_shape
    rank = target.ndim - len(event_shape)
    if rank >= 0 and target.shape[rank:] == event_shape:
        own = target.shape[:rank]
        if fits(batch_shape, own):
            return own
        if fits(own, batch_shape):
            return batch_shape
    raise ValueError(
        f"target of shape {tuple(target.shape)} does not fit a distribution with "
        f"batch_shape {tuple(batch_shape)} and event_shape {tuple(event_shape)}"
    )


def without_dropped(distribution: Distribution, target: Tensor, kept: Tensor) -> tuple[Distribution, Tensor]:
    """The same inputs wherever `kept`, which has the loss's shape."""
    batch_shape = distribution.batch_shape
    used = kept if kept.shape == batch_shape else kept.sum_to_size(batch_shape) > 0
    distribution = _replace_parameters(distribution, ~used, only_nan=False)
    event_shape = distribution.event_shape
    with torch.no_grad():
        stand_in = _possible_outcome(distribution, target)
        if stand_in is None:
            stand_in = _first_kept(target.expand(kept.shape + event_shape), kept)
    support = _declared(distribution, "support")
    if support is not None and not support.is_discrete:  # A narrower type may round the stand-in out of it.
        dtype = parameter_dtype(distribution, target.dtype)
        target = target.to(dtype if dtype.is_floating_point else torch.float32)
    return distribution, torch.where(_padded(kept, len(event_shape)), target, stand_in.to(target.dtype))


def _replace_parameters(distribution: Distribution, unused: Tensor, only_nan: bool) -> Distribution:
    """`unused` has the batch's shape."""

    def replaced(value: Tensor, stand_in: Tensor | float, event_rank: int) -> Tensor:
        where = _padded(unused, event_rank)
        return torch.where(where & value.isnan() if only_nan else where, stand_in, value)

    if isinstance(distribution, FusedDistribution):
        return distribution.with_tensors(lambda value: replaced(value, 1, 0))
    if type(distribution) is Categorical:
        return Categorical(logits=replaced(distribution._param, 0, 1))

    # In an unknown class, a shared parameter may have the batch's shape by chance. Its numbers must stay.
    only_nan = only_nan or not type(distribution).__module__.startswith("torch.distributions.")
    declared = dict(_UNDECLARED)
    for parent in type(distribution).__mro__[::-1]:  # Chi2 declares only df, and stores Gamma's parameters.
        if issubclass(parent, Distribution) and isinstance(parent.arg_constraints, dict):
            declared.update(parent.arg_constraints)
    declared.update(_declared(distribution, "arg_constraints") or {})
    changes: dict[str, Tensor | Distribution] = {}
    for name, value in distribution.__dict__.items():
        if isinstance(value, Distribution):
            extra = len(value.batch_shape) - unused.ndim if name in _LONGER_BATCHES else 0
            if extra >= 0 and value.batch_shape[: len(value.batch_shape) - extra] == unused.shape:
                inner = _padded(unused, extra).expand(value.batch_shape)
                changes[name] = _replace_parameters(value, inner, only_nan)
        elif isinstance(value, Tensor) and name in declared:
            constraint = declared[name]
            is_dependent = isinstance(constraint, type(constraints.dependent))
            event_rank = 0 if is_dependent else constraint.event_dim
            if value.shape[: value.ndim - event_rank] == unused.shape:
                inside = (
                    None if is_dependent else _inside(constraint, value.new_zeros(value.shape[unused.ndim :]))
                )
                changes[name] = replaced(
                    value, value.detach() if inside is None else inside.detach(), event_rank
                )
    return copied(distribution, **changes)


def _possible_outcome(distribution: Distribution, like: Tensor) -> Tensor | None:
    if isinstance(distribution, TransformedDistribution):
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
    support = _declared(distribution, "support")
    if support is None:
        return None
    shape = distribution.batch_shape + distribution.event_shape
    return _inside(support, like.new_zeros(shape, dtype=torch.promote_types(like.dtype, torch.float32)))


def _inside(constraint: constraints.Constraint, zeros: Tensor) -> Tensor | None:
    """A value that meets the constraint, away from its edges if it is continuous. None if none is known."""
    if isinstance(constraint, constraints.independent):
        return _inside(constraint.base_constraint, zeros)
    if isinstance(constraint, type(constraints.one_hot)):
        return zeros + (torch.arange(zeros.shape[-1], device=zeros.device) == 0)
    if constraint.is_discrete:
        return zeros + getattr(constraint, "lower_bound", 0)
    try:
        transform = transform_to(constraint)
    except NotImplementedError:
        return None
    return transform(zeros.new_zeros(transform.inverse_shape(zeros.shape)))


def _first_kept(target: Tensor, kept: Tensor) -> Tensor:
    """For an unknown support. With nothing kept, 1 lies in more supports than a padding value does."""
    if kept.numel() == 0:
        return target
    outcomes = target.reshape(kept.numel(), *target.shape[kept.ndim :])
    first = outcomes.index_select(0, kept.flatten().byte().argmax())[0].nan_to_num(1.0, 1.0, 1.0)
    return torch.where(kept.any(), first, 1)


def _declared(distribution: Distribution, name: str) -> Any:
    try:
        return getattr(distribution, name)
    except NotImplementedError:
        return None


def _padded(flags: Tensor, rank: int) -> Tensor:
    return flags.reshape(flags.shape + (1,) * rank)
