"""Intervals, coverage and calibration error."""

import math

import pytest
import torch
from scipy import stats
from torch import distributions as torchs
from torch.testing import assert_close

import fusednll as fn
from tests.support import forecasts

# Each takes a positive tensor, and comes with scipy's counterpart.
CONTINUOUS = {
    "normal": (lambda x: fn.Normal(x, var=x), lambda x: stats.norm(x, x**0.5)),
    "laplace": (lambda x: fn.Laplace(1, x), lambda x: stats.laplace(1, x)),
    "student_t": (lambda x: fn.StudentT(3, x, 2), lambda x: stats.t(3, x, 2)),
    "exponential": (fn.Exponential, lambda x: stats.expon(scale=1 / x)),
    "gamma": (lambda x: fn.Gamma(x, 2), lambda x: stats.gamma(x, scale=0.5)),
    "von_mises": (lambda x: fn.VonMises(3, x), lambda x: stats.vonmises(x, 3)),
    "log_normal": (lambda x: torchs.LogNormal(0, x), stats.lognorm),
}
COUNTS = {
    "poisson": (lambda x: fn.Poisson(x, exposure=0.3), lambda x: stats.poisson(0.3 * x)),
    "negative_binomial": (lambda x: fn.NegativeBinomial(x, 2), lambda x: stats.nbinom(2, 2 / (2 + x))),
}
FAMILIES = CONTINUOUS | COUNTS
SIZE = 20_000
NOISE = 2 / math.sqrt(SIZE)  # Four standard errors of a share, at most.


def sampled(name):
    distribution = FAMILIES[name][0](torch.rand(SIZE) + 0.5)
    return distribution, distribution.sample()


@pytest.mark.parametrize("name", FAMILIES)
def test_intervals_are_scipys(name):
    ours, scipys = FAMILIES[name]
    x = torch.tensor([0.5, 2.0, 9.0], dtype=torch.float64)
    expected = [torch.tensor(end) for end in scipys(x.numpy()).interval(0.8)]
    assert_close(list(fn.central_interval(ours(x), 0.8)), expected)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_true_model_is_calibrated(name):
    distribution, target = sampled(name)
    assert fn.calibration_error(distribution, target) < NOISE / 2
    assert fn.calibration_curve(distribution, target, [0.1, 0.7]).tolist() == pytest.approx(
        [0.1, 0.7], abs=NOISE
    )


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_coverage_is_the_level(name):
    assert fn.coverage(*sampled(name), 0.8).item() == pytest.approx(0.8, abs=NOISE)


@pytest.mark.parametrize("name", COUNTS)
def test_count_coverage_includes_both_ends(name):
    distribution, target = sampled(name)
    lower, upper = fn.central_interval(distribution, 0.8)
    covered = fn.coverage(distribution, target.long(), 0.8)
    assert_close(covered, ((lower <= target) & (target <= upper)).float().mean())
    assert covered > 0.8


def test_wrong_models_are_told_apart():
    overdispersed = fn.NegativeBinomial(5, 0.7).sample((SIZE,))
    assert fn.calibration_error(fn.Poisson(5), overdispersed) > 0.1
    assert fn.calibration_error(fn.Normal(100, std=1), torch.zeros(3)).item() == pytest.approx(0.5)


def test_angles_may_have_any_winding():
    distribution, target = sampled("von_mises")
    wound = target.double() + math.tau * torch.randint(-3, 3, target.shape).double()
    assert_close(
        fn.calibration_curve(distribution, wound),
        fn.calibration_curve(distribution, target),
        rtol=0,
        atol=2 / SIZE,
    )


@pytest.mark.parametrize("family", [fn.Poisson, fn.Exponential])
def test_dropped_elements_do_not_count(family):
    rate, target = torch.tensor([1.0, -1.0, 2.0, 3.0]), torch.tensor([1.0, 1.0, math.nan, 2.0])
    actual = fn.calibration_curve(family(rate), target, mask=rate > 0, ignore_nan=True)
    assert_close(actual, fn.calibration_curve(family(rate[::3]), target[::3]))
    assert fn.coverage(family(rate), target, 0.5, mask=rate > 0).isnan()


