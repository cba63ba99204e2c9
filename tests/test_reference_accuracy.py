"""The reference serves torch.func and second derivatives, so it is held to the kernels' bound."""

import itertools
import math

import mpmath as mp
import pytest
import torch

import fusednll as fn
from tests.support import oracle
from tests.support.backends import REFERENCE
from tests.support.sweeps import DROP_INS, LIKELIHOODS, assert_within_bound, oracles

DOUBLE = torch.float64
SWEEPS = [*[(name, None) for name in DROP_INS], *itertools.product(LIKELIHOODS, [None, "Exp", "Softplus"])]


@pytest.fixture(autouse=True)
def on_the_reference():
    with REFERENCE.active():
        yield


@pytest.mark.parametrize("dtype", [torch.float32, DOUBLE], ids=str)
@pytest.mark.parametrize(("name", "link"), SWEEPS)
def test_sweep(name, link, dtype):
    sweep = (DROP_INS | LIKELIHOODS)[name]
    assert_within_bound(REFERENCE, sweep, oracles(sweep, dtype, link), dtype, link)


class FarOracle(oracle.Oracle):
    """Central differences, with digits for raw values up to 800."""

    def derivative(self, index, order):
        with mp.workdps(500):
            point, step = [mp.mpf(x) for x in self.point], mp.mpf(10) ** -20
            low, middle, high = (
                self.formula(*point[:index], point[index] + by, *point[index + 1 :])
                for by in (-step, 0, step)
            )
            return [middle, (high - low) / (2 * step), (high - 2 * middle + low) / step**2][order]


@pytest.mark.parametrize("link", ["Exp", "Softplus"])
@pytest.mark.parametrize("name", [name for name in LIKELIHOODS if name != "poisson_stirling"])
def test_two_derivatives_in_a_link_that_is_out_of_range(name, link):
    sweep = LIKELIHOODS[name]
    template = oracles(sweep, DOUBLE, link)[0]
    raws = (-800.0, -400.0, -3.0, *[(400.0, 800.0), (30.0,)][link == "Softplus"])
    points = [
        [*[raw if i in far else 0.5 for i in range(len(template.point) - 1)], y]
        for far in {*[(i,) for i in sweep.linked], sweep.linked}
        for raw in raws
        for y in sweep.targets
    ]
    inputs = [torch.tensor(column, dtype=DOUBLE) for column in zip(*points, strict=True)]
    linked = [inputs[i].requires_grad_() for i in sweep.linked]
    loss = sweep.loss(*[getattr(fn, link)(x) if i in sweep.linked else x for i, x in enumerate(inputs)])
    firsts = torch.autograd.grad(loss.sum(), linked, create_graph=True)
    for index, first in zip(sweep.linked, firsts, strict=True):
        (second,) = torch.autograd.grad(first.sum(), inputs[index], retain_graph=True)
        for point, *found in zip(points, loss.tolist(), first.tolist(), second.tolist(), strict=True):
            exact = [float(FarOracle(template.formula, point).derivative(index, order)) for order in range(3)]
            if abs(exact[0]) < 1e150:
                # torch's trigamma has eight digits.
                for got, wanted, tolerance in zip(found, exact, (1e-13, 1e-13, 1e-8), strict=True):
                    assert got == pytest.approx(wanted, rel=tolerance, abs=tolerance), (point, index)


def derivatives(loss_of, at, dtype=DOUBLE):
    x = torch.tensor(at, dtype=dtype, requires_grad=True)
    loss = loss_of(x)
    (first,) = torch.autograd.grad(loss, x, create_graph=True)
    return [loss.item(), first.item(), torch.autograd.grad(first, x)[0].item()]


def test_an_underflowed_concentration():
    found = derivatives(lambda x: fn.nll(fn.NegativeBinomial(3, fn.Softplus(x)), torch.tensor(2)), -400.0)
    assert found == pytest.approx([400 + math.log(2), -1, 0], abs=1e-13)


@pytest.mark.parametrize("concentration", [0.1, 3.0, 1e6, 1e20])
def test_a_huge_count(concentration):
    with mp.workdps(60):
        exact = oracle.negative_binomial(mp.mpf(1e14), mp.mpf(concentration), mp.mpf(1e14))
    loss = fn.nll(fn.NegativeBinomial(1e14, concentration), torch.tensor(1e14, dtype=DOUBLE))
    assert loss.item() == pytest.approx(float(exact), rel=4e-15)


@pytest.mark.parametrize("link", ["Exp", "Softplus"])
@pytest.mark.parametrize(
    ("raw", "floor"), [(-110.0, 1e-50), (-690.0, 1e-300), (-900.0, 1e-300), (2.0, 1e-300)]
)
def test_a_tiny_floor(link, raw, floor):
    found = derivatives(lambda x: fn.nll(fn.Poisson(getattr(fn, link)(x, floor)), torch.tensor(2)), raw)
    exact = FarOracle(lambda x: oracle.poisson(oracle.LINKS[link](x) + floor, 2), [raw])
    assert found == pytest.approx([float(exact.derivative(0, order)) for order in range(3)], abs=1e-12)


def test_a_total_count_of_zero():
    count, logits = inputs = torch.tensor([0.0, 0.7], dtype=DOUBLE, requires_grad=True)
    distribution = torch.distributions.NegativeBinomial(count, logits=logits)
    loss = fn.nll(distribution, torch.tensor(0))
    assert loss == 0 and fn.nll(distribution, torch.tensor(2)) == math.inf
    assert torch.autograd.grad(loss, inputs)[0].tolist() == pytest.approx([math.log1p(math.exp(0.7)), 0])
