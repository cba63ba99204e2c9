"""Checks that the public functions share. Each error names the argument."""

import numbers

from torch import Tensor


def require_tensor(value: object, name: str) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a Tensor, not {type(value).__name__}")


def as_number(value: object, name: str, expected: str = "a real number") -> float:
    if type(value) is float:
        return value
    if not isinstance(value, int | float | numbers.Real):
        raise TypeError(f"{name} must be {expected}, not {type(value).__name__}")
    return float(value)


def as_tensor_or_number(value: object, name: str) -> Tensor | float:
    return value if isinstance(value, Tensor) else as_number(value, name, "a Tensor or a real number")


def require_reduction(reduction: object, complaint: str = "is not a valid value for reduction") -> None:
    """torch words the complaint differently in each loss."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{reduction} {complaint}: reduction must be 'none', 'sum' or 'mean'")
