"""The fused families' distribution functions, quantiles, moments and samples, over the loss's whole range."""

import math

import mpmath as mp
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

import fusednll as fn
from tests.support import oracle
from tests.support.forecasts import double


def raw(value):
    return torch.tensor(float(value))


def area(loss, end, width):
    """The integral of a density from 60 widths below `end` up to it."""
    with mp.workdps(50):
        peak = loss(mp.mpf(end))
        return (
            mp.quad(lambda t: mp.exp(peak - loss(end - t * width)), [0, 1, 3, 10, 30, 60])
            * width
            / mp.exp(peak)
        )


FAMILIES = {
    "normal": (lambda a, b: fn.Normal(a, var=b), lambda a, b: stats.norm(a, b**0.5)),
    "laplace": (fn.Laplace, stats.laplace),
    "student_t": (lambda a, b: fn.StudentT(4, a, b), lambda a, b: stats.t(4, a, b)),
    "exponential": (lambda a, b: fn.Exponential(a * b), lambda a, b: stats.expon(scale=1 / (a * b))),
    "gamma": (lambda a, b: fn.Gamma(2.5, a * b), lambda a, b: stats.gamma(2.5, scale=1 / (a * b))),
    "log_normal": (lambda a, b: fn.LogNormal(a, b / 4), lambda a, b: stats.lognorm(b / 4, scale=math.e**a)),
    "weibull": (fn.Weibull, lambda a, b: stats.weibull_min(b, scale=a)),
    "von_mises": (fn.VonMises, lambda a, b: stats.vonmises(b, a)),
    "poisson": (fn.Poisson, lambda a, b: stats.poisson(a * b)),
    "negative_binomial": (
        lambda a, b: fn.NegativeBinomial(a, 2, b),
        lambda a, b: stats.nbinom(2, 2 / (2 + a * b)),
    ),
}
CONTINUOUS = list(FAMILIES)[:8]
A, B = double([0.5, 1.0, 2.0]), double([0.3, 1.0, 9.0])


@pytest.mark.parametrize("name", FAMILIES)
def test_cdf_and_icdf_are_scipys(name):
    ours, scipys = FAMILIES[name][0](A, B), FAMILIES[name][1](A.numpy(), B.numpy())
    values, shares = double([[-1], [0], [0.5], [1], [3]]), double([[1e-6], [0.2], [0.5], [0.51], [0.999]])
    assert_close(ours.cdf(values), double(scipys.cdf(values.numpy())), rtol=1e-9, atol=1e-14)
    assert_close(ours.icdf(shares), double(scipys.ppf(shares.numpy())), rtol=1e-8, atol=1e-9)
    assert_close((ours.cdf(1), ours.icdf(0.2)), (ours.cdf(values)[3], ours.icdf(shares)[1]))
    if name in CONTINUOUS:
        assert_close(ours.entropy(), double(scipys.entropy()))


def test_numbers_alone():
    quantile = fn.StudentT(4).icdf(0.2)
    assert quantile.dtype is torch.float32 and quantile.item() == pytest.approx(-0.9409646)
    assert fn.Normal(0, 1).icdf(1 - 1e-12).item() == pytest.approx(7.0344869)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_ends_and_what_is_no_number(name):
    build = FAMILIES[name][0]
    distribution = build(1.0, 2.0)
    ends = [0 if end == -1 else end for end in FAMILIES[name][1](1.0, 2.0).ppf([0, 1])]
    if name == "von_mises":
        ends = [1 - math.pi, 1 + math.pi]
    else:
        assert distribution.cdf(torch.tensor([-math.inf, math.inf])).tolist() == [0, 1]
    assert distribution.icdf(torch.tensor([0.0, 1.0])).tolist() == pytest.approx(ends)
    assert distribution.cdf(distribution.icdf(torch.tensor([0.0, 1.0])))[1] == 1
    assert (
        distribution.icdf(torch.tensor([-0.1, 1.1, math.nan])).isnan().all()
        and distribution.cdf(math.nan).isnan()
    )
    invalid = build(1.0, torch.tensor([-1.0, math.nan]))
    for result in (invalid.cdf(1), invalid.icdf(0.3), invalid.icdf(0.5), invalid.sample(), invalid.variance):
        assert result.isnan().all()
    assert build(1.0, torch.ones(0)).icdf(0.3).shape == (0,)


