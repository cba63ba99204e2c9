"""The quick way to a masked `log_prob` on the CPU: call it once, and see that nothing dropped can do harm.

A dropped element's upstream gradient is exactly 0, so it does harm only through a derivative that is not
finite. The signs of one are a parameter that is 0, huge, tiny or not finite, and a loss that is huge or not
finite. Dropped targets are always replaced. A class that is not torch's or ours may hide a harm in any way,
so it gets the same stand-in for them, and the same limit on its losses, as when parameters are replaced.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.distributions import Distribution, Gumbel, MixtureSameFamily, PowerTransform, Transform

from fusednll._native import EXTREME, INFINITE, KEPT_SHIFT, UNKNOWN, ZERO, unusual_values
from fusednll.core.internals import is_watched
from fusednll.distributions.dropped_targets import harmless_target_on_cpu
from fusednll.distributions.heads import Part
from fusednll.distributions.predictive import held_by
from fusednll.distributions.stand_ins import SUSPECT_LOSS, has_suspect_loss, is_known_class

_HUGE = INFINITE | EXTREME | UNKNOWN
_MATRICES = ("scale_tril", "_unbroadcasted_scale_tril", "covariance_matrix", "precision_matrix")
_HOLD_NOTHING = frozenset({bool, int, float, str, torch.Size, type(None)})
_Seen = list[tuple[Any, int]]  # Each distribution and transform, and how many attributes it had.


def log_prob_if_harmless(distribution: Distribution, target: Tensor, kept: Tensor) -> Tensor | None:
    """None if dropped parameters must be replaced first, or if looking would make the host wait."""
    if is_dynamo_compiling() or not target.is_cpu or is_watched():
        return None
    seen: _Seen = []
    if not _is_harmless(distribution, kept, seen):
        return None
    is_known = all(is_known_class(holder) for holder, _ in seen)
    if (value := harmless_target_on_cpu(distribution, target, kept, is_known)) is None:
        return None
    try:
        log_prob: Tensor = distribution.log_prob(value)
    except Exception:  # If a kept element is at fault, the careful way raises it again.
        pass
    else:
        if not log_prob.requires_grad or _has_harmless_losses(log_prob, kept, is_known):
            return log_prob
    for holder, count in seen:  # What a lazy property has cached stems from the harmful values.
        while len(holder.__dict__) > count:
            holder.__dict__.popitem()
    return None


def _is_harmless(holder: Any, kept: Tensor, seen: _Seen) -> bool:
    """Of a distribution, or of anything that may hold a tensor of one."""
    held: Iterable[tuple[Any, Any]]
    if isinstance(holder, Distribution):
        if isinstance(holder, MixtureSameFamily) or getattr(holder, "word", None) == "mixture":
            return False  # Its loss hides a component's that is infinite.
        attributes = holder.__dict__
        seen.append((holder, len(attributes)))
        # Gumbel holds seven more tensors, only to draw samples.
        held = enumerate((holder.loc, holder.scale)) if type(holder) is Gumbel else attributes.items()
    elif isinstance(holder, Transform):
        if isinstance(holder, PowerTransform) and (holder.exponent.ndim or holder.exponent.requires_grad):
            return False  # An ordinary exponent makes values that underflow, or whose logarithm is NaN.
        seen.append((holder, len(holder.__dict__)))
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


def _has_harmless_losses(log_prob: Tensor, kept: Tensor, is_known: bool) -> bool:
    if is_known or not log_prob.numel():
        return not unusual_values(log_prob, kept) & _HUGE
    least, most = log_prob.detach().aminmax()
    if least.item() > -SUSPECT_LOSS and most.item() < SUSPECT_LOSS:
        return True
    return log_prob.shape == kept.shape and not has_suspect_loss(log_prob.detach(), kept)
