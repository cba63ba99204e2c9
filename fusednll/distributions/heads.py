"""Packed heads: one tensor that holds several parameters, and gets their gradient in one piece."""

import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from fusednll.core.arguments import require_tensor
from fusednll.core.call import Packing, cut
from fusednll.core.internals import is_jit_tracing, is_transformed, is_watched, set_flag
from fusednll.distributions.arithmetic import NotATensor
from fusednll.distributions.containers import as_pytree
from fusednll.distributions.late_view import guard


@as_pytree
@dataclass(eq=False, repr=False)
class Head:
    """Its views are cut only when they are asked for. What comes first decides how gradients reach it."""

    tensor: Tensor
    dim: int
    chunks: int | None  # None unbinds.
    count: int
    views: tuple[Tensor, ...] | None = None
    is_exposed: bool = False  # The views were handed out first, so every loss goes through them.

    is_bypassed = False  # A loss has gone past the views first, so they cannot tell the whole gradient.

    def any_views(self) -> tuple[Tensor, ...]:
        return self.views or cut(self.tensor, self.dim, self.chunks)

    def public_views(self) -> tuple[Tensor, ...]:
        if self.views is None:
            with torch.inference_mode(False), torch.enable_grad():  # As when the parts were made.
                self.views = self.any_views()
        if self.is_bypassed:
            for view in self.views:
                guard(view)
        elif not self.is_exposed:
            set_flag(self, "is_exposed")
        return self.views

    def bypass(self) -> None:
        if torch.is_grad_enabled():
            set_flag(self, "is_bypassed")

    def __getstate__(self) -> dict[str, Any]:
        """For a copy, on which no loss has been taken."""
        views = self.views if self.is_exposed else None
        return vars(Head(self.tensor, self.dim, self.chunks, self.count, views, self.is_exposed))


@as_pytree
@dataclass(eq=False, repr=False)
class Part(NotATensor):
    """One piece of a packed head."""

    head: Head
    index: int

    @property
    def tensor(self) -> Tensor:
        """The ordinary view, for any other use."""
        return self.head.public_views()[self.index]

    @property
    def shape(self) -> torch.Size:
        head = self.head
        if head.views is not None or is_dynamo_compiling():
            return head.any_views()[self.index].shape
        sizes = list(head.tensor.shape)  # Cutting the views takes microseconds.
        if head.chunks is None:
            del sizes[head.dim]
        else:
            length = (sizes[head.dim] - 1) // head.chunks + 1
            sizes[head.dim] = min(length, sizes[head.dim] - self.index * length)
        return torch.Size(sizes)

    @property
    def rank(self) -> int:
        return self.head.tensor.ndim - (self.head.chunks is None)

    def as_operand(self) -> Tensor:
        """The view for the package's own arithmetic, which need not stop a later loss from being packed."""
        head = self.head
        if not (is_dynamo_compiling() or is_watched()) and torch.is_grad_enabled():
            return self.tensor
        if head.views is None:  # A view that is cut under a tracer must not outlive it.
            head.bypass()
        views = cut(head.tensor, head.dim, head.chunks) if head.is_bypassed else head.any_views()
        return views[self.index]

    def advice(self) -> str:
        return "a part of a head is not a Tensor. Write part.tensor for its view"

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, tuple):  # From release 0.1, where a part that had no gradient had no head.
            view, head, index = (state[1][name] for name in ("tensor", "head", "index"))
            state = vars(Part(head, index) if head else Part(Head(view, 0, 1, 1, (view,), True), 0))
        self.__dict__.update(state)


def chunk(head: Tensor, chunks: int, dim: int = -1) -> tuple[Part, ...]:
    """Like `head.chunk(chunks, dim)`, but a loss on every part writes `head`'s gradient in one piece."""
    return _parts(head, dim, chunks if type(chunks) is int else operator.index(chunks))


def unbind(head: Tensor, dim: int = -1) -> tuple[Part, ...]:
    """Like `head.unbind(dim)`, but a loss on every part writes `head`'s gradient in one piece."""
    return _parts(head, dim, None)


def _parts(tensor: Tensor, dim: int, chunks: int | None) -> tuple[Part, ...]:
    # torch.compile guards on each function that is called, so the usual case calls few.
    if not isinstance(tensor, Tensor):
        require_tensor(tensor, "head")
    is_compiled = is_dynamo_compiling()
    is_recorded = tensor.requires_grad and torch.is_grad_enabled()
    count = _count(tensor, dim, chunks) if is_recorded and not (is_compiled or is_watched()) else 0
    if count:
        head = Head(tensor, dim if dim < 0 else dim - tensor.ndim, chunks, count)
    else:
        views, dim = cut(tensor, dim, chunks), dim if type(dim) is int else operator.index(dim)
        # Views that autograd did not record have no way back to the head, and a loss must not make one.
        is_exposed = not is_recorded or tensor.is_nested or (not is_compiled and _has_no_packed_losses())
        head = Head(tensor, dim if dim < 0 else dim - tensor.ndim, chunks, len(views), views, is_exposed)
    return tuple([Part(head, index) for index in range(head.count)])


def _has_no_packed_losses() -> bool:
    """torch.func takes the reference, and jit.trace compares its graph with one made under no_grad."""
    return is_transformed() or is_jit_tracing()


def _count(tensor: Tensor, dim: int, chunks: int | None) -> int:
    """How many parts there will be. 0 in any case that is better left to torch, with its errors."""
    if type(dim) is not int or tensor.is_nested or not -tensor.ndim <= dim < tensor.ndim:
        return 0
    size = tensor.shape[dim]
    if chunks is None or size == 0:
        return size
    return len(range(0, size, (size - 1) // chunks + 1)) if chunks > 0 else 0


def pack(raws: tuple[Any, ...]) -> tuple[tuple[Any, ...], Packing | None]:
    """A loss's parameters without parts: the head in their place if they are all of its own, or else views.

    With parts to spare, each loss would zero-fill a whole head, where autograd joins the parts once.
    """
    packed, packing = None, None
    for x in raws:
        if type(x) is Part and not x.head.is_exposed:
            head = x.head
            parts = tuple([y.index if type(y) is Part and y.head is head else None for y in raws])
            if len(raws) - parts.count(None) == head.count == len({*parts, None}) - 1:  # Each of them once.
                head.bypass()
                # As for the Options in `nll`, the constructor would show in a small loss's time.
                packed, packing = head, tuple.__new__(Packing, (head.dim, head.chunks, parts))
                break
    found = [
        x if type(x) is not Part else x.head.tensor if x.head is packed else x.as_operand() for x in raws
    ]
    return tuple(found), packing
