"""A parameter and its link, in plain torch."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import softplus

from fusednll.backends.reference.wide import Wide, exponent_near, scaled, step


def _sigmoid(x: Tensor) -> Tensor:
    """The derivative of torch's is s (1 - s), which cancels as s nears 1."""
    smaller = torch.where(x > 0, -x, x).sigmoid()
    return torch.where(x > 0, 1 - smaller, smaller)


_LINKS: dict[str, Callable[[Tensor], Tensor]] = {
    "exp": lambda x: x.exp(),
    "softplus": lambda x: softplus(x, threshold=40),
    "sigmoid": _sigmoid,
}


class Parameter:
    """Only `value` under- or overflows with the link. The methods keep their results in range."""

    def __init__(self, raw: Tensor, link: str, floor: float) -> None:
        self.raw, self.link, self.floor = raw, link, floor
        self.stays_in_range = link == "identity" or (link != "exp" and floor > math.exp(-step(raw.dtype)))

    @property
    def value(self) -> Tensor:
        if self.link == "identity":
            return self.raw
        return _LINKS[self.link](self.raw) + self.floor

    def wide(self) -> Wide:
        if self.stays_in_range:
            return Wide.of(self.value)
        raw, log_floor = self.raw, math.log(self.floor) if self.floor else -math.inf
        exponent = exponent_near(raw, log_floor)
        if self.link == "exp":
            mantissa = (raw - exponent).exp()
        else:  # Where it is scaled, the link must still see a value at which it equals exp.
            exponent, lowered = exponent.clamp(max=0), step(raw.dtype)
            is_low = (exponent < 0).to(raw.dtype)
            mantissa = _LINKS[self.link](raw - exponent - lowered * is_low)
            mantissa = mantissa * (1 + math.expm1(lowered) * is_low)
        if self.floor:  # In two steps, since the floor itself may be out of the dtype's range.
            whole = math.trunc(log_floor / 2)
            mantissa = (
                mantissa + self.floor / math.exp(whole) / math.exp(whole) * (2 * whole - exponent).exp()
            )
        return Wide(mantissa, exponent)

    def log(self, unused: Tensor | None = None) -> Tensor:
        """Where `unused`, a value of 0 gives 0, so that a zero coefficient leaves no NaN in a derivative."""
        if self.link == "exp" and self.floor == 0:
            return self.raw
        if self.link == "sigmoid":
            # Near 1, the value has lost its distance from 1.
            near_one = (self.floor - _sigmoid(-self.raw.clamp(min=0))).log1p()
            return torch.where(self.raw > 0, near_one, self.wide().log())
        if not self.stays_in_range:
            wide = self.wide()
            return wide.mantissa.log() + wide.exponent
        value = self.value
        return (value if unused is None else torch.where(unused & (value == 0), 1, value)).log()

    def less_one(self) -> Tensor:
        """The value less 1, with the digits that a small raw value has and its exp has not."""
        return self.raw.expm1() if self.link == "exp" and self.floor == 0 else self.value - 1

    def less_one_where(self, condition: Tensor) -> Tensor:
        """The same, and 0 elsewhere, even in its derivatives where the link overflows."""
        ordinary = Parameter(torch.where(condition, self.raw, 1), self.link, self.floor)
        return torch.where(condition, ordinary.less_one(), 0)

    def times(self, x: Tensor, by_root: bool = False) -> Tensor:
        """x times the parameter, or times its square root."""
        if self.stays_in_range:
            return x * (self.value.sqrt() if by_root else self.value)
        return (self.wide().sqrt() if by_root else self.wide()).times(x)

    def dividing(self, x: Tensor, by_root: bool = False) -> Tensor:
        """x over the parameter, or over its square root."""
        if self.stays_in_range:
            return x / (self.value.sqrt() if by_root else self.value)
        wide = self.wide().sqrt() if by_root else self.wide()
        return scaled(x, -wide.exponent) / wide.mantissa


def wide_product(rate: Parameter, exposure: Parameter) -> Wide:
    """The factor that may be 0 goes on the left."""
    return rate.wide() * exposure.wide() if rate.stays_in_range else exposure.wide() * rate.wide()


def product(rate: Parameter, exposure: Parameter) -> Tensor:
    """The value of `wide_product`, at less cost."""
    if rate.stays_in_range:
        return exposure.times(rate.value)
    return rate.times(exposure.value) if exposure.stays_in_range else wide_product(rate, exposure).value
