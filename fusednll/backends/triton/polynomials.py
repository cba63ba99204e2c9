"""The fitted polynomials of csrc/math/coefficients.h, and the two ways to evaluate them."""

import triton
import triton.language as tl

from fusednll import _native
from fusednll.backends.triton.language import device_function


def table(name: str) -> tl.constexpr:
    """Keep it in a global: those are part of the key of Triton's cache on disk."""
    return tl.constexpr(_native.polynomials[name])


@triton.constexpr_function
def _coefficients(fit: tuple[tuple[float, ...], ...], dtype: tl.dtype) -> tuple[float, ...]:
    """From the highest degree down."""
    return fit[dtype.is_fp64()]


@device_function
def polynomial(fit: tl.constexpr, x: tl.tensor) -> tl.tensor:
    """Horner's rule."""
    coefficients: tl.constexpr = _coefficients(fit, x.dtype)
    total = tl.full((), coefficients[0], x.dtype)
    for index in tl.static_range(1, len(coefficients)):
        total = tl.fma(total, x, tl.full((), coefficients[index], x.dtype))
    return total


@device_function
def chebyshev(fit: tl.constexpr, x: tl.tensor) -> tl.tensor:
    """Clenshaw's recurrence."""
    coefficients: tl.constexpr = _coefficients(fit, x.dtype)
    twice_x = x + x
    last, before_last = tl.full((), coefficients[0], x.dtype), 0.0
    for index in tl.static_range(1, len(coefficients)):
        rest = tl.full((), coefficients[index], x.dtype) - before_last
        last, before_last = tl.fma(twice_x if index + 1 < len(coefficients) else x, last, rest), last
    return last
