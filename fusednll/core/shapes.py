"""Broadcasting, for the checks that name the argument at fault. torch's own helper takes microseconds."""

import torch
from torch import Tensor


def is_same(first: torch.Size, second: torch.Size) -> bool:
    """`==` compares sizes even if the ranks differ, and an export would then need those to stay unequal."""
    return len(first) == len(second) and first == second


def fits(shape: torch.Size, into: torch.Size) -> bool:
    """Whether `shape` broadcasts to `into` without changing it."""
    if is_same(shape, into):
        return True
    if len(shape) > len(into):
        return False
    for dim in range(-len(shape), 0):  # noqa: SIM110 (a generator costs a microsecond)
        if shape[dim] != into[dim] and shape[dim] != 1:
            return False
    return True


def is_covered(shape: torch.Size, by: torch.Size) -> bool:
    """Whether broadcasting the two repeats no entry of `by`. Unlike `fits`, it may add leading sizes of 1."""
    extra = len(shape) - len(by)
    return (
        fits(shape, by)
        if extra <= 0
        else all(size == 1 for size in shape[:extra]) and fits(shape[extra:], by)
    )


def broadcasts(first: torch.Size, second: torch.Size) -> bool:
    return all(
        first[dim] == second[dim] or 1 in (first[dim], second[dim])
        for dim in range(-min(len(first), len(second)), 0)
    )


def covering(shapes: list[torch.Size]) -> torch.Size | None:
    """The one that all the others broadcast to, if there is one."""
    for candidate in reversed(shapes):
        for shape in shapes:
            if not fits(shape, candidate):
                break
        else:
            return candidate
    return None


def without_dim(shape: torch.Size, dim: int) -> torch.Size:
    """`dim` is negative. A shape that is too short to have it stays as it is."""
    return torch.Size([shape[each] for each in range(-len(shape), 0) if each != dim])


def with_dim(x: Tensor, dim: int) -> Tensor:
    """With a size of 1 at the negative `dim`, unless broadcasting gives it that anyway."""
    return x.unsqueeze(dim) if x.ndim >= -dim else x