@pytest.mark.parametrize(
    ("distribution", "value", "exact"),
    [
        (fn.Normal(0, 1), -30, lambda: mp.ncdf(-30)),
        (fn.Laplace(0, 1), -500, lambda: mp.exp(-500) / 2),
        (fn.Exponential(1), 1e-200, lambda: 1e-200),
        (fn.Gamma(3, 1), 1e-50, lambda: 1e-150 / 6),
        (
            fn.Gamma(1e12, 1),
            1e12 - 8e6,
            lambda: area(lambda y: oracle.gamma(mp.mpf(1e12), 1, y), 1e12 - 8e6, 1e5),
        ),
        (fn.Gamma(2e5, 1), 1.9e5, lambda: area(lambda y: oracle.gamma(mp.mpf(2e5), 1, y), 1.9e5, 20)),
        (fn.LogNormal(0, 1), math.exp(-30), lambda: mp.ncdf(-30)),
        (fn.Weibull(2, 3), 2e-80, lambda: 1e-240),
        (fn.Weibull(1, 1.25), 1e-200, lambda: 1e-250),
        (fn.Beta(3, 1), 1e-90, lambda: 1e-270),
        (fn.Beta(1, 1e30), 1e-200, lambda: 1e-170),
        (fn.Beta(2, 1e200), 1e-230, lambda: 5e-61),
        (fn.Beta(1e4, 1e4), 0.4, lambda: area(lambda y: oracle.beta(mp.mpf(1e4), 1e4, y), 0.4, 1e-4)),
        (fn.StudentT(1), -1e200, lambda: 1e-200 / math.pi),
        (fn.StudentT(4), -1e6, lambda: 3e-24),
        (fn.StudentT(fn.Exp(raw(800))), -9, lambda: mp.ncdf(-9)),
        (
            fn.VonMises(0, 1e4),
            -0.3,
            lambda: area(lambda y: oracle.von_mises(0, mp.mpf(1e4), y), -0.3, 1 / 3000),
        ),
        (fn.VonMises(0, 1e30), -5e-15, lambda: mp.ncdf(-5)),
        (fn.VonMises(0, 0), -3, lambda: (math.pi - 3) / math.tau),
        (fn.Normal(0, var=fn.Exp(raw(800))), -math.exp(400), lambda: mp.ncdf(-1)),
    ],
    ids=lambda x: x if isinstance(x, int | float) else "",
)
def test_far_tails_and_their_quantiles(distribution, value, exact):
    exact = float(exact())
    assert distribution.cdf(double(value)).item() == pytest.approx(exact, rel=1e-9, abs=0)
    assert distribution.icdf(double(exact)).item() == pytest.approx(value, rel=1e-11, abs=0)


def test_far_tails_of_counts():
    assert fn.NegativeBinomial(fn.Exp(raw(800)), 1e-3).cdf(0).item() == pytest.approx(
        (1e-3) ** 1e-3 / math.e**0.8
    )
    assert fn.NegativeBinomial(3, fn.Softplus(raw(-800))).cdf(0) == fn.NegativeBinomial(3, 0).cdf(0) == 1
    assert fn.Poisson(300).cdf(double(1)).item() == pytest.approx(301 * math.exp(-300), rel=1e-12, abs=0)
    assert fn.NegativeBinomial(1e30, 2).cdf(double(0)).item() == pytest.approx(4e-60, rel=1e-12, abs=0)
    assert fn.NegativeBinomial(300, fn.Exp(raw(800))).cdf(double(0)).item() == pytest.approx(
        math.exp(-300), rel=1e-10, abs=0
    )
    assert fn.Poisson(1e12).cdf(double(1e12 - 8e6)).item() == pytest.approx(
        stats.norm.cdf(-8), rel=1e-3, abs=0
    )


