"""The one record of a call: everything about a loss except its operands."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from fusednll.families import FAMILIES
from fusednll.programs import Program

# One for each of a family's slots but the last, which is the upstream gradient. None leaves a slot empty.
Operand: TypeAlias = Tensor | float | None
Operands: TypeAlias = tuple[Operand, ...]
Gradients: TypeAlias = tuple[Tensor | None, ...]


class Packing(NamedTuple):
    """Parameters that are all the parts of one tensor, the head. Their slots hold the head itself."""

    dim: int
    chunks: int | None  # None unbinds.
    parts: tuple[int | None, ...]  # For each parameter, which part it is, if it is one.

    @property
    def slots(self) -> list[int]:
        """The first stands for the whole head: it is the one that is read, and that gets a gradient."""
        return [slot for slot, part in enumerate(self.parts) if part is not None]


class Call(NamedTuple):
    family: str
    dtype: torch.dtype  # The loss's.
    reduction: str  # A sum or mean is divided by the denominator, if there is one among the operands.
    constant: str
    options: tuple[float, ...] = ()  # Those that the family declares, in its order.
    dims: tuple[int, ...] | None = None  # Negative. None is all of them.
    links: tuple[str, ...] = ()  # For each parameter, or empty if none has one.
    floors: tuple[float, ...] = ()
    ignore_nan: bool = False
    packing: Packing | None = None
    negated: bool = False  # Gives log p. Only for an unreduced loss.
    reports: bool = True  # A value outside its domain is an error, besides giving NaN.
    along: int | None = None  # The dimension of a row program's rows. Negative.

    @property
    def event(self) -> int | None:
        """The elements' dimension that makes up one outcome, if any. It is summed, and no mean counts it."""
        return event_dim(self.family, self.along)

    @property
    def summed_dims(self) -> tuple[int, ...] | None:
        """The elements' dimensions that the loss lacks. None is all of them."""
        event = () if self.event is None else (self.event,)
        if self.reduction == "none":
            return event
        return None if self.dims is None else tuple(sorted({*self.dims, *event}))

    def option(self, name: str) -> float:
        return self.options[FAMILIES[self.family].options.index(name)]


def event_dim(family: str, along: int | None) -> int | None:
    if along is None:
        return None
    program = FAMILIES[family]
    return along if isinstance(program, Program) and program.has_event else None


def fill_slots(family: str, inputs: Operands, **others: Operand) -> Operands:
    """`inputs` are the parameters and the target."""
    return (*inputs, *[others.get(name) for name in FAMILIES[family].slots[len(inputs) : -1]])


def by_name(call: Call, operands: Operands) -> dict[str, Operand]:
    return dict(zip(FAMILIES[call.family].slots[:-1], operands, strict=True))


def spanning_tensors(call: Call, operands: Operands) -> list[Tensor]:
    """Those that broadcast to the elements, of a call with no packing."""
    named = by_name(call, operands).items()
    return [x for name, x in named if isinstance(x, Tensor) and name != "denominator"]


def tensor_slots(packing: Packing | None, holds_tensor: Sequence[bool]) -> list[int]:
    """The order in which tensors are saved for backward and given to operators: a head once, and last."""
    parts = [] if packing is None else packing.slots
    return [slot for slot, holds in enumerate(holds_tensor) if holds and slot not in parts] + parts[:1]


def cut(head: Tensor, dim: int, chunks: int | None) -> tuple[Tensor, ...]:
    return head.unbind(dim) if chunks is None else head.chunk(chunks, dim)


def with_views(packing: Packing | None, operands: Operands) -> Operands:
    """Ordinary views in place of a packed head."""
    if packing is None:
        return operands
    slots = packing.slots
    head = operands[slots[0]]
    assert isinstance(head, Tensor)
    views = cut(head, packing.dim, packing.chunks)
    if len(views) != len(slots):
        raise RuntimeError(f"head was cut into {len(slots)} parts, but its shape has changed to {head.shape}")
    parts = [x if part is None else views[part] for x, part in zip(operands, packing.parts, strict=False)]
    return (*parts, *operands[len(parts) :])


def unpacked(call: Call, operands: Operands) -> tuple[Call, Operands]:
    if call.packing is None:
        return call, operands
    return call._replace(packing=None), with_views(call.packing, operands)
