"""Each fused family beside its `torch.distributions` class, and each link beside its torch function."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, distributions

import fusednll as fn
from benchmarks import formulas
from fusednll.bench.dropins import Sampler, counts, positive, real
from fusednll.bench.problem import widened


def _mild(shape: Sequence[int], device: torch.device) -> Tensor:
    """Raw outputs whose exponential stays far from float16's limits."""
    return torch.empty(shape, device=device).uniform_(-1.0, 1.5)


def _angles(shape: Sequence[int], device: torch.device) -> Tensor:
    return torch.empty(shape, device=device).uniform_(-math.pi, math.pi)


def _shifted(shape: Sequence[int], device: torch.device) -> Tensor:
    """Off-centre targets: a broadcast location's gradient would otherwise cancel to rounding noise."""
    return real(shape, device).add_(1.0)


@dataclass(frozen=True)
class Link:
    fused: Callable[[Any], Any]
    written_out: Callable[[Tensor], Tensor]
    sample: Sampler
    """Draws the values that go into the link."""


def _unchanged(tensor: Tensor) -> Tensor:
    return tensor


_LOCATION = Link(_unchanged, _unchanged, real)
LINKS = {
    "softplus": Link(fn.Softplus, F.softplus, _mild),
    "softplus+floor": Link(lambda h: fn.Softplus(h, floor=0.1), lambda h: F.softplus(h) + 0.1, _mild),
    "exp": Link(fn.Exp, torch.exp, _mild),
    "no-link": Link(_unchanged, _unchanged, positive),
}


@dataclass(frozen=True)
class Family:
    fused: Callable[..., Any]
    torch_class: Callable[..., Any]
    is_positive: tuple[bool, ...]
    """For each parameter, whether it takes a link."""
    target: Sampler

    def links(self, link: str) -> list[Link]:
        return [LINKS[link] if is_positive else _LOCATION for is_positive in self.is_positive]


FAMILIES = {
    "poisson": Family(fn.Poisson, distributions.Poisson, (True,), counts),
    "normal": Family(lambda loc, std: fn.Normal(loc, std=std), distributions.Normal, (False, True), _shifted),
    "exponential": Family(fn.Exponential, distributions.Exponential, (True,), positive),
    "laplace": Family(fn.Laplace, distributions.Laplace, (False, True), _shifted),
    "von-mises": Family(fn.VonMises, distributions.VonMises, (False, True), _angles),
    "gamma": Family(fn.Gamma, distributions.Gamma, (True, True), positive),
    "negative-binomial": Family(fn.NegativeBinomial, formulas.negative_binomial, (True, True), counts),
    "student-t": Family(fn.StudentT, distributions.StudentT, (True, False, True), _shifted),
}


def fused_parameters(links: Sequence[Link], raw: Sequence[Any]) -> list[Any]:
    return [link.fused(tensor) for link, tensor in zip(links, raw, strict=True)]


def written_out_parameters(links: Sequence[Link], raw: Sequence[Tensor]) -> list[Tensor]:
    return [link.written_out(widened(tensor)) for link, tensor in zip(links, raw, strict=True)]
