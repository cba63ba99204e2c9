"""Lines a distribution's law up with the targets that it is judged by."""

import functools
import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch import distributions as torchs

from fusednll.distributions.dropped import shape_and_kept
from fusednll.distributions.stand_ins import innermost
from fusednll.distributions.wrappers import require_distribution
from fusednll.engine.operands import dense
from fusednll.evaluation.lookup import as_family, law_of, require_valid
from fusednll.laws.law import Law

# A law, the targets, and which of them are kept, or None for all. The last two have the elements' shape.
Elements = tuple[Law, Tensor, Tensor | None]
_PIECE = 1 << 16


def law_and_target(
    distribution: torchs.Distribution,
    target: Tensor,
    mask: Tensor | None,
    weight: Tensor | None,
    ignore_nan: bool,
) -> Elements:
    target, kept = _target_and_kept(distribution, target, mask, weight, ignore_nan)
    return _elements(law_of(distribution, target.device), target, kept)


def in_pieces(
    distribution: torchs.Distribution, target: Tensor, mask: Tensor | None, ignore_nan: bool
) -> Iterator[Elements]:
    """The same. A large batch of one family on the CPU is cut up, so that all its temporaries are small."""
    target, kept = _target_and_kept(distribution, target, mask, None, ignore_nan)
    shape, is_large = target.shape, target.is_cpu and target.numel() > _PIECE
    if not is_large or (fused := as_family(innermost(distribution))) is None:
        yield _elements(law_of(distribution, target.device), target, kept)
        return
    fused = fused.with_tensors(lambda x: x)  # A Softmax is normalised once, and not for every piece.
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
    """Each scalar of an event is an element here. No kernel checks the kept parameters, so this does."""
    require_distribution(distribution, "distribution")
    scalars = torchs.Distribution(innermost(distribution)._extended_shape(), validate_args=False)
    target = dense(target)
    shape, kept = shape_and_kept(scalars, target, dense(mask), dense(weight), ignore_nan)
    require_valid(distribution, kept)
    return target.expand(shape), kept


def _elements(law: Law, target: Tensor, kept: Tensor | None) -> Elements:
    if target.is_complex():
        raise TypeError(f"target must be real, not {target.dtype}")
    y = law.observed(
        law.snapped(target.to(law.device, law.dtype), torch.promote_types(target.dtype, torch.float32))
    )
    if kept is not None:
        y = torch.where(kept, y, math.nan)
    # As in `nll`, a count need not be whole, and an infinite target is no error.
    if (is_outside := law.excludes(y)).any() and (is_outside & y.isfinite()).any():
        raise ValueError("target has entries outside the distribution's support")
    return law, y, kept
