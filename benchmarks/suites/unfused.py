"""`nll` of objects that are not ours, against the same loss written out on their `log_prob`.

Both sides build the distribution, with validation off.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch import distributions as torchs
from torch.nn.functional import softplus

import fusednll as fn
from benchmarks.suite import Options, Suite
from fusednll.bench.contest import Batch, Case, Contender, Contest
from fusednll.bench.dropins import Sampler, counts, positive, real
from fusednll.bench.problem import EAGER, Problem, autograd_step
from fusednll.bench.settings import Settings

WHERE = "where"  # The eager peer multiplies by the mask, and this one selects.
_STEPS, _CLASSES = 32, 5


class CensoredWeibull(torchs.Distribution):
    """As a user would write it. `observed` is 1 for an event, and 0 for a time that was cut short."""

    def __init__(self, scale: Tensor, shape: Tensor, observed: Tensor) -> None:
        self.scale, self.shape, self.observed = scale, shape, observed
        super().__init__(scale.shape)

    def log_prob(self, value: Tensor) -> Tensor:
        log_hazard = self.shape * (value / self.scale).log()
        return self.observed * (log_hazard + (self.shape / value).log()) - log_hazard.exp()


class Forecast(torchs.StudentT):
    """Forecasting libraries add methods to torch's classes in this way."""


def _rescaled_forecast(df: Tensor, loc: Tensor, raw: Tensor, per_series: Tensor) -> torchs.Distribution:
    base = Forecast(2 + softplus(df), loc, softplus(raw))
    return torchs.TransformedDistribution(base, [torchs.AffineTransform(0.0, per_series)])


def _mixture(logits: Tensor, loc: Tensor, raw: Tensor) -> torchs.Distribution:
    return torchs.MixtureSameFamily(torchs.Categorical(logits=logits), torchs.Normal(loc, softplus(raw)))


def _flags(shape: Any, device: torch.device) -> Tensor:
    return (real(shape, device) > 0).float()


def _shares(shape: Any, device: torch.device) -> Tensor:
    return real(shape, device).sigmoid()


def _by_class(shape: Any, device: torch.device) -> Tensor:
    return real((*shape, _CLASSES), device)


def _by_series(shape: Any, device: torch.device) -> Tensor:
    return positive((shape[0], 1), device)


def _labels(shape: Any, device: torch.device) -> Tensor:
    return counts(shape, device).long() % _CLASSES


# How to build it, its raw parameters, the data that it holds, and its target.
_Row = tuple[Callable[..., torchs.Distribution], list[Sampler], list[Sampler], Sampler]
_WITHOUT_KERNELS: dict[str, _Row] = {
    "cauchy": (lambda a, b: torchs.Cauchy(a, softplus(b)), [real, real], [], real),
    "gumbel": (lambda a, b: torchs.Gumbel(a, 1 + softplus(b)), [real, real], [], real),
    "binomial": (lambda a: torchs.Binomial(_CLASSES, logits=a), [real], [], _flags),
    "own censored weibull": (
        lambda a, b, observed: CensoredWeibull(1 + softplus(a), softplus(b), observed),
        [real, real],
        [_flags],
        positive,
    ),
}
_WITH_KERNELS: dict[str, _Row] = {
    "normal": (lambda a, b: torchs.Normal(a, softplus(b)), [real, real], [], real),
    "bernoulli": (lambda a: torchs.Bernoulli(logits=a), [real], [], _flags),
    "beta": (lambda a, b: torchs.Beta(softplus(a), softplus(b)), [real, real], [], _shares),
    "weibull": (lambda a, b: torchs.Weibull(1 + softplus(a), softplus(b)), [real, real], [], positive),
    "categorical": (lambda a: torchs.Categorical(logits=a), [_by_class], [], _labels),
    "mixture of normals": (_mixture, [_by_class] * 3, [], real),
    "rescaled student-t subclass": (_rescaled_forecast, [real] * 3, [_by_series], real),
}


def _contest(row: _Row, shape: tuple[int, ...], is_masked: bool, settings: Settings) -> Contest:
    build, parameters, held, target = row

    def ours(*tensors: Tensor) -> Tensor:
        *arguments, y, mask = tensors
        return fn.nll(build(*arguments), y, mask if is_masked else None)

    def multiplied(*tensors: Tensor) -> Tensor:
        *arguments, y, mask = tensors
        log_prob: Tensor = build(*arguments).log_prob(y)
        return -(log_prob * mask).sum() / mask.sum() if is_masked else -log_prob.mean()

    def selected(*tensors: Tensor) -> Tensor:
        *arguments, y, mask = tensors
        return -torch.where(mask, build(*arguments).log_prob(y), 0).sum() / mask.sum()

    where = shape, settings.device
    data = (*[sample(*where) for sample in held], target(*where), real(*where) > -0.8)
    batches = [Batch(tuple(sample(*where) for sample in parameters), data)]
    contest = Problem(ours, multiplied, batches).contest(settings.backends)
    if not is_masked:
        return contest
    return replace(contest, peers=[*contest.peers, Contender(WHERE, autograd_step(selected), batches)])


def _cases(options: Options) -> list[Case]:
    groups = [
        ("no kernel", _WITHOUT_KERNELS, False),
        ("no kernel, masked", _WITHOUT_KERNELS, True),
        ("torch's objects, masked", _WITH_KERNELS, True),
    ]
    shapes = [(series, _STEPS) for series in ((32, 4096) if options.quick else (32, 256, 4096, 32768))]
    return [
        Case(
            group,
            name,
            shape,
            partial(_contest, row, shape, is_masked, options.settings),
            (EAGER, WHERE) if is_masked else (EAGER,),
            streams_its_inputs=False,
        )
        for group, rows, is_masked in groups
        for name, row in rows.items()
        for shape in shapes
    ]


SUITE = Suite("Torch's and users' own distributions against their log_prob", _cases)