def test_a_negative_binomial_of_huge_counts_and_concentration():
    mean, r, counts = 2e9, 3e9, 2e9 + double([-3e5, -1e4, 0, 1e5])
    exact = double(stats.nbinom(r, r / (r + mean)).cdf(counts.numpy()))
    assert_close(fn.NegativeBinomial(mean, r).cdf(counts), exact, rtol=1e-7, atol=0)


@pytest.mark.parametrize("mean", [0.0, 1e-9, 3.0, 1e6, 1e12, 1e21])
@pytest.mark.parametrize("concentration", [None, 0.01, 5.0, 1e25])
def test_a_counts_quantile_is_the_least_that_reaches_the_share(mean, concentration):
    distribution = fn.Poisson(mean) if concentration is None else fn.NegativeBinomial(mean, concentration)
    shares = double([1e-12, 0.05, 0.5, 0.95, 1 - 1e-12])
    quantiles = distribution.icdf(shares)
    previous = torch.minimum(quantiles - 1, quantiles.nextafter(double(-1)))
    assert (quantiles == quantiles.floor()).all()
    assert (distribution.cdf(previous) < shares).all() and (distribution.cdf(quantiles) >= shares).all()


@pytest.mark.parametrize("name", FAMILIES)
def test_gradients(name):
    a, b, values = (x.clone().requires_grad_() for x in (A, B, double([0.5, 2.3, 2.6])))
    inputs = (a, b, values)

    def cdf(a, b, values):
        return FAMILIES[name][0](a, b).cdf(values)

    assert torch.autograd.gradcheck(cdf, inputs)
    if name != "laplace":  # Its density has a kink at the first value.
        assert torch.autograd.gradgradcheck(cdf, inputs)
    if name in CONTINUOUS:
        inputs = (a, B if name == "von_mises" else b, double([0.1, 0.5, 0.8]).requires_grad_())
        assert torch.autograd.gradcheck(lambda a, b, shares: FAMILIES[name][0](a, b).icdf(shares), inputs)


@pytest.mark.parametrize("build", [fn.Poisson, lambda mean: fn.NegativeBinomial(mean, 2)])
def test_the_gradient_at_a_mean_of_zero(build):
    mean = torch.zeros(3, requires_grad=True)
    assert torch.autograd.grad(build(mean).cdf(torch.arange(3)).sum(), mean)[0].tolist() == pytest.approx(
        [-1, 0, 0]
    )


@pytest.mark.parametrize(
    ("match", "compute"),
    [
        ("no derivative in df", lambda shape, other: fn.StudentT(shape, other).cdf(1)),
        ("no derivative in df", lambda shape, other: fn.StudentT(shape, other).icdf(0.2)),
        ("igamma", lambda shape, other: fn.Gamma(shape, other).cdf(1)),
        ("no derivative in concentration", lambda shape, other: fn.Gamma(shape, other).icdf(0.2)),
        ("no derivative in the concentrations", lambda shape, other: fn.Beta(shape, 2).cdf(other / 3)),
        ("no derivative in the concentrations", lambda shape, other: fn.Beta(2, shape).icdf(other / 3)),
        ("no derivative in concentration", lambda shape, other: fn.VonMises(other, shape).icdf(0.2)),
        ("no derivative in concentration", lambda shape, other: fn.NegativeBinomial(other, shape).cdf(1)),
    ],
)
def test_a_missing_derivative_is_an_error_and_spares_the_others(match, compute):
    shape, other = (torch.tensor(2.0, requires_grad=True) for _ in range(2))
    assert torch.autograd.grad(compute(shape, other), other)[0] != 0
    with pytest.raises(NotImplementedError, match=match):
        compute(shape, other).backward()


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "von_mises"])
def test_infinite_bin_edges_add_no_gradient(name):
    a = A.clone().requires_grad_()
    shares = FAMILIES[name][0](a, B).cdf(double([[-math.inf], [math.inf]]))
    assert torch.autograd.grad(shares.sum(), a)[0].tolist() == [0, 0, 0]


