"""Censored of the families whose tails have no kernel, against mpmath."""

import math

import mpmath as mp
import pytest
import torch
from torch import distributions as torchs
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import fusednll as fn
from fusednll.backends.reference import beta_fraction
from tests.support.compare import loss_and_gradients


def incomplete_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def gamma(is_upper, y, a, rate):
    return mp.gammainc(a, *((rate * y, mp.inf) if is_upper else (0, rate * y)), regularized=True)


def beta(is_upper, y, a, b):
    return incomplete_beta(b, a, 1 - y) if is_upper else incomplete_beta(a, b, y)


def poisson(is_upper, y, rate):
    return gamma(not is_upper, 1, mp.ceil(y) if is_upper else mp.floor(y) + 1, rate)


def negative_binomial(is_upper, y, mean, r):
    return beta(not is_upper, mean / (mean + r), mp.ceil(y) if is_upper else mp.floor(y) + 1, r)


def student_t(is_upper, y, df, loc, scale):
    z = (y - loc) / scale * (1 if is_upper else -1)
    if abs(z) < 1:
        return (1 - mp.sign(z) * incomplete_beta(0.5, df / 2, z * z / (df + z * z))) / 2
    beyond = incomplete_beta(df / 2, 0.5, df / (df + z * z)) / 2
    return beyond if z > 0 else 1 - beyond


# Each point is a bound and then the parameters. Whole concentrations end the continued fraction early.
POINTS = {
    (fn.Gamma, gamma): [
        (1.5, 2, 1),
        (4, 1, 1),
        (0.01, 0.02, 3),
        (900, 2.5, 4),
        (1e-30, 40, 1),
        (395, 400, 1),
    ],
    (fn.Beta, beta): [(0.3, 2, 3), (0.9, 0.1, 0.2), (0.999, 2, 300), (0.5, 200, 210)],
    (fn.Poisson, poisson): [(3, 2.5), (1, 0.01), (2.5, 2000), (700, 1), (300, 305)],
    (fn.NegativeBinomial, negative_binomial): [
        (3, 2.5, 2),
        (5, 4, 1e9),
        (1, 30, 0.01),
        (4000, 2, 3),
        (9, 9, 1),
    ],
    (fn.StudentT, student_t): [
        (0, 3, 0, 1),
        (1, 2, 0.5, 2),
        (1e9, 50, 0, 1),
        (-2, 1e6, 1, 1),
        (7, 0.1, 0, 3),
    ],
}


def censored(base, is_upper, bound):
    return fn.Censored(base, upper=bound) if is_upper else fn.Censored(base, lower=bound)


@pytest.mark.parametrize(("family", "tail"), POINTS, ids=lambda x: x.__name__)
@pytest.mark.parametrize("is_upper", [False, True], ids=["lower", "upper"])
def test_a_tail_and_its_gradients_are_right_where_its_probability_underflows(family, tail, is_upper):
    points = POINTS[family, tail]
    bound, *parameters = torch.tensor(points, dtype=torch.float64).unbind(1)

    def loss(*parameters):
        return fn.nll(censored(family(*parameters), is_upper, bound), bound, reduction="none")

    def exact(y, *parameters):
        def function(*at):
            return -mp.log(tail(is_upper, y, *at))

        orders = torch.eye(len(parameters), dtype=torch.int64).tolist()
        return [function(*parameters), *[mp.diff(function, parameters, x, h=1e-20) for x in orders]]

    with mp.workdps(50):
        expected = [[float(x) for x in exact(*map(mp.mpf, point))] for point in points]
    found = torch.stack(loss_and_gradients(loss, *parameters, upstream=1.0), 1)
    assert_close(found, torch.tensor(expected, dtype=torch.float64), rtol=1e-11, atol=1e-12)


def test_second_derivatives_and_recomputed_steps(monkeypatch):
    def loss(a, rate, lower):
        return fn.nll(fn.Censored(fn.Gamma(a, fn.Exp(rate)), lower, 9.0), torch.tensor([0.25, 1.0, 9.0]))

    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (2.0, 0.3, 0.5)]
    assert gradcheck(loss, tensors, fast_mode=True)
    assert gradgradcheck(loss, tensors, fast_mode=True)
    kept = loss_and_gradients(loss, *tensors)
    monkeypatch.setattr(beta_fraction, "_MANY", 0)
    assert_close(loss_and_gradients(loss, *tensors), kept, rtol=1e-14, atol=0)


