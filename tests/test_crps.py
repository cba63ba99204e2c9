"""The continuous ranked probability score, against numerical integration of its definition."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy import integrate
from torch import distributions as torchs
from torch.testing import assert_close

import fusednll as fn
from tests.support.forecasts import COUNTS, REALS, double, mixed, rescaled


@pytest.mark.parametrize("name", REALS)
def test_real_outcomes(name):
    distribution, cdf = REALS[name]
    for y in (0.05, 1.3, 40.0):
        points = sorted([-math.inf, -50, -3, 0, 1, 2, 5, 60, math.inf, y])
        exact = sum(
            integrate.quad(lambda x: (cdf(x) - (x > y)) ** 2, start, end)[0]  # noqa: B023
            for start, end in itertools.pairwise(points)
        )
        assert fn.crps(distribution, double(y)).item() == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize("name", COUNTS)
def test_counts(name):
    distribution, cdf = COUNTS[name]
    halves = np.arange(0, 40_000, 0.5)
    shares, targets = cdf(halves), double([0, 1, 2.5, 300, 5000])
    exact = [((shares - (halves >= y)) ** 2).sum() / 2 for y in targets.tolist()]
    assert fn.crps(distribution, targets, reduction="none").tolist() == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize(
    ("locs", "concentration"), [([1.0], 0.0), ([1.0], 2.0), ([1.0], 40.0), ([-2.0, 1.0], 9.0)]
)
def test_angles_are_scored_along_the_circle(locs, concentration):
    def distance(first, second):
        return np.abs((first - second + math.pi) % math.tau - math.pi)

    angles = np.linspace(-math.pi, math.pi, 2000, endpoint=False)
    mass = sum(np.exp(concentration * np.cos(angles - loc)) for loc in locs)
    mass, targets = mass / mass.sum(), double([1.0, -2.5, 20.0])
    exact = (
        distance(targets.numpy()[:, None], angles) @ mass
        - mass @ distance(angles[:, None], angles) @ mass / 2
    )
    angle = fn.VonMises(double(locs), concentration)
    distribution = mixed([1.0, 1.0], angle) if len(locs) > 1 else angle
    assert_close(fn.crps(distribution, targets, reduction="none"), double(exact), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "distribution",
    [fn.Poisson(1e12), fn.NegativeBinomial(1e12, 1e40), fn.Gamma(1e12, 1), fn.StudentT(1e30, 1e12, 1e6)],
    ids=repr,
)
def test_the_normal_limit(distribution):
    y = double([1e12, 1e12 - 2e6])
    scores = [fn.crps(each, y, reduction="none") for each in (distribution, fn.Normal(1e12, 1e6))]
    assert_close(*scores, rtol=1e-5, atol=0)


def test_a_point_forecast_scores_its_absolute_error():
    y = torch.tensor([0.0, 3.0])
    for distribution in (fn.Normal(0, 0), fn.StudentT(3, 0, 0), fn.Poisson(0), fn.NegativeBinomial(0, 2)):
        assert_close(fn.crps(distribution, y, reduction="none"), y)


def test_tails_too_heavy_for_a_score():
    assert fn.crps(fn.StudentT(0.5), torch.zeros(())) == math.inf


def test_rescaled_counts():
    y = torch.tensor([0.0, 3.0])
    assert_close(fn.crps(rescaled(fn.Poisson(2), 1.0, -0.5), 1 - y / 2), fn.crps(fn.Poisson(2), y) / 2)
    with pytest.raises(NotImplementedError, match="crps takes no"):
        fn.crps(torchs.TransformedDistribution(fn.Poisson(2), torchs.ExpTransform()), y.exp())


def test_masks_weights_and_reductions_are_nlls():
    std, y, weight = torch.rand(3, 4, 5) + 0.1
    scores = fn.crps(fn.Normal(0, std.requires_grad_()), y, reduction="none")
    assert scores.dtype is torch.float32 and not scores.requires_grad
    mask, is_known = torch.rand(4, 5) < 0.8, torch.rand(4, 5) < 0.8
    distribution, gappy = fn.Normal(0, std.where(mask, -1)), y.where(is_known, math.nan)
    kept = weight * mask * is_known
    assert_close(
        fn.crps(distribution, gappy, mask, weight, True, dim=-1), (scores * kept).sum(-1) / kept.sum(-1)
    )
    assert fn.crps(distribution, gappy, mask).isnan()
    with pytest.raises(ValueError, match="std has entries"):
        fn.crps(distribution, y)


@pytest.mark.parametrize("judge", [fn.crps, fn.calibration_error])
def test_sparse_counts(judge):
    counts, poisson = torch.tensor([[0.0, 2], [3, 0]]), fn.Poisson(torch.rand(2, 2))
    assert_close(
        judge(poisson, counts.to_sparse(), (counts < 3).to_sparse()), judge(poisson, counts, counts < 3)
    )
