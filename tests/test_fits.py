"""Minimising our losses finds the maximum-likelihood fits of scipy, statsmodels and scikit-learn."""

import functools
import math

import numpy as np
import pytest
import statsmodels.api as sm
import torch
from scipy import optimize, stats
from sklearn.datasets import load_iris
from sklearn.mixture import GaussianMixture

import fusednll as fn
from examples.common import doctor_visits, minimise

# scipy's default stops four digits short of the optimum.
PRECISE = functools.partial(optimize.fmin, xtol=1e-9, ftol=1e-12, maxiter=10_000, maxfun=10_000)


def fit(loss, count):
    parameters = torch.zeros(count, dtype=torch.float64, requires_grad=True)
    final = minimise(lambda: loss(parameters), [parameters])
    return parameters.detach(), final


@pytest.fixture(scope="module")
def randhie():
    return doctor_visits()


def test_drop_in_poisson_regression(randhie):
    covariates, visits = randhie
    coefficients, loss = fit(lambda p: fn.poisson_nll_loss(covariates @ p, visits, full=True), 10)
    assert coefficients[0].item() == pytest.approx(0.700353, abs=1e-6)
    assert loss * len(visits) == pytest.approx(62177.983, abs=1e-3)


def test_exact_poisson_regression(randhie):
    covariates, visits = randhie
    coefficients, loss = fit(lambda p: fn.nll(fn.Poisson(fn.Exp(covariates @ p)), visits), 10)
    assert loss * len(visits) == pytest.approx(62419.589, abs=1e-3)
    expected = sm.Poisson(visits.numpy(), covariates.numpy()).fit(disp=0)
    assert coefficients.numpy() == pytest.approx(expected.params, abs=1e-6)


def test_negative_binomial_regression_with_exposure(randhie):
    covariates, visits = (each[::5] for each in randhie)
    exposure = torch.rand(len(visits), dtype=torch.float64) + 0.5
    found, loss = fit(
        lambda p: fn.nll(fn.NegativeBinomial(fn.Exp(covariates @ p[1:]), fn.Exp(p[0]), exposure), visits), 11
    )
    model = sm.NegativeBinomial(visits.numpy(), covariates.numpy(), exposure=exposure.numpy())
    expected = model.fit(method="newton", start_params=model.fit(disp=0, maxiter=200).params, disp=0)
    assert [*found[1:].tolist(), (-found[0]).exp().item()] == pytest.approx(expected.params, abs=1e-6)
    assert loss * len(visits) == pytest.approx(-expected.llf, abs=1e-6)


@pytest.mark.parametrize(
    ("source", "fixed", "build", "in_scipys_terms"),
    [
        (stats.norm(1, 2), {}, lambda p: fn.Normal(p[0], std=fn.Softplus(p[1])), lambda d: (d.loc, d.std)),
        (stats.norm(1, 2), {}, lambda p: fn.Normal(p[0], var=fn.Exp(p[1])), lambda d: (d.loc, d.std)),
        (stats.laplace(1, 2), {}, lambda p: fn.Laplace(p[0], fn.Exp(p[1])), lambda d: (d.loc, d.scale)),
        (
            stats.t(4, 1, 2),
            {"optimizer": PRECISE},
            lambda p: fn.StudentT(fn.Exp(p[0]), p[1], fn.Softplus(p[2])),
            lambda d: (d.df, d.loc, d.scale),
        ),
        (stats.expon(0, 2), {"floc": 0}, lambda p: fn.Exponential(fn.Exp(p[0])), lambda d: (0, 1 / d.rate)),
        (
            stats.gamma(3, 0, 2),
            {"floc": 0},
            lambda p: fn.Gamma(fn.Softplus(p[0]), fn.Exp(p[1])),
            lambda d: (d.concentration, 0, 1 / d.rate),
        ),
        (
            stats.vonmises(3, 1),
            {"fscale": 1},
            lambda p: fn.VonMises(p[0], fn.Exp(p[1])),
            lambda d: (d.concentration, d.loc, 1),
        ),
    ],
    ids=["normal_std", "normal_var", "laplace", "student_t", "exponential", "gamma", "von_mises"],
)
def test_continuous_families(source, fixed, build, in_scipys_terms):
    sample = source.rvs(1001, random_state=np.random.default_rng(0))  # Odd, so that the median is unique.
    found = [torch.zeros((), dtype=torch.float64, requires_grad=True) for _ in range(3)]
    # The second round leaves out the first parameter, since L-BFGS stalls at the kink in Laplace's location.
    for free in (found, found[1:]):
        minimise(lambda: fn.nll(build(found), torch.tensor(sample)), free)
    with torch.no_grad():
        actual = [float(each) for each in in_scipys_terms(build(found))]
    assert actual == pytest.approx(source.dist.fit(sample, **fixed), rel=1e-5)


