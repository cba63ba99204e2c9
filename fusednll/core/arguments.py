"""Checks that the public functions share. Each error names the argument."""

import numbers
import operator

import torch
from torch import Tensor

# Each type's binary digits, and its least normal number.
_FORMATS = {torch.float32: (24, 2.0**-126), torch.float16: (11, 2.0**-14), torch.bfloat16: (8, 2.0**-126)}


def require_tensor(value: object, name: str) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a Tensor, not {type(value).__name__}")


def as_number(value: object, name: str, expected: str = "a real number") -> float:
    if type(value) is float:
        return value
    if not isinstance(value, int | float | numbers.Real):
        raise TypeError(f"{name} must be {expected}, not {type(value).__name__}")
    return float(value)


def rounded(number: float, dtype: torch.dtype) -> float:
    """To the digits of a narrower floating-point type, by Veltkamp's splitting, which compiles."""
    if dtype not in _FORMATS or not 0 < abs(number) < 1e200:
        return number
    digits, least_normal = _FORMATS[dtype]
    if abs(number) < least_normal:  # There the spacing stops shrinking.
        offset = 1.5 * least_normal * 2.0 ** (53 - digits)
        return (number + offset) - offset
    spread = number * (2.0 ** (53 - digits) + 1)
    return spread - (spread - number)


def as_tensor_or_number(value: object, name: str) -> Tensor | float:
    return value if isinstance(value, Tensor) else as_number(value, name, "a Tensor or a real number")


def as_dim(dim: object, rank: int, of: str) -> int:
    """Counted from the end."""
    try:
        index: int = dim if type(dim) is int else operator.index(dim)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"dim must be an int, not {type(dim).__name__}") from None
    if not -rank <= index < rank:
        raise ValueError(f"dim must name one of the {rank} dimensions of {of}, not {index}")
    return index if index < 0 else index - rank


def require_reduction(reduction: object, complaint: str = "is not a valid value for reduction") -> None:
    """torch words the complaint differently in each loss."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{reduction} {complaint}: reduction must be 'none', 'sum' or 'mean'")