def test_results_that_a_number_decides_can_be_written_to():
    assert fn.Normal(A, 1).stddev.add_(1).tolist() == [2, 2, 2]


def test_what_counts_lack():
    with pytest.raises(NotImplementedError, match="Poisson has no entropy"):
        fn.Poisson(1).entropy()
    with pytest.raises(NotImplementedError, match="samples have no gradient"):
        fn.Poisson(1).rsample()


@pytest.mark.parametrize(
    ("moment", "exact"),
    [
        (lambda: fn.VonMises(0, 1e4).variance, 5.000125e-5),
        (lambda: fn.VonMises(0, 30).variance, 1 - mp.besseli(1, 30) / mp.besseli(0, 30)),
        (lambda: fn.VonMises(0, fn.Exp(raw(120))).stddev, math.exp(-60) / math.sqrt(2)),
        (lambda: fn.VonMises(0, 0).variance, 1),
        (lambda: fn.Normal(0, var=fn.Exp(raw(90))).stddev, math.exp(45)),
        (lambda: fn.Normal(0, var=fn.Softplus(raw(-120))).scale, math.exp(-60)),
        (lambda: fn.Normal(0, fn.Softplus(raw(-800))).entropy(), -800 + 1.4189385),
        (lambda: fn.StudentT(fn.Exp(raw(89))).variance, 1),
        (lambda: fn.StudentT(fn.Exp(raw(89))).entropy(), 1.4189385),
        (lambda: fn.StudentT(2e4).entropy(), stats.t(2e4).entropy()),
        (lambda: fn.Gamma(fn.Exp(raw(800)), fn.Exp(raw(799))).mean, math.e),
        (lambda: fn.Gamma(fn.Exp(raw(800)), fn.Exp(raw(799))).sample(), math.e),
        (lambda: fn.Gamma(fn.Exp(raw(-800)), fn.Exp(raw(-400))).variance, 1),
        (lambda: fn.Gamma(1e9, 1).entropy(), 1.4189385 + math.log(1e9) / 2),
        (lambda: fn.LogNormal(0, 1e-20).stddev, 1e-20),
        (lambda: fn.LogNormal(-900, 30).stddev, 1),
        (lambda: fn.Weibull(1, 2e3).stddev, mp.sqrt(mp.gamma(1 + 1e-3) - mp.gamma(1 + 5e-4) ** 2)),
        (lambda: fn.Weibull(1, 1e20).stddev, math.pi / math.sqrt(6) * 1e-20),
        (lambda: fn.Weibull(fn.Exp(raw(-860)), 0.005).mean, mp.gamma(201) * mp.exp(-860)),
        (lambda: fn.Weibull(1, 0.5).mode, 0),
        (lambda: fn.Beta(fn.Exp(raw(800)), fn.Exp(raw(799))).mean, 1 / (1 + 1 / math.e)),
        (lambda: fn.Beta(fn.Exp(raw(800)), fn.Exp(raw(799))).mode, 1 / (1 + 1 / math.e)),
        (lambda: fn.Beta(fn.Exp(raw(800)), fn.Exp(raw(799))).sample(), 1 / (1 + 1 / math.e)),
        (lambda: fn.Beta(fn.Exp(raw(800)), fn.Exp(raw(799))).icdf(0.1), 1 / (1 + 1 / math.e)),
        (lambda: fn.Beta(fn.Exp(raw(-800)), fn.Exp(raw(-799))).cdf(0.5), 1 / (1 + 1 / math.e)),
        (lambda: fn.Beta(fn.Exp(raw(-800)), fn.Exp(raw(-800))).variance, 0.25),
        (lambda: fn.Beta(1e12, 1e12).entropy(), 1.4189385 - math.log(8e12) / 2),
        (lambda: fn.Bernoulli(logits=raw(60)).variance, math.exp(-60)),
        (lambda: fn.Bernoulli(logits=raw(60)).cdf(0), math.exp(-60)),
        (lambda: fn.Bernoulli(logits=raw(60)).entropy(), 61 * math.exp(-60)),
        (lambda: fn.Bernoulli(logits=raw(1e-20)).mode, 1),
        (lambda: fn.Bernoulli(1.0).entropy(), 0),
        (lambda: fn.Poisson(fn.Exp(raw(-110)), 1e30).mean, math.exp(-110) * 1e30),
        (lambda: fn.Poisson(fn.Exp(raw(-110)), 1e30).rate, math.exp(-110) * 1e30),
        (lambda: fn.Poisson(fn.Exp(raw(-math.inf))).mean, 0),
        (lambda: fn.NegativeBinomial(5, fn.Exp(raw(800))).variance, 5),
        (lambda: fn.NegativeBinomial(1e15, 1e-3).variance, 1e33),
        (lambda: fn.NegativeBinomial(1e25, 1).stddev, 1e25),
        (lambda: fn.NegativeBinomial(5.5, fn.Exp(raw(89))).mode, 5),
        (lambda: fn.NegativeBinomial(0, logits=1.0).variance, 0),
        (lambda: fn.NegativeBinomial(0, logits=1.0).sample(), 0),
    ],
)
def test_moments_at_the_extremes(moment, exact):
    assert moment().item() == pytest.approx(float(exact), rel=1e-6, abs=0)


