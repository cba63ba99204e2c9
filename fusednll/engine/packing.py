"""Parameters that are parts of one tensor, the head, and get one gradient of its shape."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from fusednll.core.call import Gradients, Operands

Split: TypeAlias = Callable[[Tensor], Sequence[Tensor]]  # A partial of torch.chunk or torch.unbind.


def encode_split(split: Split) -> list[int]:
    """For an operator's arguments: the dimension and then, unless it unbinds, the number of chunks."""
    assert isinstance(split, partial)
    return [split.keywords[name] for name in ("dim", "chunks") if name in split.keywords]


def decode_split(dim: int, chunks: int | None = None) -> Split:
    return partial(torch.unbind, dim=dim) if chunks is None else partial(torch.chunk, chunks=chunks, dim=dim)


class Packing(NamedTuple):
    """Autograd is given the operands without the parts, and the head after them."""

    split: Split
    slots: dict[int, int]  # From each part's number to the operand that it is. No part is spare.

    def replace_parts(self, operands: Operands, head: Tensor | None) -> Operands:
        replaced = [*operands, head]
        for slot in self.slots.values():
            replaced[slot] = None
        return tuple(replaced)

    def restore_parts(self, arguments: Operands) -> Operands:
        *operands, head = arguments
        assert isinstance(head, Tensor)
        parts = self.split(head)
        for part, slot in self.slots.items():
            operands[slot] = parts[part]
        return tuple(operands)

    def split_gradients(self, gradients: Gradients) -> Gradients:
        """Where the kernel writes each operand's gradient."""
        *outputs, head = gradients
        for part, view in enumerate(() if head is None else self.split(head)):
            outputs[self.slots[part]] = view
        return tuple(outputs)
