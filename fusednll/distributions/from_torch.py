"""Turns a distribution into one that has a kernel, where that provably gives the same loss.

An object is known by its `log_prob`, looked up at each call, and not by its class. So a subclass that
inherits one is fused, and a class or an instance that was patched is not.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from torch.distributions import Distribution

from fusednll.distributions.base import Likelihood
from fusednll.distributions.categorical import Categorical

# One of ours, or else the reason why there is none.
FusedForm: TypeAlias = Likelihood | Categorical | str
# By `log_prob`. Filled by torch_classes.py, which needs the wrappers, as they need this module.
READERS: dict[object, Callable[[Any], FusedForm]] = {Likelihood.log_prob: lambda ours: ours}


def fused_form(distribution: Distribution) -> FusedForm:
    """It may have fewer event dimensions than `distribution`, whose loss is then the sum along the others."""
    if "log_prob" in distribution.__dict__:
        return f"this {type(distribution).__name__} was given a log_prob of its own"
    read = READERS.get(type(distribution).log_prob)
    if read is None:
        return f"{type(distribution).__name__}.log_prob has no kernel"
    return read(distribution)


def as_fused(distribution: Distribution) -> Likelihood | None:
    """The distribution itself, or ours in place of torch's, with the same outcomes. None if there is none."""
    fused = fused_form(distribution)
    if not isinstance(fused, Likelihood):
        return None
    return fused if fused is distribution or fused.event_shape == distribution.event_shape else None
