"""Finds the law of any distribution: ours, torch's, torch's wrappers around either, or a user's."""

import functools
import math
from collections.abc import Iterator
from typing import TypeGuard, TypeVar

import torch
from torch import Tensor
from torch import distributions as torchs

from fusednll.backends.reference import widest_dtype
from fusednll.distributions.base import FusedDistribution
from fusednll.distributions.dropped import shape_and_kept
from fusednll.distributions.independent import innermost
from fusednll.distributions.stand_ins import declared
from fusednll.distributions.torch_classes import FROM_TORCH
from fusednll.engine.operands import dense
from fusednll.laws import wrappers
from fusednll.laws.law import Law

# A law, the targets, and which of them are kept, or None for all. The last two have the elements' shape.
Elements = tuple[Law, Tensor, Tensor | None]
_PIECE = 1 << 16
_Parent = TypeVar("_Parent", bound=torchs.Distribution)


def law_of(
    distribution: torchs.Distribution, kept: Tensor | None = None, device: torch.device | None = None
) -> Law:
    """The law of each scalar in an outcome. No kernel checks the parameters, so this does, where `kept`."""
    _require_distribution(distribution)
    if isinstance(distribution, torchs.Independent):
        return law_of(distribution.base_dist, kept, device)
    if _keeps_functions_of(distribution, torchs.MixtureSameFamily):
        return _mixture(distribution, kept, device)
    if _keeps_functions_of(distribution, torchs.TransformedDistribution):
        return _transformed(distribution, kept, device)
    if (fused := _checked_family(distribution, kept)) is not None:
        return fused.law(device=device)
    if distribution.event_shape or isinstance(distribution, torchs.Categorical):
        raise _unordered(distribution)
    return _OwnFunctions(distribution, device)


def law_and_target(
    distribution: torchs.Distribution,
    target: Tensor,
    mask: Tensor | None,
    weight: Tensor | None,
    ignore_nan: bool,
) -> Elements:
    target, kept = _target_and_kept(distribution, target, mask, weight, ignore_nan)
    return _elements(law_of(distribution, kept, target.device), target, kept)


