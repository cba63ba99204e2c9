"""The tails that `Censored` takes, against mpmath: from where they round to 1 to far beyond underflow."""

import functools
import math
import random

import mpmath as mp
import pytest
import torch

import fusednll as fn
from fusednll.distributions.base import FusedDistribution
from tests.support import oracle
from tests.support.compare import assert_near, loss_and_gradients
from tests.support.sweeps import (
    POINTS,
    POSITIVE,
    Sweep,
    aged,
    assert_within_bound,
    corners,
    drawn_beyond_float32,
    oracles,
)


def normal_beyond(z):
    if abs(z) > 1e6:  # mpmath would take very long.
        return z * z / 2 + mp.log(z * mp.sqrt(2 * mp.pi)) + 1 / z**2 if z > 0 else mp.mpf(0)
    return -mp.log(mp.ncdf(-z))


def laplace_beyond(z):
    return z + mp.log(2) if z > 0 else -mp.log1p(-mp.exp(max(z, -5000)) / 2)


def of_hazard(side, logarithm):
    if side < 0 and logarithm < -1000:
        return -logarithm
    hazard = oracle.cumulative_hazard(logarithm)
    return hazard if side > 0 else -mp.log(-mp.expm1(-min(hazard, 5000)))


def in_a_tail(draw, power=1, of_log=False):
    """Mostly at a few to a few thousand scales from the location."""
    loc = math.log(draw.positive()) if of_log else draw.rng.choice([0.0, draw.real()])
    spread = draw.positive()
    z = draw.rng.gauss(0, 1) * draw.rng.choice([1e-3, 1, 5, 15, 100, 3000, draw.positive()])
    y = loc + z * spread ** (1 / power)
    return loc, spread, math.exp(min(y, 700)) if of_log else y


def waited(draw):
    rate = draw.positive()
    return rate, draw.rng.choice([draw.positive(), 10 ** draw.rng.uniform(-2, 2.2) / rate])


# Each one's exact loss of the side and the inputs, how to draw those, which take a link, and its targets.
TAILS = {
    "normal_std": (lambda side, m, s, y: normal_beyond(side * (y - m) / s), in_a_tail, (1,)),
    "normal_var": (
        lambda side, m, v, y: normal_beyond(side * (y - m) / mp.sqrt(v)),
        functools.partial(in_a_tail, power=2),
        (1,),
    ),
    "log_normal": (
        lambda side, m, s, y: normal_beyond(side * (mp.log(y) - m) / s),
        functools.partial(in_a_tail, of_log=True),
        (1,),
    ),
    "laplace": (lambda side, m, b, y: laplace_beyond(side * (y - m) / b), in_a_tail, (1,)),
    "exponential": (lambda side, rate, y: of_hazard(side, mp.log(rate * y)), waited, (0,)),
    "weibull": (lambda side, s, k, y: of_hazard(side, k * mp.log(y / s)), aged, (0, 1)),
}
ON_THE_POSITIVES = ("log_normal", "exponential", "weibull")
every_tail = pytest.mark.parametrize("name", TAILS)
both_sides = pytest.mark.parametrize("side", [1.0, -1.0], ids=["upper", "lower"])


def tail_of(name, side):
    def loss(*inputs):
        return fn.nll(FusedDistribution(f"{name}_tail", *inputs[:-1], side), inputs[-1], reduction="none")

    return loss


@functools.cache
def sweep_of(name, side):
    exact, point, linked = TAILS[name]
    targets = {"targets": POSITIVE} if name in ON_THE_POSITIVES else {}
    return Sweep(
        f"{name}_tail", tail_of(name, side), functools.partial(exact, side), point, linked, **targets
    )


@every_tail
@both_sides
@pytest.mark.parametrize(
    ("dtype", "link"),
    [(torch.float32, None), (torch.float32, "Exp"), (torch.float64, "Softplus")],
    ids=str,
)
def test_sweep(backend, name, side, dtype, link):
    sweep = sweep_of(name, side)
    points = oracles(sweep, dtype, link)[: POINTS // (2 if dtype is torch.float32 else 4)]
    assert_within_bound(backend, sweep, points, dtype, link)


@every_tail
@both_sides
def test_parameters_that_float32_cannot_hold(backend, name, side):
    sweep = sweep_of(name, side)
    points = [*drawn_beyond_float32(sweep, "Exp"), *corners(sweep, torch.float32)]
    assert_within_bound(backend, sweep, random.Random(name).sample(points, POINTS // 3), torch.float32, "Exp")


@pytest.mark.parametrize(
    ("name", "parameters", "slope"),
    [
        ("log_normal", (0.3, 2.0), 0),
        ("exponential", (2.0,), 2),
        ("weibull", (2.0, 1.5), 0),
        ("weibull", (2.0, 1.0), 0.5),
        ("weibull", (2.0, 0.7), math.inf),
        ("weibull", (2.0, 0.2), math.inf),
    ],
    ids=str,
)
def test_all_of_a_positive_family_lies_above_zero(backend, name, parameters, slope):
    inputs = [torch.tensor([x], device=backend.device) for x in (*parameters, 0.0)]
    found = loss_and_gradients(tail_of(name, 1.0), *inputs, upstream=1.0)
    assert [x.item() for x in found] == [0, *[0] * len(parameters), slope]
    assert tail_of(name, -1.0)(*inputs).item() == math.inf


@pytest.mark.parametrize(
    "family",
    [fn.LogNormal, fn.Weibull, lambda a, b: fn.Exponential(a * b)],
    ids=["log_normal", "weibull", "exponential"],
)
def test_a_bound_below_a_positive_family_is_certain_or_impossible(backend, family):
    bound = torch.tensor([-1e-40, -0.5, -1.0, -7.0, -3e38], device=backend.device)
    a, b = torch.full_like(bound, 2.0), torch.tensor([0.2, 0.7, 1.0, 1.5, 1.0], device=backend.device)

    def loss(a, b, upper):
        return fn.nll(fn.Censored(family(a, b), upper=upper), torch.ones_like(a), reduction="none")

    assert not torch.stack(loss_and_gradients(loss, a, b, bound, upstream=1.0)).any()
    assert fn.nll(fn.Censored(family(a, b), lower=bound), bound, reduction="none").isposinf().all()


@every_tail
def test_the_two_tails_make_one_and_the_side_has_no_gradient(backend, name):
    inputs = [torch.rand(50, device=backend.device) * 2 + 0.2 for _ in range(2 + (name != "exponential"))]
    side = torch.rand(50, device=backend.device).round() * 2 - 1
    loss, of_side = loss_and_gradients(lambda side: tail_of(name, side)(*inputs), side)
    assert_near([(-loss).exp() + (-tail_of(name, -side)(*inputs)).exp()], [torch.ones_like(loss)])
    assert of_side.eq(0).all()


@every_tail
@both_sides
def test_second_derivatives(name, side):
    """On each side of every point at which the reference changes its formula."""
    y = [0.004, 0.3, 0.9, 1.7, 4.0, 9.0] if name in ON_THE_POSITIVES else [-9.0, -2.0, 0.4, 0.8, 2.0, 9.0]
    parameters = [[0.6] * 6, [0.3, 0.8, 1.0, 1.4, 1.9, 0.7]][name == "exponential" :]
    inputs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (*parameters, y)]
    assert torch.autograd.gradgradcheck(tail_of(name, side), inputs, fast_mode=True)
