"""Roots, integrals and sums for all of a batch's elements at once."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

Function = Callable[[Tensor], Tensor]
Rule = list[tuple[float, float]]  # Nodes in [0, 1], and their weights.
_LONGEST_EXACT_SUM = 128


def least_root(rising: Function, low: Tensor, high: Tensor, whole: bool) -> Tensor:
    """The least x in [low, high] with rising(x) >= 0, or `high`. If `whole`, a count.

    It halves the number of floats that are left, so it ends within their width in bits for any bracket.
    """
    at_low = rising(low)
    is_nan = at_low.isnan() | high.isnan()
    high = torch.where(at_low >= 0, low, high)
    for _ in range(torch.finfo(low.dtype).bits + 1):
        middle = (_halfway(low + 1, high + 1) - 1).ceil().minimum(high - 1) if whole else _halfway(low, high)
        if whole:  # Past 2^53, taking 1 off changes nothing.
            middle = torch.where(middle < high, middle, _halfway(low, high))
        is_open = (low < middle) & (middle < high) & ~is_nan
        if not is_open.any():
            break
        is_reached = rising(middle) >= 0
        low, high = (
            torch.where(is_open & ~is_reached, middle, low),
            torch.where(is_open & is_reached, middle, high),
        )
    return torch.where(is_nan, math.nan, high)


def _halfway(low: Tensor, high: Tensor) -> Tensor:
    """The float that has as many others between itself and either end."""
    integer = torch.int64 if low.dtype is torch.float64 else torch.int32
    first, last = (torch.where(x < 0, -1, 1).to(integer) * x.abs().view(integer) for x in (low, high))
    middle = (first >> 1) + (last >> 1) + (first & last & 1)
    return middle.abs().view(low.dtype) * middle.sign()


def legendre(count: int) -> Rule:
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return list(zip(((nodes + 1) / 2).tolist(), (weights / 2).tolist(), strict=True))


_BETWEEN_LANDMARKS = legendre(12)


def gauss(function: Function, start: Tensor, width: Tensor, rule: Rule = _BETWEEN_LANDMARKS) -> Tensor:
    """Gauss-Legendre quadrature. One node at a time, to keep to the batch's size in memory."""
    return width * sum(weight * function(start + node * width) for node, weight in rule)


def _pieces(points: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    ordered = torch.stack(torch.broadcast_tensors(*points)).sort(0).values
    return list(itertools.pairwise(ordered))


def integral(function: Function, points: Sequence[Tensor]) -> Tensor:
    """From the least point to the greatest, of a function that is smooth between them."""
    return functools.reduce(
        torch.add, (gauss(function, start, end - start) for start, end in _pieces(points))
    )


def integral_of_powers(function: Function, points: Sequence[Tensor], centre: Tensor, width: Tensor) -> Tensor:
    """The same, for one that may decay as a power of the distance from `centre`, beyond `width`."""
    return integral(
        lambda t: function(centre + width * t.sinh()) * width * t.cosh(),
        [((point - centre) / width).asinh() for point in points],
    )


def series(term: Function, points: Sequence[Tensor]) -> Tensor:
    """The sum over the whole numbers from the least point up to the greatest, without that one."""

    def interpolated(x: Tensor) -> Tensor:
        return torch.lerp(term(x.floor()), term(x.floor() + 1), x - x.floor())

    total = torch.zeros_like(points[0])
    for start, end in _pieces(points):
        width = end - start
        is_short = width <= _LONGEST_EXACT_SUM
        for offset in range(int(torch.where(is_short, width, 0).max()) if width.numel() else 1):
            total = total + torch.where(is_short & (offset < width), term(start + offset), 0)
        if not is_short.all():  # Terms that change so slowly add up to an integral.
            smooth = gauss(interpolated, start, width - 1) + (term(start) + term(end - 1)) / 2
            total = total + torch.where(is_short, 0, smooth)
    return total
