"""What a distribution's parameter can be besides a tensor or a number: a link, or a part of a packed head."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar, NamedTuple, TypeAlias

import torch
from torch import Tensor

from fusednll.core.arguments import as_number, require_tensor


class Head(NamedTuple):
    tensor: Tensor
    split: Callable[[Tensor], Sequence[Tensor]]  # No lambda, so that distributions can be pickled.
    parts: int


class Part:
    """One piece of a packed head. `tensor` is the ordinary view, for any other use."""

    __slots__ = ("head", "index", "tensor")

    def __init__(self, tensor: Tensor, head: Head | None, index: int) -> None:
        self.tensor, self.head, self.index = tensor, head, index


def chunk(head: Tensor, chunks: int, dim: int = -1) -> tuple[Part, ...]:
    """Like `head.chunk(chunks, dim)`, but a loss on every part writes `head`'s gradient in one piece."""
    return _parts(head, partial(torch.chunk, chunks=chunks, dim=dim))


def unbind(head: Tensor, dim: int = -1) -> tuple[Part, ...]:
    """Like `head.unbind(dim)`, but a loss on every part writes `head`'s gradient in one piece."""
    return _parts(head, partial(torch.unbind, dim=dim))


def _parts(tensor: Tensor, split: Callable[[Tensor], Sequence[Tensor]]) -> tuple[Part, ...]:
    require_tensor(tensor, "head")
    views = split(tensor)
    # Views that autograd did not record have no way back to the head, and a loss must not make one.
    head = Head(tensor, split, len(views)) if tensor.requires_grad and torch.is_grad_enabled() else None
    return tuple([Part(view, head, index) for index, view in enumerate(views)])


class Link:
    """A positive function of a raw value, plus a floor. Nothing is computed until the kernel runs."""

    __slots__ = ("floor", "raw")
    name: ClassVar[str]

    def __init__(self, raw: Tensor | Part, floor: float = 0.0) -> None:
        if not isinstance(raw, (Tensor, Part)):
            require_tensor(raw, f"{type(self).__name__}'s raw value")
        self.raw, self.floor = raw, as_number(floor, "floor")
        if not 0 <= self.floor < math.inf:
            raise ValueError(f"floor must be finite and non-negative, not {floor}")


class Exp(Link):
    """`exp(raw) + floor`"""

    __slots__ = ()
    name = "exp"


class Softplus(Link):
    """`log(1 + exp(raw)) + floor`"""

    __slots__ = ()
    name = "softplus"


Parameter: TypeAlias = Tensor | float | Part | Link
