"""Bernoulli, Beta, Weibull and LogNormal beside torch and scipy, and at the ends of their supports."""

import math

import pytest
import torch
import torch.nn.functional as F
from scipy import integrate, stats
from torch import distributions as torchs
from torch.testing import assert_close

import fusednll as fn
from tests.support.compare import assert_near, loss_and_gradients
from tests.support.forecasts import double

A, B = double([0.5, 0.8, 2.0, 30.0]), double([3.0, 0.6, 9.0, 1.0])
PAIRS = {
    "logits": (lambda: fn.Bernoulli(logits=A - B), torchs.Bernoulli(logits=A - B)),
    "probs": (lambda: fn.Bernoulli(A / (A + B)), torchs.Bernoulli(A / (A + B))),
    "sigmoid": (lambda: fn.Bernoulli(fn.Sigmoid(A - B)), torchs.Bernoulli(logits=A - B)),
    "log_probs": (lambda: fn.Bernoulli(fn.Exp(-A)), torchs.Bernoulli((-A).exp())),
    "beta": (lambda: fn.Beta(fn.Exp(A.log()), B), torchs.Beta(A, B)),
    "weibull": (lambda: fn.Weibull(A, fn.Exp((B + 0.5).log())), torchs.Weibull(A, B + 0.5)),
}


def each(distribution, y):
    return fn.nll(distribution, y, reduction="none")


@pytest.mark.parametrize("name", PAIRS)
def test_is_torchs_class(name):
    ours, theirs = PAIRS[name][0](), PAIRS[name][1]
    for attribute in ("batch_shape", "support", "has_rsample", "has_enumerate_support"):
        assert getattr(ours, attribute) == getattr(theirs, attribute)
    for attribute in (*theirs.arg_constraints, "mean", "mode", "variance"):
        assert_close(getattr(ours, attribute), getattr(theirs, attribute))
    value = theirs.sample((5,))
    assert_close((ours.log_prob(value), ours.entropy()), (theirs.log_prob(value), theirs.entropy()))
    assert_close(ours.to_torch().log_prob(value), theirs.log_prob(value))


def test_soft_targets_give_torchs_cross_entropy(backend):
    x, y = torch.randn(300, device=backend.device) * 5, torch.rand(300, device=backend.device)
    expected = loss_and_gradients(F.binary_cross_entropy_with_logits, x, y)
    for build in (lambda x: fn.Bernoulli(logits=x), lambda x: fn.Bernoulli(fn.Sigmoid(x))):
        assert_near(loss_and_gradients(lambda x, y: fn.nll(build(x), y), x, y), expected)  # noqa: B023
    assert_near([fn.nll(fn.Bernoulli(logits=x), y > 0.5)], [fn.nll(fn.Bernoulli(logits=x), y.round())])


def test_probabilities_of_zero_and_one(backend):
    p, y = torch.tensor([[0.0, 1, 0, 1, 0, 1], [0, 1, 1, 0, 0.5, 0.5]], device=backend.device)
    loss, gradient = loss_and_gradients(lambda p: each(fn.Bernoulli(p), y), p, upstream=1.0)
    assert loss.tolist() == [0, 0, *[math.inf] * 4]
    assert gradient.tolist() == [1, -1, *[-math.inf, math.inf] * 2]


def test_a_link_that_takes_a_probability_above_one_gives_nan(backend):
    distribution = fn.Bernoulli(fn.Exp(torch.tensor(0.1, device=backend.device)))
    assert each(distribution, torch.tensor([0.0, 0.5, 1.0], device=backend.device)).isnan().all()
    assert distribution.mean.isnan()


@pytest.mark.parametrize(
    ("arguments", "match"),
    [
        ({}, "exactly one of probs and logits"),
        ({"probs": 0.5, "logits": 0.0}, "exactly one of probs and logits"),
        ({"probs": 1.5}, r"probs must be in \[0, 1\]"),
        ({"probs": fn.Sigmoid(torch.zeros(1), floor=0.1)}, "probs cannot be a Sigmoid with a floor"),
        ({"probs": torch.tensor([1.5]), "validate_args": True}, "probs has entries outside"),
    ],
)
def test_bernoullis_bad_arguments(arguments, match):
    with pytest.raises(ValueError, match=match):
        fn.Bernoulli(**arguments)


