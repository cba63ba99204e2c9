"""A wrapper whose base cannot share its kernel. The base's losses come first, and are "given" to the rest."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent

from fusednll.backends import reference
from fusednll.backends.reference import programs as definitions
from fusednll.core.arguments import require_tensor
from fusednll.core.shapes import broadcasts, with_dim
from fusednll.distributions.censored import Censored
from fusednll.distributions.copies import copied
from fusednll.distributions.dropped import shape_and_kept
from fusednll.distributions.from_torch import as_fused
from fusednll.distributions.fusion import Fusion, Report
from fusednll.distributions.mixture import Mixture
from fusednll.distributions.predictive import parameter_dtype
from fusednll.distributions.stand_ins import declared, has_bounds
from fusednll.distributions.tails import tail_losses
from fusednll.distributions.total import computed
from fusednll.distributions.wrappers import Affine, Wrapper, ZeroInflated, has_atoms
from fusednll.engine.operands import dense
from fusednll.engine.weighted import Options
from fusednll.loss import nll

_WITH_KERNELS = (ZeroInflated, Mixture)  # The others are computed by torch.


def loss(
    wrapper: Wrapper, target: Tensor, mask: Tensor | None, weight: Tensor | None, options: Options
) -> Tensor:
    require_tensor(target, "value" if options.as_log_prob else "target")
    target, mask, weight = dense(target), dense(mask), dense(weight)
    if target.is_complex():
        raise TypeError(f"target must be real, not {target.dtype}")
    if options.as_log_prob:
        target = _with_batch(target, wrapper)
    shape, kept = shape_and_kept(wrapper, target, mask, weight, options.ignore_nan)
    target = target.expand(shape + wrapper.event_shape)

    def given() -> Tensor:
        compute = next(compute for kind, compute in _GIVEN if isinstance(wrapper, kind))
        return compute(wrapper, target, kept, options.constant)

    rest: Any = Fusion("given", (computed(given, shape, target.device, options),), ("identity",), (0.0,))
    if isinstance(wrapper, _WITH_KERNELS):
        rest = rest.inside(wrapper.own_fusion(target))
    if not isinstance(wrapper, ZeroInflated):
        target = target.new_zeros(()).expand(shape)
    return rest.loss(target, kept, weight, options._replace(ignore_nan=False, constant="exact"))


def report(wrapper: Wrapper, target: Tensor, obstacle: str) -> Report:
    reasons = [f"the base of {type(wrapper).__name__} is computed apart, because {obstacle}"]
    if (base := as_fused(wrapper.base)) is not None:
        reasons += base.fusion_report(_with_batch(wrapper.target_for_base(target), base)).reasons
    return Report(f"{wrapper.word}.given" if isinstance(wrapper, _WITH_KERNELS) else "given", tuple(reasons))


def _with_batch(target: Tensor, distribution: Distribution) -> Tensor:
    shape = distribution.batch_shape + distribution.event_shape
    if not broadcasts(target.shape, shape):
        raise ValueError(f"value of shape {tuple(target.shape)} does not broadcast with {tuple(shape)}")
    return target.expand(torch.broadcast_shapes(target.shape, shape))


def _losses(base: Distribution, target: Tensor, kept: Tensor | None, constant: str) -> Tensor:
    return nll(base, _with_batch(target, base), kept, reduction="none", constant=constant)


def _parameters(wrapper: Wrapper, target: Tensor) -> tuple[list[reference.Parameter], Tensor]:
    """The wrapper's own and the target, in the type that a kernel would compute in."""
    dtype = parameter_dtype(wrapper, target.dtype if target.dtype is torch.float64 else torch.float32)
    own = wrapper.own_fusion(target)
    linked = copied(wrapper, raws=own.raws)._linked(dtype, target.device)
    return linked, target.to(dtype)


def _zero_inflated(wrapper: Wrapper, target: Tensor, kept: Tensor | None, constant: str) -> Tensor:
    """A 0 that the base cannot give costs it infinitely much."""
    is_possible = definitions.possible(target, _has_atom_at_zero(wrapper.base))
    losses = _losses(wrapper.base, target, definitions.within(kept, is_possible), constant)
    return torch.where(is_possible, losses, math.inf)


