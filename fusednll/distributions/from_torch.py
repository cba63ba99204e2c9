"""Turns a distribution into one that has a kernel, where that gives the same loss."""

from collections.abc import Callable
from typing import Any

from fusednll.distributions.base import FusedDistribution

# Filled by torch_classes.py, which needs the wrappers, as they need this module.
FROM_TORCH: dict[type, Callable[[Any], FusedDistribution]] = {}
_FUSED_LOG_PROB = FusedDistribution.log_prob  # A subclass that has its own is no longer the kernel's family.


def as_fused(distribution: object) -> FusedDistribution | None:
    """The distribution itself, or ours in place of torch's. None if only its `log_prob` can give its loss."""
    if isinstance(distribution, FusedDistribution):
        return distribution if type(distribution).log_prob is _FUSED_LOG_PROB else None
    convert = FROM_TORCH.get(type(distribution))
    return None if convert is None else convert(distribution)
