"""A described call: everything about a loss except its operands."""

import functools
from typing import NamedTuple, TypeAlias

import torch

from fusednll import _native
from fusednll.families import FAMILIES

# A family's parameters, its target and then, except in the drop-ins, mask, weight and total weight.
# The total weight is the denominator of a mean that depends on the data, and broadcasts to the loss's shape.
Operand: TypeAlias = torch.Tensor | float | None
Operands: TypeAlias = tuple[Operand, ...]
Gradients: TypeAlias = tuple[torch.Tensor | None, ...]


class Call(NamedTuple):
    family: str
    dtype: torch.dtype  # The loss's.
    reduction: str  # "mean" divides by the number of elements.
    constant: str
    scalar: float = 0.0  # The family's one option: eps for the drop-ins, beta for Normal.
    dims: tuple[int, ...] | None = None  # Negative. None is all of them.
    links: tuple[str, ...] = ()  # For each parameter, or empty if none has one.
    floors: tuple[float, ...] = ()
    ignore_nan: bool = False
    quiet: bool = False  # A value outside the domain gives NaN but no error, because another call reports it.


def operand_names(family: str) -> tuple[str, ...]:
    return (*FAMILIES[family].inputs, "mask", "weight", "the mean's denominator")


def spanning_tensors(call: Call, operands: Operands) -> list[torch.Tensor]:
    """Those that broadcast to the elements, which leaves out the total weight."""
    return [x for x in operands[: len(FAMILIES[call.family].parameters) + 3] if isinstance(x, torch.Tensor)]


def source_names(family: str) -> tuple[str, ...]:
    return (*operand_names(family), "the upstream gradient")


@functools.lru_cache(maxsize=1024)
def recipe(call: Call) -> _native.Recipe:
    return _native.Recipe(
        call.family,
        source_names(call.family),
        list(zip(call.links, call.floors, strict=True)),
        call.constant,
        call.scalar,
        call.ignore_nan,
        call.reduction,
        call.dims,
        call.dtype,
    )
