"""A wrapper's `support`, from its base's. It is one of torch's own constraints wherever one says the same."""

import torch
from torch import Tensor
from torch.distributions import constraints
from torch.distributions.constraints import Constraint

_HOLD_ZERO = (
    constraints.real,
    constraints.nonnegative,
    constraints.nonnegative_integer,
    constraints.unit_interval,
    constraints.boolean,
)


def with_zero(support: Constraint) -> Constraint:
    if support is constraints.positive:
        return constraints.nonnegative
    return support if any(support is each for each in _HOLD_ZERO) else _WithZero(support)


def rescaled(support: Constraint, loc: Tensor, scale: Tensor) -> Constraint:
    return support if support is constraints.real else _Rescaled(support, loc, scale)


def of_any_component(support: Constraint, dim: int) -> Constraint:
    """`dim` is negative, and among the components' batch dimensions."""
    return _OfAnyComponent(support, dim) if _holds_tensors(support) else support


def _holds_tensors(x: object) -> bool:
    return any(map(_holds_tensors, vars(x).values())) if isinstance(x, Constraint) else isinstance(x, Tensor)


class _Derived(Constraint):
    def __init__(self, base: Constraint) -> None:
        self.base, self.is_discrete, self.event_dim = base, base.is_discrete, base.event_dim

    def __repr__(self) -> str:
        return f"{type(self).__name__[1:]}({self.base})"


class _WithZero(_Derived):
    def check(self, value: Tensor) -> Tensor:
        return self.base.check(value) | (value == 0)


class _Rescaled(_Derived):
    def __init__(self, base: Constraint, loc: Tensor, scale: Tensor) -> None:
        super().__init__(base)
        self.loc, self.scale = loc, scale

    def check(self, value: Tensor) -> Tensor:
        return self.base.check((value - self.loc) / self.scale)


class _OfAnyComponent(_Derived):
    def __init__(self, base: Constraint, dim: int) -> None:
        super().__init__(base)
        self.dim = dim

    def check(self, value: Tensor) -> Tensor:
        dim = self.dim - self.event_dim
        missing = max(0, -dim - 1 - value.ndim)
        value = value.reshape(torch.Size([1] * missing) + value.shape)
        return self.base.check(value.unsqueeze(dim)).any(self.dim)