@pytest.mark.parametrize(
    "distribution",
    [
        *[fn.VonMises(0, double(k)) for k in (0, 1e-30, 3, 1e7, 1e9, 1e17, 1e40)],
        fn.VonMises(0, fn.Softplus(double(-110))),
        *[fn.Poisson(double(mean)) for mean in (3, 1e11, 1e17, 1e21)],
        *[fn.NegativeBinomial(double(mean), r) for mean in (3, 1e21) for r in (0.01, 3, 1e30)],
        *[fn.StudentT(double(df)) for df in (0.05, 3, 1e40)],
        *[fn.Gamma(double(a), 2) for a in (0.05, 1e6, 1e20)],
        *[fn.Beta(double(a), b) for a, b in ((0.05, 2), (3, 0.5), (2, 1e200), (1e12, 3e12))],
        *[fn.Weibull(double(2), k) for k in (0.05, 1.2, 1e6)],
        fn.LogNormal(double(1), 3),
        fn.Bernoulli(double(0.2)),
    ],
    ids=lambda each: repr(each.to_torch()),
)
def test_samples_follow_the_cdf(distribution):
    assert fn.calibration_error(distribution, distribution.sample((4000,))) < 0.015


def test_samples_stay_in_the_support():
    assert (fn.NegativeBinomial(1e21, 3).sample((100,)) > 1e18).all()
    assert (fn.Gamma(1e-3, 1).sample((100,)) > 0).all()
    for distribution in (fn.Weibull(1, 0.05), fn.Beta(1e-5, 3e-5)):
        assert distribution.log_prob(distribution.sample((1000,))).isfinite().all()
    assert fn.Beta(1e-5, 3e-5).sample((4000,)).round().mean().item() == pytest.approx(0.25, abs=0.03)
    assert (fn.VonMises(100, fn.Exp(raw(40))).sample((100,)) - (100 - 16 * math.tau)).abs().max() < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("name", ["normal", "laplace", "exponential", "gamma", "poisson", "von_mises"])
def test_what_runs_in_torch_compiles_whole(name):
    def summaries(a, b):
        distribution = FAMILIES[name][0](a, b)
        return distribution.cdf(a), distribution.mean, distribution.stddev, fn.Normal(1, 2).variance

    torch.compiler.reset()
    inputs = A.float(), B.float()
    assert_close(torch.compile(summaries, fullgraph=True, backend="eager")(*inputs), summaries(*inputs))
