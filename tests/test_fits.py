"""Minimising our losses finds the maximum-likelihood fits of scipy and statsmodels."""

import functools

import numpy as np
import pytest
import statsmodels.api as sm
import torch
from scipy import optimize, stats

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
