"""Wrapped and row-normalising likelihoods that are fused whole, each beside its textbook formula.

A case's tensors are its parameters and then its target. `shape` is the elements', and `dim` is the negative
dimension that a case with rows normalises along.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import distributions as torchs

import fusednll as fn
from fusednll.distributions.classes import class_report

_DRAWS = {
    "real": lambda shape, _: torch.randn(shape),
    "positive": lambda shape, _: torch.rand(shape) * 2 + 0.4,
    "signed": lambda shape, _: (torch.rand(shape) + 0.5) * torch.randn(shape).sign(),
    "count": lambda shape, _: torch.poisson(torch.full(shape, 3.0)) * (torch.rand(shape) < 0.6),
    "sparse": lambda shape, _: (torch.rand(shape) * 2 + 0.4) * (torch.rand(shape) < 0.6),
    "low": lambda shape, _: torch.where(torch.rand(shape) < 0.8, -torch.rand(shape), -math.inf),
    "high": lambda shape, _: torch.where(torch.rand(shape) < 0.8, torch.rand(shape) + 0.5, math.inf),
    "class": lambda shape, length: torch.randint(length, shape),
}


@dataclass(frozen=True)
class Case:
    name: str
    family: str
    draws: str  # A word of _DRAWS for each tensor. With "/row", it has one value for each row.
    build: Callable  # From the parameters and `dim` to the distribution.
    log_prob: Callable  # From the tensors and `dim`.

    def __str__(self):
        return self.name

    @property
    def has_event(self):
        return any(word in self.family for word in ("mixture", "categorical", "poisson_multinomial"))

    @property
    def has_rows(self):
        return self.has_event or "softmax" in self.family

    def inputs(self, shape, device="cpu", dtype=torch.float32, dim=-1):
        tensors = []
        for draw in self.draws.split():
            word, _, per_row = draw.partition("/")
            x = _DRAWS[word](without(shape, dim) if per_row else tuple(shape), shape[dim])
            tensors.append(x.to(device, dtype if x.is_floating_point() else None))
        return tensors

    def loss_shape(self, shape, dim=-1):
        """That of a mask or weight, and of the unreduced loss."""
        return without(shape, dim) if self.has_event else tuple(shape)

    def loss(self, along=-1, **options):
        """A function of the tensors. `options` are `nll`'s."""
        return lambda *tensors: fn.nll(self.build(*tensors[:-1], along), tensors[-1], **options)


def report_of(distribution, target):
    if isinstance(distribution, fn.Categorical):
        return class_report(distribution, target)
    return distribution.fusion_report(target)


def without(shape, dim):
    return tuple(size for index, size in enumerate(shape) if index != dim % len(shape))


def normal(loc, scale, y):
    return torchs.Normal(loc, scale).log_prob(y)


def student(df, loc, scale, y):
    return torchs.StudentT(df, loc, scale).log_prob(y)


def poisson(rate, y):
    return y * rate.log() - rate - torch.lgamma(y + 1)


def negative_binomial(mean, r, y):
    return torchs.NegativeBinomial(r, logits=mean.log() - r.log(), validate_args=False).log_prob(y)


def inflated(log_p, gate, y):
    by_base = F.logsigmoid(-gate) + log_p
    return torch.where(y == 0, torch.logaddexp(F.logsigmoid(gate), by_base), by_base)


def hurdle(log_density, gate, y):
    return torch.where(y == 0, F.logsigmoid(gate), F.logsigmoid(-gate) + log_density(y + (y == 0)))


def censored_normal(loc, scale, lower, upper, y):
    is_low, is_high = y <= lower, y >= upper
    z = (torch.where(is_low, lower, torch.where(is_high, upper, 0)) - loc) / scale
    return torch.where(
        is_low | is_high, torch.special.log_ndtr(torch.where(is_low, z, -z)), normal(loc, scale, y)
    )


def mixed(log_p, logits, dim):
    return (logits.log_softmax(dim) + log_p).logsumexp(dim)


def profile(rate, y, dim, total_weight):
    count, total = y.sum(dim), rate.sum(dim)
    multinomial = torch.lgamma(count + 1) + (
        y * (rate / total.unsqueeze(dim)).log() - torch.lgamma(y + 1)
    ).sum(dim)
    return multinomial + total_weight * poisson(total, count)


