"""Seeded sweeps of wrapped and row-normalising likelihoods against mpmath. A row has three elements."""

import functools
import math
import os
import random
from typing import NamedTuple

import mpmath as mp
import pytest
import torch

import fusednll as fn
from tests.support import oracle

POINTS = int(os.environ.get("FUSEDNLL_TEST_SWEEP_POINTS", "60")) // 2


class Draw:
    """A point's numbers are all ordinary, or all range widely."""

    def __init__(self, rng):
        self.rng, self.reach = rng, rng.choice([1, 1, 5, 25, 100])

    def log(self):
        return self.rng.uniform(-self.reach, self.reach)

    def logs(self, count=3):
        """Half the time close together, though far from 0."""
        centre = self.log()
        is_close = self.rng.random() < 0.5
        return [centre + self.rng.gauss(0, 1) if is_close else self.log() for _ in range(count)]

    def positive(self):
        return math.exp(self.log() / 2)

    def real(self):
        return self.rng.choice([-1, 1]) * self.positive()

    def near(self, value, spread):
        return value + spread * self.rng.gauss(0, 1) * self.rng.choice([1e-3, 1, 1, 5, 40, 1000])

    def count(self, mean):
        mean = min(mean, 1e12)
        return float(
            self.rng.choice([0, 1, round(abs(self.rng.gauss(mean, mean**0.5))), round(self.positive())])
        )


def softplus(x):
    return mp.log1p(mp.exp(x))


def log_sum_exp(xs):
    return mp.log(mp.fsum(map(mp.exp, xs)))


def inflated(base_loss, logit, y):
    return softplus(logit) + (base_loss if y != 0 else -log_sum_exp([logit, -base_loss]))


def normal_tail(z):
    """-log P(Z >= z)"""
    return -mp.log(mp.erfc(z / mp.sqrt(2)) / 2)


def censored_normal(loc, std, lower, upper, y):
    if y <= lower:
        return normal_tail((loc - lower) / std)
    return normal_tail((upper - loc) / std) if y >= upper else oracle.normal(loc, std**2, y)


def poisson_multinomial(rates, ys, weight):
    total, count = mp.fsum(rates), mp.fsum(ys)
    profile = mp.fsum(
        mp.loggamma(y + 1) - oracle.xlogy(y, rate / total) for rate, y in zip(rates, ys, strict=True)
    )
    return profile - mp.loggamma(count + 1) + weight * oracle.poisson(total, count)


def draw_inflated_counts(draw):
    log_mean = draw.log()
    return log_mean, draw.log(), draw.log(), draw.count(math.exp(log_mean))


def draw_rescaled(draw):
    df, inner, loc, log_scale = draw.positive(), draw.real(), draw.real(), draw.log()
    scale = math.exp(min(log_scale, 50))
    return df, inner, loc, log_scale, draw.near(loc + scale * inner, scale)


def draw_censored(draw):
    loc, std = draw.real(), draw.positive()
    lower, upper = sorted(draw.near(loc, std) for _ in range(2))
    return loc, math.log(std), lower, upper, draw.near(loc, std)


def draw_censored_and_rescaled(draw):
    loc, log_std, *rest = draw_censored(draw)
    return loc, draw.rng.choice([-1, 1]) * math.exp(log_std), *rest


def draw_mixture(draw):
    locs, log_stds = [draw.real() for _ in range(3)], [x / 2 for x in draw.logs()]
    return *draw.logs(), *locs, *log_stds, draw.near(locs[0], math.exp(log_stds[0]))


def draw_shares(draw):
    logits, library = draw.logs(), draw.positive()
    powers = [math.exp(x - max(logits)) for x in logits]
    return *logits, library, *[draw.count(library * x / sum(powers)) for x in powers]


def draw_profile(draw):
    *logits, _, a, b, c = draw_shares(draw)
    return *logits, a, b, c


def draw_rates(draw):
    *logits, a, b, c = draw_profile(draw)
    return *[math.exp(x / 2) for x in logits], a, b, c


def rows(columns):
    """Each three in turn."""
    return [torch.stack(columns[i : i + 3], -1) for i in range(0, len(columns), 3)]


def of(distribution, y):
    return fn.nll(distribution, y, reduction="none")


def mixture(*columns):
    logits, loc, log_std = rows(columns[:-1])
    return of(fn.Mixture(fn.Normal(loc, std=fn.Exp(log_std)), logits), columns[-1])


def exact_mixture(*x):
    joint = [x[k] - oracle.normal(x[3 + k], mp.exp(2 * x[6 + k]), x[9]) for k in range(3)]
    return log_sum_exp(x[:3]) - log_sum_exp(joint)


def shares(a, b, c, library, *ys):
    logits, y = rows((a, b, c, *ys))
    return fn.nll(fn.Poisson(fn.Softmax(logits), library.unsqueeze(-1)), y, dim=-1, reduction="sum")


def exact_shares(*x):
    return mp.fsum(oracle.poisson(x[3] * mp.exp(x[k] - log_sum_exp(x[:3])), x[4 + k]) for k in range(3))


def terms_of_shares(output, *x):
    """A logit's gradient is g - p sum(g), where each g is a mean less a count."""
    if not 1 <= output <= 3:
        return 0
    return x[3 + output] + mp.exp(x[output - 1] - log_sum_exp(x[:3])) * (2 * x[3] + sum(x[4:]))


