"""Shallow copies of our distributions, which every supported torch.compile can trace."""

import copy
from typing import Any, TypeVar

from torch.compiler import is_dynamo_compiling
from torch.distributions import Distribution

from fusednll.core import internals

_Distribution = TypeVar("_Distribution", bound=Distribution)
# All that an instance of one of our own classes may hold.
_ATTRIBUTES = (
    *("family", "raws", "links", "floors", "base", "dim", "log_prob"),
    *("_softmaxes", "_has_parts", "_least_dtype"),
)


def copied(distribution: _Distribution, **changes: Any) -> _Distribution:
    """A shallow copy with some attributes replaced."""
    cls = type(distribution)
    if is_dynamo_compiling() and not internals.COMPILER_LISTS_ATTRIBUTES and _has_known_attributes(cls):
        new = object.__new__(cls)
        for name in _ATTRIBUTES:
            if name in distribution.__dict__:
                setattr(new, name, getattr(distribution, name))
    else:
        new = copy.copy(distribution)
    for name, value in changes.items():
        setattr(new, name, value)
    return new


@internals.assume_constant_result
def _has_known_attributes(cls: type) -> bool:
    """It is ours, or `family` made it. A user's subclass may hold anything."""
    return cls.__module__.startswith("fusednll.") or "_source" in vars(cls)
