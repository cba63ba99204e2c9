"""What differs between compiled Triton and its interpreter."""

from collections.abc import Callable
from typing import Any, TypeVar

import triton
import triton.language as tl

_Function = TypeVar("_Function", bound=Callable[..., object])

INTERPRETED = tl.constexpr(not isinstance(tl.sum, triton.JITFunction))


def device_function(function: _Function) -> _Function:
    """`triton.jit` for a function that only kernels call.

    The interpreter patches all of Triton anew on each call of a jitted function, which costs as much as
    dozens of operations. The kernel's own patches are enough, so there it stays plain Python.
    """
    return function if INTERPRETED else triton.jit(function)


# Triton's own `sum` is jitted too, and a block calls it a dozen times.
sum_along = tl.sum.fn if INTERPRETED else tl.sum


@triton.constexpr_function
def log2(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1


@triton.constexpr_function
def known(field: Any) -> Any:
    """A constant's field as a constant of its own, which hints, loops and Triton 3.6's calls insist on."""
    return field