def test_independent_is_judged_by_component():
    distribution, target = sampled("normal")
    assert fn.coverage(torchs.Independent(distribution, 1), target, 0.5) == fn.coverage(
        distribution, target, 0.5
    )


@pytest.mark.parametrize(
    ("error", "match", "call"),
    [
        (ValueError, "level must lie", lambda: fn.central_interval(fn.Poisson(1), 90)),
        (ValueError, "probabilities must", lambda: fn.calibration_curve(fn.Poisson(1), torch.ones(2), [0])),
        (ValueError, "scale has entries", lambda: fn.central_interval(fn.Laplace(0, -torch.ones(2)), 0.9)),
        (
            ValueError,
            "ordered, scalar",
            lambda: fn.central_interval(torchs.Dirichlet(torch.ones(2)), 0.9),
        ),
        (
            ValueError,
            "target of shape",
            lambda: fn.coverage(fn.Poisson(torch.ones(2)), torch.ones(2, 1), 0.9),
        ),
        (TypeError, "distribution must be", lambda: fn.central_interval(fn.Joint(a=fn.Poisson(1)), 0.9)),
        (
            NotImplementedError,
            "implement icdf",
            lambda: fn.central_interval(torchs.FisherSnedecor(3.0, 3.0), 0.9),
        ),
    ],
)
def test_bad_arguments(error, match, call):
    with pytest.raises(error, match=match):
        call()


@pytest.mark.parametrize("concentration", [1e6, 1e9, 1e15, 1e17, 1e30])
def test_a_concentrated_negative_binomial_is_poisson(concentration):
    lower, upper = fn.central_interval(fn.NegativeBinomial(torch.tensor([5.0, 0.0]), concentration), 0.9)
    assert (lower.tolist(), upper.tolist()) == ([2, 0], [9, 0])


@pytest.mark.parametrize("distribution", [fn.Poisson(2.0), fn.Gamma(2, 1), fn.Exponential(0.5)], ids=repr)
def test_a_kept_target_must_be_in_the_support(distribution):
    target = torch.tensor([-100.0, 2.5])
    assert fn.coverage(distribution, target, 0.9, mask=target > 0) == 1
    with pytest.raises(ValueError, match="target has entries outside"):
        fn.coverage(distribution, target, 0.9)


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("var", lambda x: fn.Normal(0, var=x)),
        ("std", lambda x: fn.Normal(0, std=x)),
        ("rate", lambda x: fn.Poisson(x, exposure=x)),
        ("mean", lambda x: fn.NegativeBinomial(x, 1)),
    ],
)
def test_a_negative_parameter_is_named(name, build):
    distribution = build(-torch.ones(2))
    with pytest.raises(ValueError, match=f"{name} has entries"):
        fn.central_interval(distribution, 0.9)
    with pytest.raises(ValueError, match=f"{name} has entries"):
        fn.coverage(distribution, torch.ones(2), 0.9)


@pytest.mark.parametrize("parent", [fn.Gamma, torchs.Gamma])
def test_a_subclass_keeps_its_own_cdf(parent):
    class Shifted(parent):
        def cdf(self, value):
            return super().cdf(value - 100)

    assert fn.coverage(Shifted(2.0, 1.0), torch.tensor([102.0]), 0.5) == 1


@pytest.mark.parametrize("name", forecasts.REALS | forecasts.COUNTS)
def test_wrappers_at_several_levels(name):
    distribution, cdf = (forecasts.REALS | forecasts.COUNTS)[name]
    levels = torch.tensor([0.3, 0.9, 0.999], dtype=torch.float64)
    lower, upper = fn.central_interval(distribution, levels)
    ends, shares = torch.cat([lower, upper]).numpy(), torch.cat([1 - levels, 1 + levels]).numpy() / 2
    target = distribution.sample((2000,))
    if name in forecasts.COUNTS:
        assert (cdf(ends - 1) < shares).all() and (cdf(ends) >= shares).all()
    else:
        assert cdf(ends) == pytest.approx(shares, rel=1e-8)
    is_inside = (lower[:, None] <= target) & (target <= upper[:, None])
    assert_close(fn.coverage(distribution, target, levels), is_inside.float().mean(-1))
    assert fn.calibration_error(distribution, target) < 0.025


