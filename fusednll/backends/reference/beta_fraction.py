"""The incomplete beta function's continued fraction, which autograd can differentiate in every argument.

With y = 1 - x, the function is I(x; a, b) = x^a y^b / B(a, b) / fraction. This is the even part of the usual
fraction, in which x and y are given apart, so nothing cancels when a or b is huge.
"""

import math

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from fusednll.core.internals import is_transformed

_DEEPEST = 1 << 13  # Enough near the mean for an a and b of about 10^8.
_STEPS_KEPT = 16
_MANY = 1 << 20  # Steps times elements. Beyond this, backward recomputes the steps instead of keeping them.


def converges_quickly(a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Elsewhere it does with the pairs swapped, which gives 1 - I."""
    return (a + 1) * y > (b + 1) * x


def fraction(a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """NaN where it does not converge. It waits for the device, to learn how deep to go."""
    depth, is_settled = _depth(a, b, x, y)
    rest = torch.zeros_like(x)
    is_large = depth * x.numel() > _MANY and torch.is_grad_enabled() and not is_transformed()
    for top in range(depth, 0, -_STEPS_KEPT):
        arguments = rest, a, b, x, y, range(top, max(top - _STEPS_KEPT, 0), -1)
        rest = checkpoint(_climb, *arguments, use_reentrant=False) if is_large else _climb(*arguments)
    return torch.where(is_settled, _first(a, b, x, y) + rest, math.nan)


def _first(a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return a / (a + 1) * (a * y - b * x + 1)


def _climb(rest: Tensor, a: Tensor, b: Tensor, x: Tensor, y: Tensor, steps: range) -> Tensor:
    """From what lies below the first of the steps to what lies from the last one down."""
    lead, stride, both = a * y - b * x + 1, 1 + y, (a + b) * x
    for m in steps:
        below = a + (2 * m - 1)
        shared = m * ((b - m) * x) / below
        numerator = shared * ((a + (m - 1)) / below) * (both + (m - 1) * x)
        denominator = m + shared + (a + m) / (below + 2) * (lead + m * stride)
        rest = numerator / (denominator + rest)
    return rest


@torch.no_grad()
def _depth(a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> tuple[int, Tensor]:
    # At a whole b the fraction ends early, but its derivative in b does not.
    b = torch.where((b > 0.5) & ((b - b.round()).abs() < 0.125), b - 0.25, b)
    first, zero, tolerance = _first(a, b, x, y), torch.zeros_like(x), 16 * torch.finfo(x.dtype).eps
    depth, before = 4, first
    while True:
        value = first + _climb(zero, a, b, x, y, range(depth, 0, -1))
        is_open = (value - before).abs() > tolerance * value.abs()
        if depth >= _DEEPEST or not is_open.any():
            return depth, ~is_open
        depth, before = depth + depth // 2, value