def _has_atom_at_zero(base: Any) -> Tensor | bool:
    if not isinstance(base, Wrapper) or isinstance(base, ZeroInflated):
        return has_atoms(base)
    inner = _has_atom_at_zero(base.base)
    if isinstance(base, Censored):
        lower, upper = base._values()
        return (lower == 0) | (upper == 0) | ((lower < 0) & (upper > 0) & inner)
    if isinstance(base, Mixture) and isinstance(inner, Tensor) and inner.ndim >= -base.dim:
        return inner.any(base.dim)
    return inner


def _affine(wrapper: Wrapper, target: Tensor, kept: Tensor | None, constant: str) -> Tensor:
    (loc, scale), y = _parameters(wrapper, target)
    z, scale = definitions.standardised(loc, scale, y, kept)
    return _losses(wrapper.base, z, kept, constant) + definitions.log_size(scale)


def _censored(wrapper: Wrapper, target: Tensor, kept: Tensor | None, constant: str) -> Tensor:
    (lower, upper), y = _parameters(wrapper, target)
    is_low, is_hidden, bound, validity = definitions.censoring(lower.raw, upper.raw, y, kept, reports=True)
    density = _losses(wrapper.base, target, definitions.within(kept, ~is_hidden), constant)
    bound = bound.to(reference.widest_dtype(y.device))
    tail = tail_losses(wrapper.base, ~is_low, bound, definitions.within(kept, is_hidden))
    return torch.where(is_hidden, tail.to(y.dtype), density) * validity


def _mixture(wrapper: Mixture, target: Tensor, kept: Tensor | None, constant: str) -> Tensor:
    """A component that cannot give the target costs infinitely much. If none can, they all complain."""
    kept = None if kept is None else with_dim(kept, wrapper.dim)
    target = _with_batch(wrapper.target_for_base(target), wrapper.base)
    with torch.no_grad():
        is_outside = _outside_support(wrapper.base, target)
    if is_outside is None or is_outside.ndim < -wrapper.dim:
        return _losses(wrapper.base, target, kept, constant)
    is_outside = is_outside & ~is_outside.all(wrapper.dim, keepdim=True)
    losses = _losses(wrapper.base, target, definitions.within(kept, ~is_outside), constant)
    return torch.where(is_outside, math.inf, losses)


def _outside_support(distribution: Distribution, y: Tensor, is_moved: bool = False) -> Tensor | None:
    """None unless its bounds may differ between its elements. A bad target or bound is never outside."""
    if type(distribution) is Independent:
        is_outside, rank = _outside_support(distribution.base_dist, y), distribution.reinterpreted_batch_ndims
        return is_outside if is_outside is None or not rank else is_outside.flatten(-rank).any(-1)
    fused = as_fused(distribution)
    if not isinstance(fused, Wrapper):
        support = declared(distribution, "support")
        low, high = getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)
        may_differ = is_moved or isinstance(low, Tensor) or isinstance(high, Tensor)
        if not may_differ or distribution.event_shape:
            return None
        if fused is None and support is not None and has_bounds(support):  # It may refuse an open end.
            return ((y <= low) | (y >= high)) & ~support.check(y)
        return (y < low) | (y > high)
    own = [x.value for x in _parameters(fused, y)[0]]
    if isinstance(fused, Affine):
        z = (y - own[0]) / own[1]
        return _outside_support(fused.base, z.nan_to_num(math.nan, math.nan, math.nan), is_moved=True)
    is_outside = _outside_support(fused.base, _with_batch(fused.target_for_base(y), fused.base), is_moved)
    if is_outside is None:
        return None
    if isinstance(fused, Mixture):
        return is_outside.all(fused.dim) if is_outside.ndim >= -fused.dim else is_outside
    return is_outside & ((own[0] < y) & (y < own[1]) if isinstance(fused, Censored) else y != 0)


_GIVEN: tuple[tuple[type, Callable[..., Tensor]], ...] = (
    (ZeroInflated, _zero_inflated),
    (Affine, _affine),
    (Censored, _censored),
    (Mixture, _mixture),
)
