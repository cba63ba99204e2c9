"""The quick way to a masked `log_prob` on the CPU: call it once, and see that nothing dropped can do harm.

A dropped element's upstream gradient is exactly 0, so it does harm only through a derivative that is not
finite. The signs of one are a parameter that is 0, huge, tiny or not finite, and a loss that is huge or not
finite. Dropped targets are always replaced, since padding is seldom in the support.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.distributions import Distribution, Gumbel, MixtureSameFamily, Transform, constraints

from fusednll._native import EXTREME, INFINITE, KEPT_SHIFT, UNKNOWN, ZERO, unusual_values, with_stand_ins
from fusednll.core.internals import is_watched
from fusednll.distributions.heads import Part
from fusednll.distributions.predictive import held_by
from fusednll.distributions.stand_ins import between_bounds, declared, has_bounds, padded

_HUGE = INFINITE | EXTREME | UNKNOWN
_MATRICES = ("scale_tril", "_unbroadcasted_scale_tril", "covariance_matrix", "precision_matrix")
_HOLD_NOTHING = frozenset({bool, int, float, str, torch.Size, type(None)})
_Seen = list[tuple[dict[str, Any], int]]  # Each distribution's attributes, and how many there were.


def log_prob_if_harmless(distribution: Distribution, target: Tensor, kept: Tensor) -> Tensor | None:
    """None if dropped parameters must be replaced first, or if looking would make the host wait."""
    if is_dynamo_compiling() or not target.is_cpu or is_watched():
        return None
    seen: _Seen = []
    if not _is_harmless(distribution, kept, seen):
        return None
    if (value := _with_ordinary_targets(distribution, target, kept)) is None:
        return None
    try:
        log_prob: Tensor = distribution.log_prob(value)
    except Exception:  # If a kept element is at fault, the careful way raises it again.
        pass
    else:
        if not (log_prob.requires_grad and unusual_values(log_prob, kept) & _HUGE):
            return log_prob
    for attributes, count in seen:  # What a lazy property has cached stems from the harmful values.
        while len(attributes) > count:
            attributes.popitem()
    return None


def _is_harmless(holder: Any, kept: Tensor, seen: _Seen) -> bool:
    """Of a distribution, or of anything that may hold a tensor of one."""
    held: Iterable[tuple[Any, Any]]
    if isinstance(holder, Distribution):
        if isinstance(holder, MixtureSameFamily):  # Its loss hides a component's that is infinite.
            return False
        attributes = holder.__dict__
        seen.append((attributes, len(attributes)))
        # Gumbel holds seven more tensors, only to draw samples.
        held = enumerate((holder.loc, holder.scale)) if type(holder) is Gumbel else attributes.items()
    elif isinstance(holder, Transform):
        held = held_by(holder).items()
    elif isinstance(holder, (list, tuple)):
        held = enumerate(holder)
    elif type(holder) is Part:
        held = enumerate((holder.head.tensor,))
    else:
        return True
    for name, each in held:
        if type(each) in _HOLD_NOTHING:
            continue
        if not isinstance(each, Tensor):
            if not _is_harmless(each, kept, seen):
                return False
        elif found := unusual_values(each, kept):
            # Flags, open bounds and triangles have such entries by design, and then kept elements do too.
            by_design = found >> KEPT_SHIFT & ~UNKNOWN if not each.requires_grad or name in _MATRICES else 0
            if found & (ZERO | _HUGE) & ~by_design:
                return False
    return True


def _with_ordinary_targets(distribution: Distribution, target: Tensor, kept: Tensor) -> Tensor | None:
    """A kept target stands in for the dropped ones, unless each element has a support of its own."""
    support, stand_in = declared(distribution, "support"), None
    while type(support) is constraints.independent:
        support = support.base_constraint
    for bound in getattr(support, "__dict__", {}).values():
        if isinstance(bound, Tensor) and has_bounds(support):
            inner = between_bounds(support)
            stand_in = inner.to(target.dtype) if isinstance(inner, Tensor) else target.new_full((), inner)
            break
    event_rank = len(distribution.event_shape)
    value = with_stand_ins(target, kept, event_rank, stand_in)
    if value is None or not target.requires_grad:
        return value
    return torch.where(padded(kept, event_rank), target, value)
