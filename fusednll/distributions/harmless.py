"""The quick way to a masked `log_prob` on the CPU: call it once, and see that nothing dropped can do harm.

A dropped element's upstream gradient is exactly 0, so it does harm only through a derivative that is not
finite. The signs of one are a parameter that is 0, huge, tiny or not finite, and a loss that is huge or not
finite. Dropped targets are always replaced. A class that is not torch's or ours may hide a harm in any way,
so it gets the same stand-in for them, and the same limit on its losses, as when parameters are replaced.
"""

from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.distributions import Distribution, MixtureSameFamily, PowerTransform, Transform

from fusednll._native import has_suspect_losses, look_at
from fusednll.core.internals import is_watched
from fusednll.distributions.dropped_targets import harmless_target_on_cpu
from fusednll.distributions.heads import Part
from fusednll.distributions.mixture import Mixture
from fusednll.distributions.predictive import held_by
from fusednll.distributions.stand_ins import SUSPECT_LOSS, is_gumbel, is_known_class

_HUGE_LOSS = 2.0**32
_MATRICES = frozenset({"scale_tril", "_unbroadcasted_scale_tril", "covariance_matrix", "precision_matrix"})
_MIXTURES = (MixtureSameFamily, Mixture)
_Seen = list[tuple[Any, int]]  # Each distribution and transform, and how many attributes it had.


def log_prob_if_harmless(distribution: Distribution, target: Tensor, kept: Tensor) -> Tensor | None:
    """None if dropped parameters must be replaced first, or if looking would make the host wait."""
    if is_dynamo_compiling() or not target.is_cpu or is_watched():
        return None
    seen: _Seen = []
    if not _is_harmless(distribution, kept, seen):
        return None
    is_known = True
    for holder, _ in seen:
        is_known &= is_known_class(holder)
    if (value := harmless_target_on_cpu(distribution, target, kept, is_known)) is None:
        return None
    try:
        log_prob: Tensor = distribution.log_prob(value)
    except Exception:  # If a kept element is at fault, the careful way raises it again.
        pass
    else:
        limit = _HUGE_LOSS if is_known else SUSPECT_LOSS
        if not (log_prob.requires_grad and has_suspect_losses(log_prob, kept, limit)):
            return log_prob
    for holder, count in seen:  # What a lazy property has cached stems from the harmful values.
        while len(holder.__dict__) > count:
            holder.__dict__.popitem()
    return None


def _is_harmless(holder: Any, kept: Tensor, seen: _Seen) -> bool:
    """Of a distribution, or of anything that may hold a tensor of one."""
    held: dict[Any, Any]
    if isinstance(holder, Distribution):
        if isinstance(holder, _MIXTURES):
            return False  # Its loss hides a component's that is infinite.
        held = holder.__dict__
        seen.append((holder, len(held)))
        if is_gumbel(holder):  # It holds seven more tensors, only to draw samples.
            held = {"loc": holder.loc, "scale": holder.scale}
    elif isinstance(holder, Transform):
        if isinstance(holder, PowerTransform) and (holder.exponent.ndim or holder.exponent.requires_grad):
            return False  # An ordinary exponent makes values that underflow, or whose logarithm is NaN.
        seen.append((holder, len(holder.__dict__)))
        held = held_by(holder)
    elif isinstance(holder, (list, tuple)):
        held = dict(enumerate(holder))
    elif type(holder) is Part:
        held = {"head": holder.head.tensor}
    else:
        return not isinstance(holder, Tensor)  # One that `look_at` could not read.
    others = look_at(held, kept, _MATRICES)
    return others is not None and (not others or all(_is_harmless(each, kept, seen) for each in others))