def test_levels_come_before_the_batch():
    distribution = fn.Gamma(torch.rand(4, 3) + 1, 1)
    lower, upper = fn.central_interval(distribution, [0.5, 0.9])
    assert lower.shape == (2, 4, 3) and lower.dtype is torch.float32
    assert_close((lower[1], upper[1]), fn.central_interval(distribution, 0.9))


def test_the_interval_of_a_huge_count():
    ends = fn.central_interval(fn.Poisson(forecasts.double(1e12)), 0.9)
    assert [end.item() for end in ends] == pytest.approx([1e12 - 1644853, 1e12 + 1644854], abs=1, rel=0)


@pytest.mark.parametrize("scale", [0.1, -0.1])
def test_rescaled_counts_keep_their_steps(scale):
    counts = fn.Poisson(torch.rand(500) * 4)
    target, distribution = counts.sample(), forecasts.rescaled(counts, 0.7, scale)
    expected = fn.calibration_curve(counts, target)
    actual = fn.calibration_curve(distribution, 0.7 + scale * target)
    assert_close(actual, expected if scale > 0 else 1 - expected.flip(0))


def test_a_mixture_of_angles_across_the_cut():
    distribution = forecasts.mixed([1.0, 2.0], fn.VonMises(forecasts.double([2.5, -2.5]), 8))
    target = distribution.sample((4000,))
    lower, upper = fn.central_interval(distribution, 0.8)
    assert 1 < upper - lower < math.pi
    assert_close(
        fn.coverage(distribution, target, 0.8), ((target - lower) % math.tau <= upper - lower).float().mean()
    )
    assert fn.calibration_error(distribution, target) < 0.015


def test_a_masked_mixture_of_vectors_is_judged_by_component():
    def mixture(logits, loc):
        return torchs.MixtureSameFamily(
            fn.Categorical(logits=logits), torchs.Independent(fn.Laplace(loc, loc), 1)
        )

    logits, loc, target = torch.randn(50, 4), torch.rand(50, 4, 3), torch.randn(50, 3)
    mask = torch.rand(50) < 0.7
    second = torchs.MixtureSameFamily(fn.Categorical(logits=logits[mask]), fn.Laplace(*[loc[mask, :, 1]] * 2))
    broken = mixture(logits, loc.where(mask[:, None, None], -1))
    actual = fn.calibration_curve(broken, target, mask=mask[:, None] & (torch.arange(3) == 1))
    assert_close(actual, fn.calibration_curve(second, target[mask, 1]))


def test_the_curve_spreads_each_count_over_its_step():
    rate = torch.cat([torch.rand(70_000) * 5, torch.full((10,), 1e18)]).double()
    distribution, probabilities = fn.Poisson(rate), forecasts.double([0.9, 0.1, 0.5, 0.5, 0.5001, 0.3])
    target = distribution.sample()
    below, up_to = distribution.cdf(target - 1), distribution.cdf(target)
    expected = ((probabilities[:, None] - below) / (up_to - below)).clamp(0, 1).mean(-1)
    assert_close(fn.calibration_curve(distribution, target, probabilities), expected.float())


def test_nothing_kept_gives_nan():
    nothing = torch.tensor(False)
    assert fn.calibration_error(fn.Poisson(1), torch.ones(3), nothing).isnan()
    assert fn.coverage(fn.Normal(0, 1), torch.ones(3), 0.5, nothing).isnan()


def test_a_large_batch_is_judged_in_pieces_as_it_is_whole():
    normal, target = fn.Normal(torch.randn(3, 1), fn.Exp(torch.randn(30_001))), torch.randn(3, 30_001)
    whole, mask = forecasts.rescaled(normal, 0, 1), torch.rand(30_001) < 0.8
    assert_close(*[fn.calibration_curve(each, target, mask=mask) for each in (normal, whole)])