@pytest.mark.parametrize("base", [fn.Gamma(2.0, 1.0), fn.Beta(2.0, 3.0), fn.Poisson(2.0)], ids=repr)
def test_a_bound_beyond_all_outcomes_is_certain_or_impossible(base):
    y = torch.tensor(-1.0)
    assert fn.nll(fn.Censored(base, upper=-1.0), y) == 0
    assert fn.nll(fn.Censored(base, lower=-1.0), y) == math.inf


def test_a_hidden_elements_parameters_are_checked_and_a_dropped_ones_are_not():
    a, y = torch.tensor([2.0, -1.0], requires_grad=True), torch.full((2,), 3.0)
    distribution = fn.Censored(fn.Gamma(a, 1.0), upper=3.0)
    with pytest.raises(ValueError, match="concentration has negative"):
        fn.nll(distribution, y)
    loss = fn.nll(distribution, y, mask=torch.tensor([True, False]))
    assert_close(loss, torch.tensor(3 - math.log(4)))
    assert torch.autograd.grad(loss, a)[0][1] == 0


BASES = {
    "inflated_counts": lambda x: fn.ZeroInflated(fn.NegativeBinomial(fn.Exp(x), fn.Softplus(x)), x),
    "hurdle": lambda x: fn.ZeroInflated(fn.Normal(x, 1.0), x),
    "reversed": lambda x: fn.Affine(fn.Gamma(fn.Exp(x), 1.0), 4.0, -2.0),
    "scaled_mixture": lambda x: fn.Affine(
        fn.Mixture(fn.StudentT(3.0, torch.stack([x, -x], -1)), x[:2]), 1, 2
    ),
    "censored": lambda x: fn.Censored(fn.Laplace(x, 1.0), -1.0, 5.0),
    "torchs": lambda x: torchs.Cauchy(x, 2.0),
}


@pytest.mark.parametrize("name", BASES)
def test_the_tails_of_wrapped_and_foreign_bases(name):
    x, y = torch.randn(3, dtype=torch.float64, requires_grad=True), torch.tensor([0.0, 1.0, 2.0]).double()

    def log_prob(x):
        return fn.Censored(BASES[name](x), 0.0, 2.0).log_prob(y)

    base = BASES[name](x.detach())
    expected = [base.cdf(y)[0].log(), base.log_prob(y)[1], (1 - base.cdf(y - 1e-13))[2].log()]
    assert_close(log_prob(x), torch.stack(expected))
    assert gradcheck(log_prob, [x], fast_mode=True)


def test_both_tails_of_torchs_gumbel():
    z = torch.tensor([-6.0, -1, 0.5, 16, 200])
    loc, is_low = (-z).requires_grad_(), z < 0
    censored = fn.Censored(
        torchs.Gumbel(loc, 1.0), *[torch.where(x, 0, y) for x, y in ((is_low, -1), (~is_low, 1))]
    )
    found = censored.log_prob(torch.zeros(5))
    expected = torch.where(is_low, -loc.double().exp(), (-(-loc.double().exp()).expm1()).log()).float()
    assert_close(*[(x, torch.autograd.grad(x.sum(), loc)) for x in (found, expected)])


def test_the_logarithm_of_a_uniform():
    """Where no tail is asked for, the Uniform gets other ends, and they too must have a logarithm."""
    loc, y = torch.zeros(2, requires_grad=True), torch.tensor([-1.0, 0.0])
    transforms = [torchs.ExpTransform().inv, torchs.AffineTransform(loc, 1.0)]
    base = torchs.TransformedDistribution(torchs.Uniform(torch.full((2,), 0.2), 0.7), transforms)
    found = fn.Censored(base, upper=-0.5).log_prob(y)
    expected = torch.stack([-1 - loc[0], (0.7 - (-0.5 - loc[1]).exp()).log()]) + math.log(2)
    assert_close(*[(x, torch.autograd.grad(x.sum(), loc)) for x in (found, expected)])