def test_bernoullis_steps():
    distribution, outcomes = fn.Bernoulli(double([[0.0], [0.25], [1.0]])), double([-1, 0, 0.5, 1, 2])
    assert distribution.cdf(outcomes).tolist() == [[0, 1, 1, 1, 1], [0, 0.75, 0.75, 1, 1], [0, 0, 0, 1, 1]]
    shares = double([0.1, 0.75, 0.76, 1])
    assert distribution.icdf(shares).tolist() == [[0, 0, 0, 0], [0, 0, 1, 1], [1, 1, 1, 1]]
    assert fn.Bernoulli(logits=-60.0).icdf(1.0) == 1
    assert distribution.enumerate_support(expand=False).flatten().tolist() == [0, 1]
    invalid = fn.Bernoulli(torch.tensor([1.5, math.nan]))
    for result in (invalid.cdf(1), invalid.icdf(0.3), invalid.sample(), invalid.mode, invalid.variance):
        assert result.isnan().all()


def test_the_density_at_an_end_of_the_support(backend):
    power = torch.tensor([0.2, 0.7, 1.0, 3.0], device=backend.device)
    zeros, infinite = torch.zeros_like(power), [-math.inf, -math.inf]
    for distribution, end, at_one in (
        (fn.Beta(power, 4.0), zeros, -math.log(4)),
        (fn.Beta(4.0, power), zeros + 1, -math.log(4)),
        (fn.Weibull(4.0, power), zeros, math.log(4)),
    ):
        assert each(distribution, end).tolist() == pytest.approx([*infinite, at_one, math.inf])
    assert each(fn.LogNormal(0.0, power), zeros).tolist() == [math.inf] * 4


@pytest.mark.parametrize("build", [fn.Beta, fn.Weibull])
def test_the_gradients_at_zero_with_a_concentration_of_one(backend, build):
    def loss(other, y):
        return each(build(1.0, other) if build is fn.Beta else build(other, 1.0), y)

    inputs = torch.tensor([[4.0], [0.0]], device=backend.device)
    expected = {fn.Beta: [-0.25, 3], fn.Weibull: [0.25, 0.25]}[build]
    assert [x.item() for x in loss_and_gradients(loss, *inputs, upstream=1.0)[1:]] == pytest.approx(expected)


def test_betas_cdf_and_icdf_are_scipys():
    ours, scipys = fn.Beta(A, B), stats.beta(A.numpy(), B.numpy())
    values, shares = double([[-1], [0], [0.2], [0.9], [1], [3]]), double([[0], [1e-6], [0.5], [0.999], [1]])
    assert_close(ours.cdf(values), double(scipys.cdf(values.numpy())), rtol=1e-9, atol=1e-14)
    assert_close(ours.icdf(shares), double(scipys.ppf(shares.numpy())), rtol=1e-9, atol=0)
    inside = double([0.2, 0.5, 0.6, 0.9]).requires_grad_()
    assert torch.autograd.gradcheck(ours.cdf, inside) and torch.autograd.gradcheck(ours.icdf, inside)
    invalid = fn.Beta(1.0, torch.tensor([-1.0, math.nan]))
    for result in (invalid.cdf(0.5), invalid.icdf(0.3), invalid.sample(), invalid.mode, ours.icdf(1.1)):
        assert result.isnan().all()


@pytest.mark.parametrize("y", [0.0, 0.3, 1.0])
def test_crps_on_the_unit_interval(y):
    for distribution, cdf in (
        (fn.Bernoulli(0.2), stats.bernoulli(0.2).cdf),
        (fn.Beta(0.3, 2), stats.beta(0.3, 2).cdf),
        (fn.Beta(70, 0.9), stats.beta(70, 0.9).cdf),
    ):
        exact, _ = integrate.quad(lambda x: (cdf(x) - (x > y)) ** 2, 0, 1, points=[y])  # noqa: B023
        assert fn.crps(distribution, double(y)).item() == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize("build", [fn.Beta, fn.Weibull])
def test_samples_carry_the_gradient_of_the_mean(build):
    parameters = double([1.5, 2.5]).requires_grad_()
    found, expected = build(*parameters).rsample((40_000,)).mean(), build(*parameters).mean
    assert_close(*[torch.autograd.grad(x, parameters) for x in (found, expected)], rtol=0, atol=5e-3)
