"""Numbers beyond the dtype's range, so that a parameter may under- or overflow where its loss does not."""

import math

import torch
from torch import Tensor


def step(dtype: torch.dtype) -> float:
    """Exponents are multiples of this, so ordinary numbers have none. Below minus this, softplus is exp.

    It is a power of 2, so that a logarithm of any size less its exponent is exact.
    """
    return 64.0 if dtype is torch.float64 else 16.0


def exponent_near(log: Tensor, least: float = -math.inf) -> Tensor:
    # One clamp for both jobs: ONNX's optimiser merges two in a row into an invalid graph.
    largest = torch.finfo(log.dtype).max
    return (log.detach().clamp(max(least, -largest), largest) / step(log.dtype)).trunc() * step(log.dtype)


def scaled(x: Tensor, exponent: Tensor) -> Tensor:
    """x * exp(exponent), by two finite factors: either alone may not be, and 0 must stay 0."""
    half = (exponent / 2).clamp(max=math.log(torch.finfo(x.dtype).max) - 1).exp()
    return x * half * half


def refined(rough: Tensor, precise: Tensor) -> Tensor:
    """The derivatives of `rough`, with the value of `precise` wherever both are finite."""
    correction = precise.detach() - rough.detach()
    return rough + torch.where(correction.abs() < 1, correction, 0)


class Wide:
    """`mantissa * exp(exponent)`. The exponent is a constant to autograd, so derivatives stay in range too.

    Of a product's or quotient's operands, only the left one may be 0.
    """

    def __init__(self, mantissa: Tensor, exponent: Tensor) -> None:
        self.mantissa, self.exponent = mantissa, exponent

    @staticmethod
    def of(x: Tensor) -> "Wide":
        exponent = exponent_near(x.detach().abs().log().nan_to_num(0.0, 0.0, 0.0))
        return Wide(scaled(x, -exponent), exponent)

    @property
    def value(self) -> Tensor:
        return scaled(self.mantissa, self.exponent)

    def log(self) -> Tensor:
        value = self.value.detach()
        is_normal = value > torch.finfo(value.dtype).tiny
        return refined(self.mantissa.log() + self.exponent, torch.where(is_normal, value, 0).log())

    def times(self, x: Tensor) -> Tensor:
        return scaled(x, self.exponent) * self.mantissa

    def where(self, condition: Tensor, other: "Wide | float") -> "Wide":
        other = self._constant(other)
        return Wide(
            torch.where(condition, self.mantissa, other.mantissa),
            torch.where(condition, self.exponent, other.exponent),
        )

    def inverse(self) -> "Wide":
        return Wide(1 / self.mantissa, -self.exponent)

    def sqrt(self) -> "Wide":
        return Wide(self.mantissa.sqrt(), self.exponent / 2)

    def __neg__(self) -> "Wide":
        return Wide(-self.mantissa, self.exponent)

    def __mul__(self, other: "Wide") -> "Wide":
        # A 0 takes its scale at once. Later, the other factor's derivative would be 0 times inf.
        exponent = self.exponent + other.exponent
        taken = torch.where(self.mantissa == 0, exponent, 0)
        return Wide(scaled(self.mantissa, taken) * other.mantissa, exponent - taken)

    def __truediv__(self, other: "Wide") -> "Wide":
        return self * other.inverse()

    def __add__(self, other: "Wide | float") -> "Wide":
        other = self._constant(other)
        top = torch.maximum(self.exponent, other.exponent)
        return Wide(
            scaled(self.mantissa, self.exponent - top) + scaled(other.mantissa, other.exponent - top), top
        )

    def _constant(self, x: "Wide | float") -> "Wide":
        if isinstance(x, Wide):
            return x
        zero = torch.zeros((), dtype=self.mantissa.dtype, device=self.mantissa.device)
        return Wide(zero + x, zero)
