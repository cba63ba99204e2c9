"""Nestings whose parts differ in support or in layout, or reach their tails through transforms."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from scipy import stats
from torch import distributions as torchs
from torch.testing import assert_close

import fusednll as fn
from tests.support.masks import MASK, spoiled, with_gradient


def doubles(*values):
    return torch.tensor(values, dtype=torch.float64)


def assert_is_scipys(build, log_probability, x, y):
    """Each loss, and the gradient of their sum by central differences."""
    x = x.clone().requires_grad_()
    losses = fn.nll(build(x), y, reduction="none")
    assert_close(losses, -torch.tensor(log_probability(x.detach().numpy(), y.numpy())), rtol=1e-9, atol=1e-12)
    steps = 1e-6 * np.eye(len(x))
    ups, downs = (
        [log_probability(x.detach().numpy() + h, y.numpy()).sum() for h in s] for s in (steps, -steps)
    )
    expected = (doubles(*downs) - doubles(*ups)) / 2e-6
    assert_close(torch.autograd.grad(losses.sum(), x)[0], expected, rtol=1e-5, atol=1e-6)


# From two locations and two scales: the components, and scipy's class for them.
MOVED = {
    "exponential": (lambda loc, scale: fn.Affine(fn.Exponential(1 / scale), loc), stats.expon),
    "gamma": (lambda loc, scale: fn.Affine(fn.Gamma(2.0, 1.0), loc, scale), lambda *x: stats.gamma(2, *x)),
    "beta": (
        lambda loc, scale: fn.Affine(fn.Beta(2.0, 3.0), loc, scale),
        lambda *x: stats.beta(2, 3, *x),
    ),
    "torch_transformed": (
        lambda loc, scale: torchs.TransformedDistribution(
            torchs.Exponential(1 / scale), torchs.AffineTransform(loc, 1.0)
        ),
        stats.expon,
    ),
    # Any use of torch.compile turns validation off by default, for the rest of the process.
    "torch_uniform": (lambda loc, scale: torchs.Uniform(loc, loc + scale, validate_args=True), stats.uniform),
}
TWO_COMPONENTS = doubles(0.0, 1.0, 2.0, 3.0, 0.3, -0.2)  # Locations, scales and logits.


def mixture(name, x):
    return fn.Mixture(MOVED[name][0](x[:2], x[2:4]), x[4:])


def average(name, function, x, y):
    weights = np.exp(x[4:]) / np.exp(x[4:]).sum()
    return getattr(MOVED[name][1](x[:2], x[2:4]), function)(y[:, None]) @ weights


@pytest.mark.parametrize("name", MOVED)
def test_a_target_that_only_some_components_can_give(name):
    y = doubles(0.5, 1.5, 3.5)
    assert_is_scipys(
        lambda x: mixture(name, x), lambda *at: np.log(average(name, "pdf", *at)), TWO_COMPONENTS, y
    )
    assert not fn.explain(mixture(name, TWO_COMPONENTS), y).is_fused
    with pytest.raises(ValueError, match=r"target|support"):
        fn.nll(mixture(name, TWO_COMPONENTS), doubles(-0.5))


@pytest.mark.parametrize("upper", [3.0, 0.75])
def test_the_same_inside_other_wrappers(upper):
    def log_probability(x, y):
        low, inside, high = (average("exponential", each, x, y) for each in ("cdf", "pdf", "sf"))
        return np.log(np.where(y == 0, 1, np.select([y <= 0.25, y >= upper], [low, high], inside)) / 2)

    def build(x):
        return fn.ZeroInflated(fn.Censored(mixture("exponential", x), 0.25, upper), 0.0)

    assert_is_scipys(build, log_probability, TWO_COMPONENTS, doubles(0.0, 0.25, 0.5, upper - 0.1, upper))


def test_components_that_are_vectors_or_mixtures():
    loc, y = doubles([0.0, 0.0], [0.0, 1.0]), doubles(0.5, 0.5)
    moved = fn.Affine(fn.Exponential(1.0), loc)
    assert_close(fn.nll(fn.Mixture(torchs.Independent(moved, 1), doubles(0, 0)), y), y.sum() + math.log(2))
    nested = fn.Mixture(
        fn.Mixture(fn.Affine(fn.Exponential(1.0), loc + doubles([0, 1], [1, 0])), doubles(0, 0)),
        doubles(0, 0),
    )
    assert_close(fn.nll(nested, y[0]), y[0] + math.log(4))


@pytest.mark.parametrize(("index", "value"), [(1, math.nan), (1, math.inf), (3, 0.0)])
def test_a_components_bad_location_or_scale_is_not_taken_for_an_impossible_target(index, value):
    x = TWO_COMPONENTS.index_put((torch.tensor(index),), doubles(value)[0])
    assert fn.nll(mixture("gamma", x), doubles(0.5)).isnan()


def test_a_target_at_the_open_end_of_one_components_support():
    loc, logits = doubles(0.0, 1.0).requires_grad_(), doubles(0, 0)
    base = torchs.InverseGamma(doubles(2.0), doubles(1.0))
    actual = fn.nll(fn.Mixture(fn.Affine(base, loc), logits), doubles(1.0))
    expected = math.log(2) - base.log_prob(1 - loc[0]).sum()
    assert_close(with_gradient(actual, loc), with_gradient(expected, loc))


def test_censored_components_of_which_one_starts_beyond_the_bounds():
    def log_probability(x, y):
        low, inside, high = (average("exponential", each, x, y) for each in ("cdf", "pdf", "sf"))
        return np.log(np.select([y <= 0.25, y >= 0.75], [low, high], inside))

    def build(x):
        return fn.Mixture(fn.Censored(MOVED["exponential"][0](x[:2], x[2:4]), 0.25, 0.75), x[4:])

    assert_is_scipys(build, log_probability, TWO_COMPONENTS, doubles(0.25, 0.5, 0.75))


@pytest.mark.parametrize(("dim", "rank"), [(1, 1), (0, 1), (0, 2)])
@pytest.mark.parametrize("shape", [(6, 4, 3), (6, 6, 6)], ids=str)
def test_independent_profiles_along_any_dimension(shape, dim, rank):
    raw, y = torch.randn(shape, requires_grad=True), torch.poisson(torch.ones(shape))

    def build(x, dim):
        return torchs.Independent(fn.PoissonMultinomial(fn.Exp(x), dim, total_weight=0.2), rank)

    last, last_y = build(raw.movedim(dim, -1), -1), y.movedim(dim, -1)
    assert_close(fn.nll(build(raw, dim), y, reduction="none"), -build(raw, dim).log_prob(y))
    assert_close(fn.crps(build(raw, dim), y), fn.crps(last, last_y))
    y[1, 2, 0] = math.nan
    actual, expected = fn.nll(build(raw, dim), y, ignore_nan=True), fn.nll(last, last_y, ignore_nan=True)
    assert_close(with_gradient(actual, raw), with_gradient(expected, raw))
    with pytest.raises(ValueError, match="target of shape"):
        fn.nll(build(raw, dim), y[0, 0])


def censored_by_scipy(law, lower, upper):
    return lambda x, y: np.select(
        [y <= lower, y >= upper], [law(x).logcdf(lower), law(x).logsf(upper)], law(x).logpdf(y)
    )


TRANSFORMED = {
    "inverse_gamma": (lambda x: torchs.InverseGamma(*x), lambda x: stats.invgamma(x[0], scale=x[1])),
    "log_gamma": (
        lambda x: torchs.TransformedDistribution(torchs.Gamma(*x), torchs.ExpTransform().inv),
        lambda x: stats.loggamma(x[0], -np.log(x[1])),
    ),
    "gumbel": (lambda x: torchs.Gumbel(*x), lambda x: stats.gumbel_r(*x)),
}


@pytest.mark.parametrize("name", TRANSFORMED)
@pytest.mark.parametrize(("lower", "upper"), [(0.5, 2.0), (0.01, 5.0)])
def test_censored_transforms_have_a_gradient_in_every_parameter(name, lower, upper):
    base, law = TRANSFORMED[name]
    assert_is_scipys(
        lambda x: fn.Censored(base(x), lower, upper),
        censored_by_scipy(law, lower, upper),
        doubles(2.5, 1.5),
        doubles(lower, 1.0, upper),
    )


@pytest.mark.parametrize("dropped", [0.0, math.nan, math.inf])
def test_a_censored_inverse_gamma_with_dropped_values_and_a_bound_below_its_support(dropped):
    def build(x, **bounds):
        return fn.Censored(torchs.InverseGamma(x, rate, validate_args=False), **bounds)

    x, rate = (torch.rand(6) + 1).requires_grad_(), torch.tensor(1.5, requires_grad=True)
    broken, y = spoiled(x, dropped).requires_grad_(), torch.tensor([0.1, 1, 1, 3, 3, 3])
    actual = fn.nll(build(broken, lower=0.5, upper=2.0), spoiled(y, dropped), MASK)
    expected = fn.nll(build(x[MASK], lower=0.5, upper=2.0), y[MASK])
    assert_close(with_gradient(actual, (broken, rate)), with_gradient(expected, (x, rate)))
    assert fn.nll(build(x, upper=-1.0), y) == 0 and fn.nll(build(x, lower=-1.0), -y - 1) == math.inf


@pytest.mark.parametrize(
    "again", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"]
)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda base: base,
        lambda base: fn.Affine(base, 1.0, 2.0),
        lambda base: fn.ZeroInflated(base, 0.0),
        lambda base: fn.Censored(base, -0.5, 0.5),
        lambda base: fn.Mixture(base, torch.zeros(2, 1), dim=0),
    ],
    ids=["bare", "affine", "inflated", "censored", "mixture"],
)
def test_torchs_gumbel_survives_losing_its_inverse_transforms(wrap, again):
    loc, y = torch.randn(6), torch.randn(6)
    restored, fresh = (wrap(torchs.Gumbel(x, 2.0, validate_args=False)) for x in (spoiled(loc), loc))
    assert_close(fn.nll(again(restored), y, MASK), fn.nll(fresh, y, MASK))
    assert_close(fn.central_interval(again(fresh), 0.9), fn.central_interval(fresh, 0.9))