class Sweep(NamedTuple):
    loss: object  # Of a column for each input.
    exact: object
    point: object
    constants: tuple = ()  # The inputs in which the loss is not smooth.
    terms: object = lambda *_: 0  # Of an output that is a sum: their size, to which its error is relative.


def profile_sweep(link, weight):
    def loss(*columns):
        rate, y = rows(columns)
        return of(fn.PoissonMultinomial(getattr(fn, link)(rate) if link else rate, total_weight=weight), y)

    def exact(*x):
        return poisson_multinomial([oracle.LINKS[link](each) for each in x[:3]], x[3:], weight)

    def terms(output, *x):
        """A rate's gradient is a mean less a count, and a count's a difference of logarithms."""
        if output == 0:  # A mean that is rounded misses its count, which costs this much in float32.
            return sum(x[3:]) * torch.finfo(torch.float32).eps
        if output > 3:
            return mp.log(2 + sum(x[3:]))
        return x[2 + output] / (1 if link else x[output - 1])

    return Sweep(loss, exact, draw_profile if link else draw_rates, terms=terms)


SWEEPS = {
    "zero-inflated negative binomial": Sweep(
        lambda m, r, gate, y: of(fn.ZeroInflated(fn.NegativeBinomial(fn.Exp(m), fn.Exp(r)), gate), y),
        lambda m, r, gate, y: inflated(oracle.negative_binomial(mp.exp(m), mp.exp(r), y), gate, y),
        draw_inflated_counts,
        (3,),
    ),
    "zero-inflated poisson": Sweep(
        lambda m, gate, y: of(fn.ZeroInflated(fn.Poisson(fn.Exp(m)), gate), y),
        lambda m, gate, y: inflated(oracle.poisson(mp.exp(m), y), gate, y),
        lambda draw: (m := draw.log(), draw.log(), draw.count(math.exp(m))),
        (2,),
    ),
    "hurdle": Sweep(
        lambda a, gate, y: of(fn.ZeroInflated(fn.Gamma(a, 1.0), gate), y),
        lambda a, gate, y: oracle.gamma(a, 1, y) + softplus(gate) if y else softplus(-gate),
        lambda draw: (a := draw.positive(), draw.log(), draw.rng.choice([0.0, abs(draw.near(a, a**0.5))])),
        (2,),
    ),
    "rescaled student-t": Sweep(
        lambda df, inner, loc, s, y: of(fn.Affine(fn.StudentT(df, inner), loc, fn.Exp(s)), y),
        lambda df, inner, loc, s, y: oracle.student_t(df, loc + mp.exp(s) * inner, mp.exp(s), y),
        draw_rescaled,
    ),
    "censored normal": Sweep(
        lambda loc, s, lower, upper, y: of(fn.Censored(fn.Normal(loc, std=fn.Exp(s)), lower, upper), y),
        lambda loc, s, *rest: censored_normal(loc, mp.exp(s), *rest),
        draw_censored,
    ),
    "censored and rescaled normal": Sweep(
        lambda loc, s, lower, upper, y: of(
            fn.Censored(fn.Affine(fn.Normal(0.0, 1.0), loc, s), lower, upper), y
        ),
        lambda loc, s, *rest: censored_normal(loc, abs(s), *rest),
        draw_censored_and_rescaled,
    ),
    "mixture": Sweep(mixture, exact_mixture, draw_mixture),
    "softmax": Sweep(shares, exact_shares, draw_shares, terms=terms_of_shares),
    "categorical": Sweep(
        lambda *columns: of(fn.Categorical(logits=rows(columns[:3])[0]), columns[3].detach()),
        lambda *x: log_sum_exp(x[:3]) - x[int(mp.nint(x[3]))],
        lambda draw: (*draw.logs(), float(draw.rng.randrange(3))),
        (3,),
    ),
    "profile alone": profile_sweep("Exp", 0.0),
    "profile and total": profile_sweep("Softplus", 0.25),
    "profile of plain rates": profile_sweep(None, 1.0),
}


@functools.cache
def oracles(name):
    """Of float32 points, which serve float64 too. A bound's neighbours are left out: the loss jumps there."""
    sweep, rng, found = SWEEPS[name], random.Random(name), []
    while len(found) < POINTS:
        point = torch.tensor(sweep.point(Draw(rng)), dtype=torch.float32).tolist()
        gaps = [abs(point[-1] - bound) > 1e-5 * abs(bound) for bound in point[-3:-1]]
        is_smooth = "censored" not in name or (all(gaps) and point[-3] < point[-2])
        if is_smooth and all(map(math.isfinite, point)):
            found.append(oracle.Oracle(sweep.exact, point))
    return found


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", SWEEPS)
def test_sweep(backend, name, dtype):
    sweep, points = SWEEPS[name], oracles(name)
    columns = zip(*[each.point for each in points], strict=True)
    inputs = [
        torch.tensor(column, dtype=dtype, device=backend.device, requires_grad=i not in sweep.constants)
        for i, column in enumerate(columns)
    ]
    loss = sweep.loss(*inputs)
    loss.sum().backward()
    found = [
        f"output {output} at {each.point}: {value} is {excess:.2g} bounds from {float(each.value(output))}"
        for output, got in enumerate([loss, *[x.grad for x in inputs]])
        if output - 1 not in sweep.constants
        for each, value in zip(points, got.tolist(), strict=True)
        if (excess := each.excess(output, value, dtype)) > 1
        and not abs(value - each.value(output))
        < 16 * torch.finfo(dtype).eps * sweep.terms(output, *each.point)
    ]
    assert not found, "\n".join(found)
