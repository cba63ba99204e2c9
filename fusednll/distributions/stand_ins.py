"""Copies of a distribution whose unused parameters hold harmless values."""

import copy
import math
from typing import Any, TypeGuard, TypeVar

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent, Transform, constraints, transform_to

from fusednll.core.shapes import broadcasts, fits, is_same
from fusednll.distributions.base import FusedDistribution, Likelihood
from fusednll.distributions.categorical import Categorical
from fusednll.distributions.copies import copied
from fusednll.distributions.predictive import held_by

_Holder = TypeVar("_Holder")
# Inner distributions whose batch dimensions begin with those of the outer one, and may go on.
_LONGER_BATCHES = ("base_dist", "_component_distribution")
# What MultivariateNormal.log_prob reads in place of its declared parameters.
_UNDECLARED = {"_unbroadcasted_scale_tril": constraints.lower_cholesky}
# Uniform declares each end by the other, so their stand-ins could cross. These make them 0 and 1.
_UNIFORM = {"low": constraints.less_than(1), "high": constraints.greater_than(0)}
# Their constructors take reciprocals, which have no derivative at 0. So they are built again.
_REBUILT = (torch.distributions.Weibull, torch.distributions.Kumaraswamy)
# What torch's own transforms hold, where that is one value for each scalar that they map.
_ELEMENTWISE = ("loc", "scale", "exponent", "parts", "base_transform", "_inv", "distribution")
_GUMBELS_LOG_PROB = torch.distributions.Gumbel.log_prob
SUSPECT_LOSS = 1e4  # A loss that is merely huge can still have a derivative that overflows.


def is_known_class(holder: Distribution | Transform) -> bool:
    """Whether what it computes is torch's or ours."""
    if isinstance(holder, Distribution):
        return type(holder).log_prob.__module__.startswith(("torch.", "fusednll."))
    return type(holder).__module__.startswith("torch.")


def is_gumbel(distribution: Distribution) -> TypeGuard[torch.distributions.Gumbel]:
    """Only its `loc` and `scale` count. Its transforms cut its tails off, and do not survive pickling."""
    return type(distribution).log_prob is _GUMBELS_LOG_PROB


def has_suspect_loss(log_prob: Tensor, kept: Tensor) -> Tensor:
    """In a dropped element."""
    return ~((log_prob.abs() < SUSPECT_LOSS) | kept).all()


class Replacer:
    """In torch's classes and ours, it is known which entries of a parameter belong to which element.

    In any other, a shared tensor may have the batch's shape by chance. Replacing there is a guess, which is
    made only if `may_guess`, a bool or a tensor of one. `guesses` has the entries that each one replaced.
    Unless `is_needed`, only zeros and values that are not finite are suspected of doing harm.
    """

    def __init__(self, may_guess: Tensor | bool, is_needed: Tensor | bool = True) -> None:
        self.may_guess, self.is_needed = may_guess, is_needed
        self.guesses: list[Tensor] = []

    def has_changed_by_guess(self) -> bool:
        """It waits for the device."""
        return any(each.any() for each in self.guesses)

    def distribution(self, distribution: Distribution, used: Tensor, is_known: bool = True) -> Distribution:
        """`used` has the batch's shape."""
        is_known = is_known and is_known_class(distribution)
        if isinstance(distribution, FusedDistribution):
            return distribution.with_tensors(lambda x: self._where(used, x, 1.0, is_known))
        if isinstance(distribution, Likelihood):
            return self._wrapper(distribution, used, is_known)
        if type(distribution) is Categorical:
            return distribution.with_parameter(
                self._where(used.unsqueeze(-1), distribution._param, 1.0, is_known)
            )

        constraints_of = _constraints_of(distribution)
        changes: dict[str, Any] = {}
        for name, value in distribution.__dict__.items():
            if isinstance(value, Distribution):
                extra = max(len(value.batch_shape) - used.ndim, 0) if name in _LONGER_BATCHES else 0
                changes[name] = self._inner(value, padded(used, extra), is_known)
            elif isinstance(value, Tensor) and (name in constraints_of or not is_known):
                changes[name] = self._parameter(value, constraints_of.get(name), used, is_known)
            elif name == "transforms" and isinstance(value, list) and not is_gumbel(distribution):
                # Where a transform reshapes the event, its neighbours' dimensions no longer line up with it.
                lines_up = all(each.domain.event_dim == each.codomain.event_dim for each in value)
                scalars = padded(used, len(distribution.event_shape))
                scalars = scalars.expand(distribution.batch_shape + distribution.event_shape)
                changes[name] = self._in_transform(value, scalars, is_known and lines_up)
        if type(distribution) in _REBUILT:
            return type(distribution)(
                **{name: changes[name] for name in distribution.arg_constraints}, validate_args=False
            )
        return _changed(distribution, changes)

    def _wrapper(self, wrapper: Any, used: Tensor, is_known: bool) -> Distribution:
        """Or a PoissonMultinomial. Each knows how its parameters line up with its batch."""
        replaced = wrapper.with_stand_ins(used, lambda base, own: self._inner(base, own, is_known))
        if is_known:
            return replaced
        pairs = zip(wrapper.with_tensors(lambda x: x).raws, replaced.raws, strict=True)
        raws = [
            self._where(x == new, x, new.detach(), False) if isinstance(x, Tensor) else x for x, new in pairs
        ]
        return copied(replaced, raws=tuple(raws))

    def _inner(self, inner: Distribution, used: Tensor, is_known: bool) -> Distribution:
        shape = inner.batch_shape
        if not broadcasts(shape, used.shape):
            return inner
        return self.distribution(
            inner, used_by(used.expand(torch.broadcast_shapes(shape, used.shape)), shape), is_known
        )

    def _in_transform(self, value: Any, used: Tensor, is_known: bool) -> Any:
        """Of a transform, or of anything that one holds."""
        if isinstance(value, list):
            return [self._in_transform(each, used, is_known) for each in value]
        if isinstance(value, Distribution):
            return self._inner(value, used, is_known)
        if isinstance(value, Tensor):
            if is_known and fits(value.shape, used.shape):
                return torch.where(used_by(used, value.shape), value, 1)
            return self._parameter(value, None, used, False)
        if not isinstance(value, Transform):
            return value
        is_known = is_known and is_known_class(value)
        changes = {
            name: self._in_transform(held, used, is_known and name in _ELEMENTWISE)
            for name, held in held_by(value).items()
            if isinstance(held, Tensor | Transform | Distribution | list)
        }
        return _changed(value, changes)

    def _parameter(self, value: Tensor, constraint: Any, used: Tensor, is_known: bool) -> Tensor:
        is_declared = constraint is not None and not isinstance(constraint, type(constraints.dependent))
        if is_declared:
            rank = value.ndim - constraint.event_dim
        else:
            rank = used.ndim if is_same(value.shape[: used.ndim], used.shape) else value.ndim
        shape = value.shape[:rank]
        # A tensor that every element shares can only be at fault if all of them are.
        if not fits(shape, used.shape) or not (is_known or rank):
            return value
        used = used_by(used, shape)
        stand_in = inside(constraint, value.new_zeros(value.shape[rank:])) if is_declared else None
        if stand_in is None:
            stand_in = first_kept(value.detach(), used)
        return self._where(
            padded(used, value.ndim - rank), value, stand_in.detach().to(value.dtype), is_known
        )

    def _where(self, used: Tensor, value: Tensor, stand_in: Tensor | float, is_known: bool) -> Tensor:
        if is_known:
            return torch.where(used, value, stand_in)
        if self.may_guess is False:
            return value
        # If the tensor is shared after all, a replacement may change a gradient and no loss. So none is made
        # for nothing, nor in a model's ordinary weights.
        is_suspect = (value == 0) | ~value.isfinite()
        if not isinstance(value, torch.nn.Parameter):
            is_suspect = is_suspect | self.is_needed
        self.guesses.append(~used & is_suspect & self.may_guess & (value != stand_in))
        return torch.where(self.guesses[-1], stand_in, value)


