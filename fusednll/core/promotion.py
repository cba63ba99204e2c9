"""The dtype that torch's own losses return, which the drop-ins must match."""

from typing import NamedTuple

import torch
from torch import Tensor


def result_dtype(family: str, input: Tensor, *others: Tensor | float) -> torch.dtype | None:
    """torch's promotion, but never a half type under autocast. None if only torch takes these tensors."""
    dtype = input.dtype
    if input.layout is not torch.strided or input.is_nested:
        return None
    order_matters = not dtype.is_floating_point
    for other in others:
        if isinstance(other, Tensor):
            if other.layout is not torch.strided or other.is_nested:
                return None
            own = other.dtype
            if own.is_complex:
                return None
            if own is not dtype and own.is_floating_point:
                order_matters = order_matters or input.ndim == 0 or other.ndim == 0
                dtype = dtype if order_matters else torch.promote_types(dtype, own)
    if order_matters:
        if dtype.is_complex:
            return None
        dtype = _dtype_step_by_step(family, input, *others)
    if dtype.itemsize < 4 and not input.is_meta and torch.is_autocast_enabled(input.device.type):
        return torch.float32
    return dtype


class _Term(NamedTuple):
    """What type promotion sees of a tensor."""

    dtype: torch.dtype | None  # None for integers and bool.
    has_dims: bool

    def join(self, other: "_Term") -> "_Term":
        if self.dtype is None or other.dtype is None:
            dtype = other.dtype if self.dtype is None else self.dtype
        elif self.has_dims == other.has_dims:
            dtype = torch.promote_types(self.dtype, other.dtype)
        else:
            dtype = self.dtype if self.has_dims else other.dtype
        return _Term(dtype, self.has_dims or other.has_dims)

    def floating_dtype(self) -> torch.dtype:
        return torch.get_default_dtype() if self.dtype is None else self.dtype


def _term(x: Tensor) -> _Term:
    return _Term(x.dtype if x.is_floating_point() else None, x.ndim > 0)


def _dtype_step_by_step(family: str, input: Tensor, *others: Tensor | float) -> torch.dtype:
    """Follows torch's formula, in which integers become floating, and scalars gain dimensions, midway."""
    x = _term(input)
    floated = _Term(x.floating_dtype(), x.has_dims)  # exp(input), or input with a Python float.
    terms = [_term(other) if isinstance(other, Tensor) else floated for other in others]
    if family == "gaussian_nll":
        return x.join(terms[0]).join(terms[1]).floating_dtype()
    product = terms[0].join(x) if family == "poisson_nll_log_input" else terms[0]
    return floated.join(product).floating_dtype()
