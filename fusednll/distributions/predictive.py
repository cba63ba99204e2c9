"""What a fused distribution offers besides its loss: moments, samples, quantiles and divergences."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, kl_divergence, register_kl

from fusednll.backends import reference
from fusednll.core.call import Operand


def from_torch_class(name: str) -> Any:
    """A property that torch's own class computes. Not cached: optimisers edit parameters in place."""
    return property(lambda self: getattr(self.to_torch(), name))


class Predictive(Distribution):
    """Reaches the parameters only through `_raw_parameters`, so it does not care how they are stored."""

    _least_dtype = torch.float32

    def _raw_parameters(self) -> list[tuple[Operand, str, float]]:
        """Each parameter's tensor or number (None if left out), link and floor, in the family's order."""
        raise NotImplementedError

    def to_torch(self) -> Distribution:
        """The same distribution as an instance of torch's own class, with links and exposure applied."""
        raise NotImplementedError

    def to_torch_for(self, dtype: torch.dtype) -> Distribution:
        """`to_torch`, to meet values of `dtype`. For float64, no number or link rounds to float32 first."""
        widened = copy.copy(self)
        widened._least_dtype = torch.promote_types(dtype, torch.float32)
        return widened.to_torch()

    def _linked(self) -> list[reference.Parameter]:
        """The parameters in plain torch, in the type that the kernels compute in. No exposure counts as 1."""
        raws, links, floors = zip(*self._raw_parameters(), strict=True)
        device = next((x.device for x in raws if isinstance(x, Tensor)), None)
        tensors = reference.as_tensors(raws, parameter_dtype(self, self._least_dtype), device)
        return [reference.Parameter(*each) for each in zip(tensors, links, floors, strict=True)]

    def _values(self) -> list[Tensor]:
        return [parameter.value for parameter in self._linked()]

    mean = from_torch_class("mean")
    mode = from_torch_class("mode")
    variance = from_torch_class("variance")
    stddev = from_torch_class("stddev")

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with torch.no_grad():
            return self.to_torch().sample(torch.Size(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.to_torch().rsample(torch.Size(sample_shape))

    def entropy(self) -> Tensor:
        return self.to_torch().entropy()

    def cdf(self, value: Tensor) -> Tensor:
        return self.to_torch_for(value.dtype).cdf(value)

    def icdf(self, value: Tensor) -> Tensor:
        return self.to_torch_for(value.dtype).icdf(value)


def as_torch(distribution: Distribution, dtype: torch.dtype) -> Distribution:
    return distribution.to_torch_for(dtype) if isinstance(distribution, Predictive) else distribution


def parameter_dtype(distribution: Distribution, at_least: torch.dtype) -> torch.dtype:
    """`at_least`, promoted with the floating-point tensors that the distribution holds."""
    if isinstance(distribution, Predictive):
        in_double = any(
            isinstance(x, Tensor) and x.dtype is torch.float64 for x, _, _ in distribution._raw_parameters()
        )
        return torch.promote_types(at_least, torch.float64 if in_double else torch.float32)
    for value in distribution.__dict__.values():
        if isinstance(value, Distribution):
            at_least = parameter_dtype(value, at_least)
        elif isinstance(value, Tensor) and value.is_floating_point():
            at_least = torch.promote_types(at_least, value.dtype)
    return at_least


@register_kl(Predictive, Predictive)
@register_kl(Predictive, Distribution)
@register_kl(Distribution, Predictive)
def _kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    dtype = parameter_dtype(p, parameter_dtype(q, torch.float32))
    return kl_divergence(as_torch(p, dtype), as_torch(q, dtype))