@pytest.mark.parametrize(
    ("model_class", "counts", "extra"),
    [
        (sm.ZeroInflatedPoisson, lambda mean, _: fn.Poisson(mean), 0),
        # statsmodels' last parameter is 1 / concentration.
        (sm.ZeroInflatedNegativeBinomialP, lambda mean, log: fn.NegativeBinomial(mean, fn.Exp(-log)), 1),
    ],
    ids=["poisson", "negative_binomial"],
)
def test_zero_inflated_regression(randhie, model_class, counts, extra):
    covariates, visits = randhie
    gating = covariates[:, [0, 6]]  # Chronic diseases. With most others, the second model finds no inflation.

    def loss(p):
        return fn.nll(fn.ZeroInflated(counts(fn.Exp(covariates @ p[2:12]), p[12:]), gating @ p[:2]), visits)

    found, final = fit(loss, 12 + extra)
    model = model_class(visits.numpy(), covariates.numpy(), exog_infl=gating.numpy())
    expected = model.fit(maxiter=500, gtol=1e-7, disp=0, skip_hessian=True)
    assert final * len(visits) == pytest.approx(-expected.llf, abs=1e-5)
    assert torch.cat([found[:12], found[12:].exp()]).numpy() == pytest.approx(
        expected.params, rel=1e-4, abs=1e-5
    )


@pytest.mark.parametrize("columns", [2, slice(None)], ids=["scalars", "vectors"])
def test_a_gaussian_mixture(columns):
    flowers = torch.tensor(load_iris().data[:, columns])
    table = flowers.reshape(len(flowers), -1).numpy()
    expected = GaussianMixture(2, covariance_type="diag", reg_covar=0, tol=1e-13, random_state=0).fit(table)
    theirs = [
        torch.tensor(each).squeeze(-1)
        for each in (expected.means_, np.log(expected.covariances_), np.log(expected.weights_))
    ]

    def mixture(loc, log_variance, logits):
        components = fn.Normal(loc, var=fn.Exp(log_variance))
        return fn.Mixture(
            torch.distributions.Independent(components, 1) if flowers.ndim > 1 else components, logits
        )

    scores = mixture(*theirs).log_prob(flowers)
    assert scores.numpy() == pytest.approx(expected.score_samples(table), rel=1e-10)

    ours = [flowers[[0, 75]], torch.zeros_like(theirs[1]), torch.zeros_like(theirs[2])]
    final = minimise(lambda: fn.nll(mixture(*ours), flowers), [each.requires_grad_() for each in ours])
    assert -final == pytest.approx(expected.score(table), abs=1e-9)
    torch.testing.assert_close(ours[0].sort(0).values, theirs[0].sort(0).values, rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    ("source", "fixed", "build", "in_scipys_terms"),
    [
        (stats.norm(1, 2), {}, lambda p: fn.Normal(p[0], fn.Softplus(p[1])), lambda d: (d.loc, d.std)),
        (stats.laplace(1, 2), {}, lambda p: fn.Laplace(p[0], fn.Exp(p[1])), lambda d: (d.loc, d.scale)),
        (stats.expon(0, 2), {"floc": 0}, lambda p: fn.Exponential(fn.Exp(p[0])), lambda d: (0, 1 / d.rate)),
        (
            stats.lognorm(0.7, 0, 2),
            {"floc": 0},
            lambda p: fn.LogNormal(p[0], fn.Exp(p[1])),
            lambda d: (d.scale, 0, d.loc.exp()),
        ),
        (
            stats.weibull_min(1.5, 0, 2),
            {"floc": 0},
            lambda p: fn.Weibull(fn.Exp(p[0]), fn.Softplus(p[1])),
            lambda d: (d.concentration, 0, d.scale),
        ),
    ],
    ids=["normal", "laplace", "exponential", "log_normal", "weibull"],
)
def test_censored_families(source, fixed, build, in_scipys_terms):
    """One detection limit below, and a study that ends at another time for each subject."""
    generator = np.random.default_rng(0)
    lower, upper = source.ppf(0.15), source.ppf(generator.uniform(0.6, 1, 401))
    sample = source.rvs(401, random_state=generator).clip(lower, upper)
    is_left, is_right = sample == lower, sample == upper
    data = stats.CensoredData(sample[~is_left & ~is_right], left=sample[is_left], right=sample[is_right])
    ends = torch.tensor(np.where(is_right, upper, math.inf))

    found = [torch.zeros((), dtype=torch.float64, requires_grad=True) for _ in range(2)]
    for free in (found, found[1:]):  # As above.
        minimise(lambda: fn.nll(fn.Censored(build(found), lower, ends), torch.tensor(sample)), free)
    with torch.no_grad():
        actual = [float(each) for each in in_scipys_terms(build(found))]
    assert actual == pytest.approx(source.dist.fit(data, optimizer=PRECISE, **fixed), rel=1e-5)
