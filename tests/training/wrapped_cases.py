"""As cases.py, for wrapped and row-normalising likelihoods. Every tensor's first dimension is the rows."""

import math

import torch
import torch.nn.functional as F

import fusednll as fn
from tests.support import programs as textbook
from tests.training.cases import COLUMNS, Case, counts, mask, positive, real


def _masked_mean(losses, keep):
    return (losses * keep).sum() / keep.sum()


def _single_cell(head, library, y, keep):
    h, gate = fn.chunk(head, 2)
    return fn.nll(fn.ZeroInflated(fn.NegativeBinomial(fn.Softmax(h), 2.0, library), gate), y, mask=keep)


def _single_cell_formula(head, library, y, keep):
    h, gate = head.chunk(2, -1)
    r, mean = 2.0, h.softmax(-1) * library
    log_p = (
        torch.lgamma(y + r) - torch.lgamma(y + 1) + r * (r / (r + mean)).log() + y * (mean / (r + mean)).log()
    )
    return _masked_mean(-textbook.inflated(log_p, gate, y), keep)


def _normal(loc, scale, y):
    return -(((y - loc) / scale) ** 2) / 2 - scale.log() - math.log(2 * math.pi) / 2


def _mixture(head, y, keep):
    loc, raw, logits = fn.chunk(head, 3)
    return fn.nll(fn.Mixture(fn.Normal(loc, fn.Softplus(raw, 0.5)), logits), y, mask=keep)


def _mixture_formula(head, y, keep):
    loc, raw, logits = head.chunk(3, -1)
    log_p = _normal(loc, F.softplus(raw) + 0.5, y.unsqueeze(-1))
    return _masked_mean(-textbook.mixed(log_p, logits, -1), keep)


def _nested(loc, logits, y, keep):
    inner = fn.Mixture(fn.Affine(fn.Normal(loc, 1.0), scale=2.0), logits)
    return fn.nll(fn.Mixture(inner, logits[..., 0]), y, mask=keep)


def _nested_formula(loc, logits, y, keep):
    inner = textbook.mixed(_normal(2 * loc, loc.new_full((), 2.0), y[..., None, None]), logits, -1)
    return _masked_mean(-textbook.mixed(inner, logits[..., 0], -1), keep)


SINGLE_CELL = Case(
    "single_cell",
    _single_cell,
    _single_cell_formula,
    lambda n: (real(n, 2 * COLUMNS), 9 * positive(n, 1), counts(n), mask(n)),
    learned=2,
)
MIXTURE = Case("mixture", _mixture, _mixture_formula, lambda n: (real(n, COLUMNS, 9), real(n), mask(n)))
CLASSES = Case(
    "classes",
    lambda logits, y: fn.nll(fn.Categorical(logits=logits), y, reduction="none"),
    lambda logits, y: -logits.log_softmax(-1).gather(-1, y.unsqueeze(-1)).squeeze(-1),
    lambda n: (real(n, COLUMNS, 4), torch.randint(4, (n, COLUMNS))),
)
PROFILE = Case(
    "profile",
    lambda h, y, weight: fn.nll(fn.PoissonMultinomial(fn.Softplus(h), 1, 0.2), y, weight=weight, dim=1),
    lambda h, y, weight: -(textbook.profile(F.softplus(h), y, 1, 0.2) * weight).sum(1) / weight.sum(1),
    lambda n: (real(n, COLUMNS, 3), torch.poisson(real(n, COLUMNS, 3).exp()), positive(n, 3)),
)
SURVIVAL = Case(
    "survival",
    lambda h, time, event: fn.nll(
        fn.Censored(fn.Exponential(fn.Exp(h)), upper=torch.where(event, math.inf, time)), time
    ),
    lambda h, time, event: (h.exp() * time - h * event).mean(),
    lambda n: (real(n), positive(n), mask(n)),
)
IN_PARTS = Case(
    "in_parts",
    _nested,
    _nested_formula,
    lambda n: (real(n, COLUMNS, 2, 3), real(n, COLUMNS, 2, 3), real(n), mask(n)),
    learned=2,
)
WRAPPED = [SINGLE_CELL, MIXTURE, CLASSES, PROFILE, SURVIVAL, IN_PARTS]
