"""Each fused family and each link, beside the same written out in torch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

import fusednll as fn
from benchmarks import formulas
from benchmarks.workload import chance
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


def _central(shape: Sequence[int], device: torch.device) -> Tensor:
    """Locations near enough to the targets that the peers' tail probabilities do not underflow."""
    return torch.empty(shape, device=device).uniform_(-1.0, 1.0)


def shares(shape: Sequence[int], device: torch.device) -> Tensor:
    return torch.empty(shape, device=device).uniform_(0.05, 0.95)


class Parameter(NamedTuple):
    """What a formula is given, so that it never takes the logarithm of an exponential."""

    tensor: Tensor
    is_log: bool = False

    def value(self) -> Tensor:
        return self.tensor.exp() if self.is_log else self.tensor

    def log(self) -> Tensor:
        return self.tensor if self.is_log else self.tensor.log()


@dataclass(frozen=True)
class Link:
    fused: Callable[[Any], Any]
    written_out: Callable[[Tensor], Parameter]
    sample: Sampler
    """Draws the values that go into the link."""


_LOCATION = Link(lambda h: h, Parameter, _central)
LINKS = {
    "softplus": Link(fn.Softplus, lambda h: Parameter(formulas.softplus(h)), _mild),
    "softplus+floor": Link(
        lambda h: fn.Softplus(h, floor=0.1), lambda h: Parameter(formulas.softplus(h) + 0.1), _mild
    ),
    "exp": Link(fn.Exp, lambda h: Parameter(h, is_log=True), _mild),
    "sigmoid": Link(fn.Sigmoid, lambda h: Parameter(h.sigmoid()), _mild),
    "no-link": Link(lambda h: h, Parameter, positive),
}


@dataclass(frozen=True)
class Family:
    fused: Callable[..., Any]
    """Builds the distribution from its parameters and the tensors that it holds."""
    formula: Callable[..., Tensor]
    """The unreduced loss, from a `Parameter` for each parameter, the held tensors and the target."""
    is_positive: tuple[bool, ...]
    """For each parameter, whether it takes a link."""
    target: Sampler
    """Is given the parameters' shape."""
    are_counts: bool = False
    held: tuple[Callable[[Tensor], Tensor], ...] = ()
    """Each draws, from the target, a tensor that gets no gradient."""
    event_dim: int | None = None
    """The dimension of the parameters that the loss lacks."""
    unshared: int = 0
    """How many of the first parameters must have the full shape."""

    def links(self, link: str) -> list[Link]:
        return [LINKS[link] if is_positive else _LOCATION for is_positive in self.is_positive]


# A formula that takes `observed` costs the whole tail above the target where that is False.


def _poisson(rate: Parameter, y: Tensor, constant: str = "exact") -> Tensor:
    return formulas.poisson(rate.value(), rate.log(), y, constant)


def _negative_binomial(mean: Parameter, theta: Parameter, y: Tensor) -> Tensor:
    return -formulas.negative_binomial_log_probs(mean.value(), mean.log(), theta.value(), theta.log(), y)[1]


def _normal(
    loc: Parameter,
    std: Parameter,
    y: Tensor,
    constant: str = "exact",
    beta: float = 0.0,
    observed: Tensor | None = None,
) -> Tensor:
    scale = std.value()
    z = (y - loc.value()) / scale
    loss = 0.5 * z**2 + std.log()
    if constant == "exact":
        loss = loss + formulas.HALF_LOG_TAU
    if beta:
        loss = loss * scale.detach() ** (2 * beta)
    return loss if observed is None else torch.where(observed, loss, -formulas.normal_tail(z).log())


def _log_normal(loc: Parameter, std: Parameter, y: Tensor, observed: Tensor | None = None) -> Tensor:
    log_y = y.log()
    return _normal(loc, std, log_y, observed=observed) + _if_observed(observed, log_y)


def _laplace(loc: Parameter, scale: Parameter, y: Tensor, observed: Tensor | None = None) -> Tensor:
    z = (y - loc.value()) / scale.value()
    distance = z.abs()
    loss = distance + math.log(2)
    if observed is None:
        return loss + scale.log()
    tail = torch.where(z > 0, loss, -formulas.log1p(-0.5 * torch.exp(-distance)))
    return torch.where(observed, loss + scale.log(), tail)


def _exponential(rate: Parameter, y: Tensor, observed: Tensor | None = None) -> Tensor:
    return rate.value() * y - _if_observed(observed, rate.log())


def _weibull(scale: Parameter, power: Parameter, y: Tensor, observed: Tensor | None = None) -> Tensor:
    cumulative, log_hazard = formulas.weibull_terms(scale.log(), power.value(), power.log(), y.log())
    return cumulative - _if_observed(observed, log_hazard)


def _if_observed(observed: Tensor | None, term: Tensor) -> Tensor:
    return term if observed is None else torch.where(observed, term, 0.0)


def _gamma(concentration: Parameter, rate: Parameter, y: Tensor) -> Tensor:
    power = concentration.value()
    return rate.value() * y + power.lgamma() - power * rate.log() - (power - 1) * y.log()


def _student_t(df: Parameter, loc: Parameter, scale: Parameter, y: Tensor) -> Tensor:
    return formulas.student_t(df.value(), scale.value(), y - loc.value())


def of_values(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *inputs: formula(*[parameter.value() for parameter in inputs[:-1]], inputs[-1])


def _flags(shape: Sequence[int], device: torch.device) -> Tensor:
    return chance(0.2, shape, device).float()


FAMILIES = {
    "poisson": Family(fn.Poisson, _poisson, (True,), counts, are_counts=True),
    "normal": Family(lambda loc, std: fn.Normal(loc, std=std), _normal, (False, True), _shifted),
    "exponential": Family(fn.Exponential, _exponential, (True,), positive),
    "laplace": Family(fn.Laplace, _laplace, (False, True), _shifted),
    "von-mises": Family(fn.VonMises, of_values(formulas.von_mises), (False, True), _angles),
    "gamma": Family(fn.Gamma, _gamma, (True, True), positive),
    "negative-binomial": Family(
        fn.NegativeBinomial, _negative_binomial, (True, True), counts, are_counts=True
    ),
    "student-t": Family(fn.StudentT, _student_t, (True, False, True), _shifted),
    "bernoulli": Family(
        lambda logits: fn.Bernoulli(logits=logits),
        of_values(formulas.bernoulli),
        (False,),
        _flags,
        are_counts=True,
    ),
    "beta": Family(fn.Beta, of_values(formulas.beta), (True, True), shares),
    "log-normal": Family(fn.LogNormal, _log_normal, (False, True), positive),
    "weibull": Family(fn.Weibull, _weibull, (True, True), shares),
}


def fused_parameters(links: Sequence[Link], raw: Sequence[Any]) -> list[Any]:
    return [link.fused(tensor) for link, tensor in zip(links, raw, strict=True)]


def written_out_parameters(links: Sequence[Link], raw: Sequence[Tensor]) -> list[Parameter]:
    return [link.written_out(widened(tensor)) for link, tensor in zip(links, raw, strict=True)]
