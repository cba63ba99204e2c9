"""The primitives that all the mathematics is built from, as in csrc/math/lane.h and pack.h.

Triton's own `/`, `exp` and `log` are approximate on a GPU and exact in the interpreter, and `tl.fma` rounds a
Python float to float32. Formulas use only what is here, so the interpreter shows what a GPU computes, except
that it rounds twice in an fma.
"""

import triton
import triton.language as tl

from fusednll.backends.triton.language import device_function


@triton.constexpr_function
def tiny(dtype: tl.dtype) -> float:
    """The smallest normal number."""
    return 2.0 ** (1 - dtype.exponent_bias)


@triton.constexpr_function
def huge(dtype: tl.dtype) -> float:
    """The largest finite number."""
    return (2 - 2.0**-dtype.fp_mantissa_width) * 2.0**dtype.exponent_bias


@triton.constexpr_function
def max_exponent(dtype: tl.dtype) -> int:
    return dtype.exponent_bias


@triton.constexpr_function
def integer_step(dtype: tl.dtype) -> float:
    """From here on, floats are 1 apart."""
    return 2.0**dtype.fp_mantissa_width


@device_function
def _like(value: tl.tensor, other: tl.tensor) -> tl.tensor:
    return value if isinstance(value, tl.tensor) else tl.full((), value, other.dtype)


@device_function
def fma(x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tensor:
    """x y + z. Any but x may be a Python float."""
    return tl.fma(x, _like(y, x), _like(z, x))


@device_function
def divide(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """Correctly rounded, subnormals included. x may be a Python float."""
    return x / y if y.dtype == tl.float64 else tl.div_rn(_like(x, y), y)


@device_function
def sqrt(x: tl.tensor) -> tl.tensor:
    """Correctly rounded."""
    return tl.sqrt(x) if x.dtype == tl.float64 else tl.sqrt_rn(x)


@device_function
def at_least(x: tl.tensor, bound: tl.tensor) -> tl.tensor:
    """Keeps a NaN in x, as does `at_most`."""
    return tl.where(x < bound, bound, x)


@device_function
def at_most(x: tl.tensor, bound: tl.tensor) -> tl.tensor:
    return tl.where(x > bound, bound, x)


@device_function
def nearest_integer(x: tl.tensor) -> tl.tensor:
    """For |x| < integer_step / 2."""
    return (x + 1.5 * integer_step(x.dtype)) - 1.5 * integer_step(x.dtype)


@device_function
def anywhere(condition: tl.tensor) -> tl.tensor:
    """The same for a whole block. Only ever used to skip work: no result depends on its neighbours."""
    return tl.max(condition.to(tl.int32)) != 0


@device_function
def _bits(x: tl.tensor) -> tl.tensor:
    return x.to(tl.int64 if x.dtype == tl.float64 else tl.int32, bitcast=True)


@device_function
def scale(x: tl.tensor, n: tl.tensor) -> tl.tensor:
    """x 2^n, in two steps so that the result may be subnormal or infinite."""
    width: tl.constexpr = x.dtype.fp_mantissa_width
    twice_biased = _bits(n + (integer_step(x.dtype) + 2 * x.dtype.exponent_bias))
    first = twice_biased >> 1
    second = twice_biased - first
    return x * (first << width).to(x.dtype, bitcast=True) * (second << width).to(x.dtype, bitcast=True)


@device_function
def split(x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """x = mantissa 2^exponent with the mantissa in [0.75, 1.5). Any non-finite log x is in the exponent."""
    width: tl.constexpr = x.dtype.fp_mantissa_width
    three_quarters: tl.constexpr = (2 * x.dtype.exponent_bias - 1) << (width - 1)  # Its bits.
    subnormal = x < tiny(x.dtype)
    bits = _bits(tl.where(subnormal, x * integer_step(x.dtype), x)) - three_quarters
    mantissa = ((bits & ((1 << width) - 1)) + three_quarters).to(x.dtype, bitcast=True)
    exponent = (bits >> width).to(tl.int32).to(x.dtype)
    exponent = tl.where(subnormal, exponent - width, exponent)
    exponent = tl.where(x <= huge(x.dtype), exponent, x)
    return mantissa, tl.where(x <= 0, tl.where(x == 0, float("-inf"), float("nan")), exponent)
