"""What a fused distribution offers besides its loss: moments, samples, quantiles and divergences."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, cast

import torch
from torch import Tensor
from torch.distributions import Distribution, Transform, kl_divergence, register_kl

from fusednll.backends import reference
from fusednll.core import internals
from fusednll.core.arguments import as_tensor_or_number
from fusednll.core.call import Operand
from fusednll.core.shapes import broadcasts
from fusednll.distributions.copies import copied
from fusednll.families import FAMILIES, Interval
from fusednll.laws.law import Law


def from_torch_class(name: str) -> Tensor:
    """A property that torch's own class computes. Not cached: optimisers edit parameters in place."""
    return cast(Tensor, property(lambda self: getattr(self.to_torch(), name)))


class HasLaw(Distribution):
    """Its moments, samples, `cdf` and `icdf` are those of `law`."""

    _needs_double = True  # Or else the parameters' own type serves for moments and samples.

    def law(self, dtype: torch.dtype | None = None, device: torch.device | None = None) -> Law:
        """A parameter outside its domain becomes NaN here, or it could give plausible numbers."""
        raise NotImplementedError

    def require_valid(self, where: Tensor | None = None, prefix: str = "") -> None:
        """Raises if a parameter lies outside its domain, anywhere or `where`. It waits for the device."""
        raise NotImplementedError

    def _summary(self, compute: Callable[[Law], Tensor], sample_shape: Sequence[int] = ()) -> Tensor:
        dtype = parameter_dtype(self, torch.float32)
        law = self.law(None if self._needs_double else dtype)
        return filled(compute(law).to(dtype), self._extended_shape(torch.Size(sample_shape)))

    @property
    def mean(self) -> Tensor:
        return self._summary(lambda law: law.mean())

    @property
    def mode(self) -> Tensor:
        return self._summary(lambda law: law.mode())

    @property
    def variance(self) -> Tensor:
        return self._summary(lambda law: law.variance())

    @property
    def stddev(self) -> Tensor:
        return self._summary(lambda law: law.stddev())

    def entropy(self) -> Tensor:
        return self._summary(lambda law: law.entropy())

    def _draw(self, sample_shape: Sequence[int]) -> Tensor:
        shape, dtype = self._extended_shape(torch.Size(sample_shape)), parameter_dtype(self, torch.float32)
        return self._summary(lambda law: law.draw(shape, dtype), sample_shape)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with torch.no_grad():
            return self._draw(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        if not self.has_rsample:
            raise NotImplementedError(f"{type(self).__name__}'s samples have no gradient; call sample")
        return self._draw(sample_shape)

    def _at(self, value: Tensor | float, compute: Callable[[Law, Tensor, torch.dtype], Tensor]) -> Tensor:
        """Computed in float64, and rounded once, to the type that `compute` is told."""
        value, dtype = as_tensor_or_number(value, "value"), parameter_dtype(self, torch.float32)
        if isinstance(value, Tensor):
            if value.is_complex():
                raise TypeError(f"value must be real, not {value.dtype}")
            if not broadcasts(value.shape, shape := self._extended_shape()):
                raise ValueError(
                    f"value of shape {tuple(value.shape)} does not broadcast with {tuple(shape)}"
                )
            law, dtype = self.law(device=value.device), value.dtype if value.dtype is torch.float64 else dtype
            value = value.to(law.device, law.dtype)
        else:
            law = self.law()
            value = law.constant(value)
        return filled(compute(law, value, dtype).to(dtype), torch.broadcast_shapes(value.shape, law.shape))

    def cdf(self, value: Tensor | float) -> Tensor:
        """P(Y <= value)"""
        return self._at(value, _cdf)

    def icdf(self, value: Tensor | float) -> Tensor:
        """The least y with P(Y <= y) >= value. NaN for a value outside [0, 1]."""
        return self._at(value, lambda law, p, _: law.quantile(torch.where((p < 0) | (p > 1), math.nan, p)))


def _cdf(law: Law, y: Tensor, dtype: torch.dtype) -> Tensor:
    """The outer edges of bins are infinite, and must not put NaN into the parameters' gradients."""
    if law.wraps:
        return law.tail(y)
    share = law.tail(torch.where(y.isinf(), 1, law.snapped(y, dtype)))
    return torch.where(y.isinf(), 0 * share + (y > 0), share)


class Predictive(HasLaw):
    """Reaches the parameters only through `_raw_parameters`, so it does not care how they are stored."""

    family: str
    _law_class: ClassVar[Any]  # A Law that takes the parameters in the family's order.
    _least_dtype = torch.float32
    wraps_a_base = False
    base: Distribution  # Only if so.

    def _raw_parameters(self) -> list[tuple[Operand, str, float]]:
        """Each parameter's tensor or number (None if left out), link and floor, in the family's order."""
        raise NotImplementedError

    def to_torch(self) -> Distribution:
        """The same distribution as an instance of torch's own class, with links and exposure applied."""
        raise NotImplementedError(f"{type(self).__name__} has no counterpart in torch.distributions")

    def to_torch_for(self, dtype: torch.dtype) -> Distribution:
        """`to_torch`, to meet values of `dtype`. For float64, no number or link rounds to float32 first."""
        if dtype is not torch.float64 or parameter_dtype(self, torch.float32) is dtype:
            return self.to_torch()
        return copied(self, _least_dtype=dtype).to_torch()

    def _device(self, beside: torch.device | None = None) -> torch.device | None:
        """A scalar on the CPU may go with tensors elsewhere, its own or others that are on `beside`."""
        devices = [x.device for x, _, _ in self._raw_parameters() if isinstance(x, Tensor)]
        devices += [] if beside is None else [beside]
        others = [each for each in devices if each.type != "cpu"]
        return (others or devices)[0] if devices else None

    def _linked(
        self, dtype: torch.dtype | None = None, device: torch.device | None = None
    ) -> list[reference.Parameter]:
        """The parameters in plain torch, by default in the kernels' type. No exposure counts as 1."""
        raws, links, floors = zip(*self._raw_parameters(), strict=True)
        dtype = dtype or parameter_dtype(self, self._least_dtype)
        tensors = reference.as_tensors(raws, dtype, self._device(device))
        return [reference.Parameter(*each) for each in zip(tensors, links, floors, strict=True)]

    def _values(self) -> list[Tensor]:
        return [parameter.value for parameter in self._linked()]

    def _domains(self) -> list[tuple[str, Operand, Interval | None]]:
        """Each parameter's name, raw value, and the bounds that no link has lifted."""
        family = FAMILIES[self.family]
        return [
            (name, x, family.domains.get(name) if link == "identity" and isinstance(x, Tensor) else None)
            for name, (x, link, _) in zip(family.parameters, self._raw_parameters(), strict=True)
        ]

    def require_valid(self, where: Tensor | None = None, prefix: str = "") -> None:
        for name, x, domain in self._domains():
            if (
                domain is not None
                and (domain.excludes(x) if where is None else domain.excludes(x) & where).any()
            ):
                raise ValueError(f"{prefix}{name} has entries outside [{domain.low:g}, {domain.high:g}]")

    def law(self, dtype: torch.dtype | None = None, device: torch.device | None = None) -> Law:
        device = self._device(device) or torch.empty(0).device
        parameters = self._linked(dtype or reference.widest_dtype(device), device)
        for parameter, (_, _, domain) in zip(parameters, self._domains(), strict=True):
            parameter.raw = parameter.raw.to(device)
            if domain is not None:
                parameter.raw = torch.where(domain.excludes(parameter.raw), math.nan, parameter.raw)
        return self._law_of(*parameters)

    @property
    def _needs_double(self) -> bool:  # type: ignore[override]
        return type(self)._law_class.needs_double

    def _law_of(self, *parameters: reference.Parameter) -> Law:
        return type(self)._law_class(*parameters)


def filled(x: Tensor, shape: torch.Size) -> Tensor:
    """Unlike `expand`'s result, it can be written to."""
    return x if x.shape == shape else x.expand(shape).contiguous()


def held_by(holder: Distribution | Transform) -> dict[str, Any]:
    """Its attributes, but for a transform's cached inverse, which points back to it."""
    follows_inverse = isinstance(holder, internals.InverseTransform)
    return {name: value for name, value in holder.__dict__.items() if name != "_inv" or follows_inverse}


def parameter_dtype(holder: object, at_least: torch.dtype) -> torch.dtype:
    """`at_least`, promoted with the floating-point tensors that a distribution or transform holds."""
    if isinstance(holder, Predictive):
        in_double = any(
            isinstance(x, Tensor) and x.dtype is torch.float64 for x, _, _ in holder._raw_parameters()
        )
        at_least = torch.promote_types(at_least, torch.float64 if in_double else torch.float32)
        return parameter_dtype(holder.base, at_least) if holder.wraps_a_base else at_least
    if isinstance(holder, Tensor) and holder.is_floating_point():
        return torch.promote_types(at_least, holder.dtype)
    if isinstance(holder, Distribution | Transform | list):
        for value in holder if isinstance(holder, list) else held_by(holder).values():
            at_least = parameter_dtype(value, at_least)
    return at_least


@register_kl(Predictive, Predictive)
@register_kl(Predictive, Distribution)
@register_kl(Distribution, Predictive)
def _kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    dtype = parameter_dtype(p, parameter_dtype(q, torch.float32))
    p, q = (each.to_torch_for(dtype) if isinstance(each, Predictive) else each for each in (p, q))
    return kl_divergence(p, q)