CASES = [
    Case(
        "zero_inflated",
        "zero_inflated.poisson",
        "real real count",
        lambda a, gate, _: fn.ZeroInflated(fn.Poisson(fn.Exp(a)), gate),
        lambda a, gate, y, _: inflated(poisson(a.exp(), y), gate, y),
    ),
    Case(
        "hurdle",
        "zero_inflated.gamma",
        "positive real real sparse",
        lambda a, b, gate, _: fn.ZeroInflated(fn.Gamma(a, fn.Softplus(b)), gate),
        lambda a, b, gate, y, _: hurdle(torchs.Gamma(a, F.softplus(b)).log_prob, gate, y),
    ),
    Case(
        "affine",
        "affine.student_t",
        "positive real real real signed real",
        lambda df, a, b, loc, scale, _: fn.Affine(fn.StudentT(df, a, fn.Softplus(b)), loc, scale),
        lambda df, a, b, loc, scale, y, _: student(df, loc + scale * a, scale.abs() * F.softplus(b), y),
    ),
    Case(
        "censored",
        "censored.normal_std",
        "real real low high real",
        lambda a, b, lower, upper, _: fn.Censored(fn.Normal(a, fn.Softplus(b, 0.3)), lower, upper),
        lambda a, b, lower, upper, y, _: censored_normal(a, F.softplus(b) + 0.3, lower, upper, y),
    ),
    Case(
        "censored_affine",
        "censored.affine.normal_std",
        "real real signed high real",
        lambda a, loc, scale, upper, _: fn.Censored(fn.Affine(fn.Normal(a, 1.5), loc, scale), -0.5, upper),
        lambda a, loc, scale, upper, y, _: censored_normal(
            loc + scale * a, 1.5 * scale.abs(), -0.5, upper, y
        ),
    ),
    Case(
        "softmax",
        "softmax0.poisson",
        "real positive count",
        lambda h, size, dim: fn.Poisson(fn.Softmax(h, dim), size),
        lambda h, size, y, dim: poisson(h.softmax(dim) * size, y),
    ),
    Case(
        "single_cell",
        "softmax0.zero_inflated.negative_binomial",
        "real real positive real count",
        lambda h, r, size, gate, dim: fn.ZeroInflated(
            fn.NegativeBinomial(fn.Softmax(h, dim), fn.Exp(r), size), gate
        ),
        lambda h, r, size, gate, y, dim: inflated(
            negative_binomial(h.softmax(dim) * size, r.exp(), y), gate, y
        ),
    ),
    Case(
        "mixture",
        "mixture.normal_std",
        "real real real real/row",
        lambda a, b, logits, dim: fn.Mixture(fn.Normal(a, fn.Softplus(b, 0.3)), logits, dim),
        lambda a, b, logits, y, dim: mixed(normal(a, F.softplus(b) + 0.3, y.unsqueeze(dim)), logits, dim),
    ),
    Case(
        "affine_mixture",
        "affine.mixture.student_t",
        "real real real/row real/row real/row",
        lambda a, logits, loc, s, dim: fn.Affine(
            fn.Mixture(fn.StudentT(4.0, a), logits, dim), loc, fn.Softplus(s, 0.3)
        ),
        lambda a, logits, loc, s, y, dim: (
            mixed(student(4.0, a, 1.0, ((y - loc) / (F.softplus(s) + 0.3)).unsqueeze(dim)), logits, dim)
            - (F.softplus(s) + 0.3).log()
        ),
    ),
    Case(
        "inflated_mixture",
        "zero_inflated.mixture.poisson",
        "positive real real/row count/row",
        lambda rate, logits, gate, dim: fn.ZeroInflated(fn.Mixture(fn.Poisson(rate), logits, dim), gate),
        lambda rate, logits, gate, y, dim: inflated(
            mixed(poisson(rate, y.unsqueeze(dim)), logits, dim), gate, y
        ),
    ),
    Case(
        "censored_mixture",
        "mixture.censored.normal_std",
        "real real high/row real/row",
        lambda a, logits, upper, dim: fn.Censored(fn.Mixture(fn.Normal(a, 0.75), logits, dim), -0.5, upper),
        lambda a, logits, upper, y, dim: mixed(
            censored_normal(a, 0.75, -0.5, upper.unsqueeze(dim), y.unsqueeze(dim)), logits, dim
        ),
    ),
    Case(
        "categorical",
        "categorical",
        "real class/row",
        lambda logits, dim: fn.Categorical(logits=logits.movedim(dim, -1)),
        lambda logits, y, dim: logits.log_softmax(dim).gather(dim, y.long().unsqueeze(dim)).squeeze(dim),
    ),
    Case(
        "profile",
        "poisson_multinomial",
        "real count",
        lambda h, dim: fn.PoissonMultinomial(fn.Softplus(h), dim, total_weight=0.25),
        lambda h, y, dim: profile(F.softplus(h), y, dim, 0.25),
    ),
    Case(
        "multinomial",
        "poisson_multinomial",
        "positive count",
        lambda rate, dim: fn.PoissonMultinomial(rate, dim, total_weight=0.0),
        lambda rate, y, dim: profile(rate, y, dim, 0.0),
    ),
]
BY_NAME = {case.name: case for case in CASES}
ROW_CASES = [case for case in CASES if case.has_rows]
