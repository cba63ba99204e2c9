"""The reference's domain check, as an operator, so that it also raises in compiled code and under vmap.

`argument` has the names of the checked arguments. `negative` is 0, or counts back from the last name to the
first one at fault. For one name, that is a bool.
"""

import math
from typing import Any

import torch
from torch import Tensor

from fusednll import _native
from fusednll.backends import errors
from fusednll.families import FAMILIES

_library = torch.library.Library("fusednll", "FRAGMENT")
_library.define("report(Tensor negative, str family, str argument) -> Tensor")
report = torch.ops.fusednll.report.default


def report_outsiders(family_name: str, bounded: dict[str, Tensor]) -> Tensor:
    """0, and the error for the first of the values that has an entry outside its domain."""
    family = FAMILIES[family_name]
    culprit: Any = 0
    for number, name in enumerate(reversed(list(bounded)), 1):
        outside = family.domains[name].excludes(bounded[name])
        if not family.drop_in:
            outside = outside & (bounded[name].abs() < math.inf)
        culprit = outside.any() if number == 1 else torch.where(outside.any(), number, culprit)
    return report(culprit, family_name, " ".join(bounded))


def _zero(negative: Tensor, family: str, argument: str) -> Tensor:
    return negative.new_zeros((), dtype=torch.float32)


def report_kernel(negative: Tensor, family: str, argument: str) -> Tensor:
    if (zero := _native.zero_if_clear(negative)) is not None:
        return zero
    errors.report(negative, family, argument.split())
    return _zero(negative, family, argument)


def _batched(
    info: object, in_dims: object, negative: Tensor, family: str, argument: str
) -> tuple[Tensor, None]:
    return report(negative.max() if negative.numel() else negative.sum(), family, argument), None


_library.impl("report", report_kernel, "CompositeExplicitAutograd")
torch.library.register_fake("fusednll::report", _zero, lib=_library)
torch.library.register_vmap("fusednll::report", _batched, lib=_library)