def in_pieces(
    distribution: torchs.Distribution, target: Tensor, mask: Tensor | None, ignore_nan: bool
) -> Iterator[Elements]:
    """The same. A large batch of one family on the CPU is cut up, so that all its temporaries are small."""
    target, kept = _target_and_kept(distribution, target, mask, None, ignore_nan)
    shape, is_large = target.shape, target.is_cpu and target.numel() > _PIECE
    if not is_large or (fused := _checked_family(innermost(distribution), kept)) is None:
        yield _elements(law_of(distribution, kept, target.device), target, kept)
        return
    dim = shape.index(max(shape)) - len(shape)
    length = max(1, _PIECE * shape[dim] // target.numel())
    for start in range(0, shape[dim], length):
        cut = functools.partial(_cut, dim=dim, start=start, length=min(length, shape[dim] - start))
        yield _elements(fused.with_tensors(cut).law(), cut(target), None if kept is None else cut(kept))


def _cut(x: Tensor, dim: int, start: int, length: int) -> Tensor:
    return x if x.ndim < -dim or x.shape[dim] == 1 else x.narrow(dim, start, length)


def _target_and_kept(
    distribution: torchs.Distribution,
    target: Tensor,
    mask: Tensor | None,
    weight: Tensor | None,
    ignore_nan: bool,
) -> tuple[Tensor, Tensor | None]:
    """Each scalar of an event is an element here."""
    _require_distribution(distribution)
    scalars = torchs.Distribution(distribution.batch_shape + distribution.event_shape, validate_args=False)
    target = dense(target)
    shape, kept = shape_and_kept(scalars, target, dense(mask), dense(weight), ignore_nan)
    return target.expand(shape), kept


def _elements(law: Law, target: Tensor, kept: Tensor | None) -> Elements:
    if target.is_complex():
        raise TypeError(f"target must be real, not {target.dtype}")
    y = target.to(law.device, law.dtype)
    if kept is not None:
        y = torch.where(kept, y, math.nan)
    # As in `nll`, a count need not be whole, and an infinite target is no error.
    if (is_outside := law.excludes(y)).any() and (is_outside & y.isfinite()).any():
        raise ValueError("target has entries outside the distribution's support")
    return law, y, kept


def _checked_family(distribution: torchs.Distribution, kept: Tensor | None) -> FusedDistribution | None:
    """The distribution as one of the fused families, if it is one."""
    if _keeps_functions_of(distribution, FusedDistribution):
        distribution.require_valid(kept, "distribution's ")
        return distribution
    for torch_class, convert in FROM_TORCH.items():
        if _keeps_functions_of(distribution, torch_class):
            _require_constraints(distribution, kept)
            return convert(distribution)
    return None


def _require_distribution(distribution: object) -> None:
    if not isinstance(distribution, torchs.Distribution):
        raise TypeError(f"distribution must be a Distribution, not {type(distribution).__name__}")


def _keeps_functions_of(distribution: torchs.Distribution, parent: type[_Parent]) -> TypeGuard[_Parent]:
    """A subclass that has its own `cdf` or `icdf` may be another law altogether."""
    own = type(distribution)
    return isinstance(distribution, parent) and own.cdf is parent.cdf and own.icdf is parent.icdf


def _unordered(distribution: torchs.Distribution) -> ValueError:
    return ValueError(
        f"distribution must have ordered, scalar outcomes, unlike {type(distribution).__name__}"
    )


def _require_constraints(distribution: torchs.Distribution, kept: Tensor | None) -> None:
    for name, constraint in distribution.arg_constraints.items():
        if (value := distribution.__dict__.get(name)) is not None:
            is_bad = ~(constraint.check(value) | value.isnan())
            if (is_bad if kept is None else is_bad & kept).any():
                raise ValueError(f"distribution's {name} has entries outside {constraint}")


def _mixture(mixture: torchs.MixtureSameFamily, kept: Tensor | None, device: torch.device | None) -> Law:
    event_rank = len(mixture.event_shape)
    dim = -1 - event_rank
    components = law_of(mixture.component_distribution, None if kept is None else kept.unsqueeze(dim), device)
    weights = mixture.mixture_distribution.probs.to(components.dtype)
    weights = weights / weights.sum(-1, keepdim=True)
    return wrappers.mixture(components, weights.reshape(weights.shape + (1,) * event_rank), dim)


def _transformed(
    distribution: torchs.TransformedDistribution, kept: Tensor | None, device: torch.device | None
) -> Law:
    def applied(law: Law, transform: torchs.Transform) -> Law:
        if isinstance(transform, torchs.ComposeTransform):
            return functools.reduce(applied, transform.parts, law)
        if type(transform) is torchs.AffineTransform:
            loc, scale = (
                torch.as_tensor(x, dtype=law.dtype, device=law.device)
                for x in (transform.loc, transform.scale)
            )
            return wrappers.Affine(law, loc, scale)
        if transform.domain.event_dim or not transform.bijective:
            raise _unordered(distribution)
        return wrappers.Transformed(law, transform)

    return functools.reduce(applied, distribution.transforms, law_of(distribution.base_dist, kept, device))


class _OwnFunctions(Law):
    """Calls a distribution's `cdf` and `icdf`, and only within its support."""

    def __init__(self, distribution: torchs.Distribution, device: torch.device | None) -> None:
        self.distribution, self.support = distribution, declared(distribution, "support")
        self.has_atoms = self.is_count = self.support is not None and self.support.is_discrete
        held = [x.device for x in distribution.__dict__.values() if isinstance(x, Tensor)]
        device = held[0] if held else device or torch.get_default_device()
        super().__init__(
            torch.zeros((), dtype=widest_dtype(device), device=device).expand(distribution.batch_shape)
        )

    def bounds(self) -> tuple[Tensor, Tensor]:
        low, high = (
            getattr(self.support, "lower_bound", -math.inf),
            getattr(self.support, "upper_bound", math.inf),
        )
        return self.constant(0.0) + low, self.constant(0.0) + high

    def _call(self, name: str, value: Tensor) -> Tensor:
        try:
            result = getattr(self.distribution, name)(
                value.expand(torch.broadcast_shapes(value.shape, self.shape))
            )
        except NotImplementedError:
            raise NotImplementedError(
                f"distribution must implement {name}, unlike {type(self.distribution).__name__}"
            ) from None
        return result.to(self.dtype)

    def tail(self, y: Tensor, upper: bool = False) -> Tensor:
        low, high = self.bounds()
        y = y.floor() if self.is_count else y
        is_below = y < low if self.is_count else y <= low
        is_inside = ~is_below & (y < high)
        inside = torch.where(
            high.isfinite(), torch.where(low.isfinite(), (low + high) / 2, high - 1), low.clamp(min=0) + 1
        )
        share = self._call("cdf", torch.where(is_inside, y, inside.floor() if self.is_count else inside))
        share = torch.where(y.isnan(), y, torch.where(is_inside, share, 0 * share + ~is_below))
        return 1 - share if upper else share

    def quantile(self, p: Tensor, upper: bool = False) -> Tensor:
        return self._call("icdf", 1 - p if upper else p)