def _changed(holder: _Holder, changes: dict[str, Any]) -> _Holder:
    if not changes:
        return holder
    new = copy.copy(holder)
    new.__dict__.update(changes)
    return new


def _constraints_of(distribution: Distribution) -> dict[str, Any]:
    found: dict[str, Any] = dict(_UNDECLARED)
    for parent in type(distribution).__mro__[::-1]:  # Chi2 declares only df, and stores Gamma's parameters.
        if issubclass(parent, Distribution) and isinstance(parent.arg_constraints, dict):
            found.update(parent.arg_constraints)
    found.update(declared(distribution, "arg_constraints") or {})
    return found | _UNIFORM if isinstance(distribution, torch.distributions.Uniform) else found


def inside(constraint: constraints.Constraint, zeros: Tensor) -> Tensor | None:
    """A value that meets the constraint, away from its edges if it is continuous. None if none is known."""
    if isinstance(constraint, constraints.independent):
        return inside(constraint.base_constraint, zeros)
    if isinstance(constraint, type(constraints.one_hot)):
        return zeros + (torch.arange(zeros.shape[-1], device=zeros.device) == 0)
    if has_bounds(constraint):
        return zeros + between_bounds(constraint)
    try:
        transform = transform_to(constraint)
    except NotImplementedError:
        return None
    return transform(zeros.new_zeros(transform.inverse_shape(zeros.shape)))


def has_bounds(constraint: constraints.Constraint) -> bool:
    return constraint.is_discrete or hasattr(constraint, "lower_bound") or hasattr(constraint, "upper_bound")


def between_bounds(constraint: Any) -> Tensor | float:
    """A value inside them, for a constraint that `has_bounds`."""
    low: Any = getattr(constraint, "lower_bound", None)
    high: Any = getattr(constraint, "upper_bound", None)
    if constraint.is_discrete:
        return 0 if low is None else low
    if low is None or high is None:
        return high - 1 if low is None else low + 1
    middle = (low + high) / 2
    if not isinstance(middle, Tensor):
        return middle if math.isfinite(middle) else min(max(0.0, low + 1), high - 1)
    return torch.where(middle.isinf(), torch.where(middle > 0, low + 1, high - 1), middle)


def first_kept(values: Tensor, kept: Tensor) -> Tensor:
    """For an unknown domain. With nothing kept, 1 lies in more domains than a padding value does."""
    if kept.numel() == 0:
        return values
    rows = values.reshape(kept.numel(), *values.shape[kept.ndim :])
    first = rows.index_select(0, kept.flatten().byte().argmax())[0].nan_to_num(1.0, 1.0, 1.0)
    return torch.where(kept.any(), first, first.new_ones(()))


def used_by(kept: Tensor, shape: torch.Size) -> Tensor:
    """Which entries of a tensor of that shape broadcast to a kept element."""
    return kept if is_same(kept.shape, shape) else kept.sum_to_size(shape) > 0


def innermost(distribution: Distribution) -> Distribution:
    while type(distribution) is Independent:
        distribution = distribution.base_dist
    return distribution


def declared(distribution: Distribution, name: str) -> Any:
    try:
        return getattr(distribution, name)
    except NotImplementedError:
        return None


def padded(flags: Tensor, rank: int) -> Tensor:
    return flags.reshape(flags.shape + (1,) * rank)
