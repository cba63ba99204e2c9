"""Wrapped likelihoods as whole distributions, against laws put together from scipy's."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
import torch
from scipy import integrate, stats
from torch import distributions as torchs
from torch.distributions import constraints
from torch.testing import assert_close

import fusednll as fn
from tests.support.forecasts import ONE, double, rescaled


@dataclass
class Exact:
    """A distribution function, and every point at which it jumps or has a kink."""

    cdf: Any
    corners: tuple = ()

    def before(self, x):
        return self.cdf(x - 1e-12)

    def integral(self, function, *further):
        points = sorted({-math.inf, -60, -3, 0, 3, 60, math.inf, *self.corners, *further})
        pieces = itertools.pairwise(points)
        return sum(integrate.quad(function, start, end, epsabs=1e-9)[0] for start, end in pieces)


def of(scipys):
    return Exact(scipys.cdf, tuple(end for end in scipys.support() if math.isfinite(end)))


def inflated(base, logit):
    gate = 1 / (1 + math.exp(-logit))
    return Exact(lambda x: (1 - gate) * base.cdf(x) + gate * (x >= 0), (*base.corners, 0))


def clamped(base, lower, upper):
    return Exact(
        lambda x: np.where(x < lower, 0, np.where(x >= upper, 1, base.cdf(x))), (*base.corners, lower, upper)
    )


def blended(first, second):
    return Exact(lambda x: 0.25 * first.cdf(x) + 0.75 * second.cdf(x), first.corners + second.corners)


def mirrored(base, loc, width):
    corners = tuple(loc - width * corner for corner in base.corners)
    return Exact(lambda x: 1 - base.before((loc - x) / width), corners)


LOGITS, INF = double([1.0, 3.0]).log(), math.inf
TWO_NORMALS = fn.Mixture(fn.Normal(double([-3, 2]), double([2, 0.5])), LOGITS)
TWO_EXACT = blended(of(stats.norm(-3, 2)), of(stats.norm(2, 0.5)))
REALS = {
    "hurdle_gamma": (fn.ZeroInflated(fn.Gamma(2, ONE), -0.5), inflated(of(stats.gamma(2)), -0.5)),
    "hurdle_normal": (fn.ZeroInflated(fn.Normal(ONE, 2), -1), inflated(of(stats.norm(1, 2)), -1)),
    "hurdle_torch_pareto": (fn.ZeroInflated(torchs.Pareto(ONE, 5), 1), inflated(of(stats.pareto(5)), 1)),
    "hurdle_mixture": (fn.ZeroInflated(TWO_NORMALS, 0.3), inflated(TWO_EXACT, 0.3)),
    "hurdle_beta": (fn.ZeroInflated(fn.Beta(2, 3 * ONE), -1), inflated(of(stats.beta(2, 3)), -1)),
    "hurdle_censored": (
        fn.ZeroInflated(fn.Censored(fn.LogNormal(ONE, 0.5), upper=3), -1),
        inflated(clamped(of(stats.lognorm(0.5, scale=math.e)), -INF, 3), -1),
    ),
    "affine_laplace": (fn.Affine(fn.Laplace(ONE, 1), 2, 3), of(stats.laplace(5, 3))),
    "mirrored_gamma": (fn.Affine(fn.Gamma(3, ONE), 4, -2), mirrored(of(stats.gamma(3)), 4, 2)),
    "affine_torch_gumbel": (fn.Affine(torchs.Gumbel(ONE, 2), 1, 0.5), of(stats.gumbel_r(1.5, 1))),
    "affine_mixture": (fn.Affine(TWO_NORMALS, 1, -0.5), mirrored(TWO_EXACT, 1, 0.5)),
    "mixture": (TWO_NORMALS, TWO_EXACT),
    "tobit": (fn.Censored(fn.Normal(ONE, 2), lower=0), clamped(of(stats.norm(1, 2)), 0, INF)),
    "survival": (
        fn.Censored(fn.Weibull(ONE, 1.5), upper=0.3),
        clamped(of(stats.weibull_min(1.5)), -INF, 0.3),
    ),
    "censored_t": (fn.Censored(fn.StudentT(4 * ONE), upper=1), clamped(of(stats.t(4)), -INF, 1)),
    "censored_torch_cauchy": (fn.Censored(torchs.Cauchy(ONE, 1), -2, 9), clamped(of(stats.cauchy(1)), -2, 9)),
    "censored_mixture": (fn.Censored(TWO_NORMALS, -4, 2.2), clamped(TWO_EXACT, -4, 2.2)),
    "censored_hurdle": (
        fn.Censored(fn.ZeroInflated(fn.Laplace(ONE, 1), -1), -1, 2),
        clamped(inflated(of(stats.laplace(1)), -1), -1, 2),
    ),
    "mixture_of_censored": (
        fn.Mixture(fn.Censored(fn.Normal(ONE, 1), upper=double([0.3, 1.7])), LOGITS),
        blended(*[clamped(of(stats.norm(1)), -INF, upper) for upper in (0.3, 1.7)]),
    ),
    "torch_affine_of_censored": (
        rescaled(fn.Censored(fn.Normal(ONE, 1), 0.1, 1.3), 0.7, -0.3),
        mirrored(clamped(of(stats.norm(1)), 0.1, 1.3), 0.7, 0.3),
    ),
}
COUNTS = {
    "inflated_poisson": (fn.ZeroInflated(fn.Poisson(4.5 * ONE), -3), inflated(of(stats.poisson(4.5)), -3)),
    "inflated_torch_negative_binomial": (
        fn.ZeroInflated(torchs.NegativeBinomial(3 * ONE, 0.75 * ONE), 0.5),
        inflated(of(stats.nbinom(3, 0.25)), 0.5),
    ),
    "inflated_bernoulli": (
        fn.ZeroInflated(fn.Bernoulli(0.8 * ONE), -1),
        inflated(of(stats.bernoulli(0.8)), -1),
    ),
    "mixture_of_inflated": (
        fn.Mixture(fn.ZeroInflated(fn.Poisson(double([2, 30])), double([1, -1])), LOGITS),
        blended(inflated(of(stats.poisson(2)), 1), inflated(of(stats.poisson(30)), -1)),
    ),
    "censored_poisson": (fn.Censored(fn.Poisson(4 * ONE), 1.5, 5.5), clamped(of(stats.poisson(4)), 1, 6)),
    "censored_wide": (
        fn.Censored(fn.NegativeBinomial(300 * ONE, 2), lower=100),
        clamped(of(stats.nbinom(2, 2 / 302)), 100, INF),
    ),
    "categorical": (
        fn.Categorical(double([2, 0, 5, 3])),
        of(stats.rv_discrete(values=([0, 2, 3], [0.2, 0.5, 0.3]))),
    ),
}
CASES = REALS | COUNTS
OURS = [name for name in CASES if not name.startswith("torch")]
SHARES = double([1e-6, 0.03, 0.21, 0.45, 0.6, 0.81, 0.97, 0.9999])


@pytest.mark.parametrize("name", OURS)
def test_cdf_and_icdf(name):
    distribution, exact = CASES[name]
    values = double([-INF, -5, -1e-9, 0, 0.2, 1, 2.5, 7, 200, INF, *exact.corners])
    assert_close(distribution.cdf(values), double(exact.cdf(values.numpy())), rtol=1e-9, atol=1e-11)
    quantiles, shares = distribution.icdf(SHARES).numpy(), SHARES.numpy()
    assert (exact.cdf(quantiles) >= shares * (1 - 1e-8)).all()
    assert (exact.cdf(quantiles - 1e-5) < shares).all()
    assert distribution.icdf(double([-0.1, math.nan, 1.1])).isnan().all()
    assert distribution.cdf(math.nan).isnan()


@pytest.mark.parametrize("name", CASES)
def test_intervals_and_calibration(name):
    distribution, exact = CASES[name]
    levels, sample = double([0.33, 0.91]), distribution.sample((4000,))
    lower, upper = fn.central_interval(distribution, levels)
    for end, share in ((lower.numpy(), (1 - levels.numpy()) / 2), (upper.numpy(), (1 + levels.numpy()) / 2)):
        assert (exact.cdf(end + 1e-8) >= share).all() and (exact.cdf(end - 1e-6) < share).all()
    is_inside = (lower[:, None] <= sample) & (sample <= upper[:, None])
    assert_close(fn.coverage(distribution, sample, levels), is_inside.float().mean(-1))
    # Rounded to float32, a sample must still be found on its atom.
    assert fn.calibration_error(distribution, sample.float()) < 0.016
    assert distribution.support.check(sample).all()
    points = np.unique(sample.numpy())[::7]
    assert (sample.numpy()[:, None] <= points).mean(0) == pytest.approx(exact.cdf(points + 1e-9), abs=0.03)


@pytest.mark.parametrize("name", REALS)
def test_moments_and_scores_of_reals(name):
    distribution, exact = REALS[name]
    y = fn.central_interval(distribution, 0.4)[1].item()
    score = exact.integral(lambda x: (exact.cdf(x) - (x >= y)) ** 2, y)
    assert fn.crps(distribution, double(y)).item() == pytest.approx(score, rel=1e-6)
    if name in OURS:
        mean = exact.integral(lambda x: (x >= 0) - exact.cdf(x))
        square = exact.integral(lambda x: 2 * x * ((x >= 0) - exact.cdf(x)))
        actual = [distribution.mean.item(), distribution.variance.item(), distribution.stddev.item() ** 2]
        assert actual == pytest.approx([mean, square - mean**2, square - mean**2], rel=1e-6)


@pytest.mark.parametrize("name", COUNTS)
def test_moments_and_scores_of_counts(name):
    distribution, exact = COUNTS[name]
    halves = np.arange(0, 8000, 0.5)
    shares = exact.cdf(halves)
    mass = np.diff(shares, prepend=0)
    mean = mass @ halves
    moments = [distribution.mean.item(), distribution.variance.item()]
    assert moments == pytest.approx([mean, mass @ (halves - mean) ** 2], rel=1e-6)
    targets = distribution.icdf(double([0.01, 0.4, 0.9])) + double([0, 0.5, 0])
    scores = [((shares - (halves >= y)) ** 2).sum() / 2 for y in targets.tolist()]
    assert fn.crps(distribution, targets, reduction="none").tolist() == pytest.approx(scores, rel=1e-6)


# Components with bounds of their own have no loss.
@pytest.mark.parametrize("name", [name for name in OURS if name != "mixture_of_censored"])
def test_the_loss_describes_the_same_law(name):
    """It is a probability on an atom, and elsewhere a density."""
    distribution, exact = CASES[name]
    y = distribution.icdf(SHARES[1:-1])
    jump = exact.cdf(y.numpy()) - exact.before(y.numpy())
    slope = (exact.cdf(y.numpy() + 1e-5) - exact.cdf(y.numpy() - 1e-5)) / 2e-5
    assert distribution.log_prob(y).exp().numpy() == pytest.approx(
        np.where(jump > 1e-9, jump, slope), rel=1e-6
    )


def test_the_end_of_a_step_belongs_to_its_count():
    distribution = fn.ZeroInflated(fn.Poisson(torch.rand(200).double() + 4), torch.randn(200).double())
    counts = torch.arange(10.0).double()[:, None].expand(10, 200)
    assert_close(distribution.icdf(distribution.cdf(counts)), counts)
    assert (distribution.icdf(0) == 0).all() and (distribution.icdf(1) == INF).all()


def test_modes():
    rate, logits = double([[0.3], [2.5], [40.5]]), double([-9, -2, 1])
    gate = logits.sigmoid().numpy()
    counts = np.arange(100)[:, None, None]
    mass = (1 - gate) * stats.poisson.pmf(counts, rate.numpy()) + gate * (counts == 0)
    assert fn.ZeroInflated(fn.Poisson(rate), logits).mode.tolist() == mass.argmax(0).tolist()
    assert fn.ZeroInflated(torchs.Binomial(10, ONE * 0.6), logits).mode.tolist() == [6, 6, 0]
    assert fn.Affine(fn.Gamma(3, 1), 1, -2).mode == -3
    for undefined in (REALS["hurdle_gamma"][0], REALS["tobit"][0], TWO_NORMALS):
        with pytest.raises(NotImplementedError, match="no mode"):
            undefined.mode  # noqa: B018


def test_the_entropy_of_an_affine():
    assert_close(fn.Affine(fn.Laplace(0, ONE), 2, -3).entropy(), double(stats.laplace(2, 3).entropy()))


def test_censored_moments_far_into_the_tails():
    lower = double([-40, -3, 0, 3, 9])
    excess = stats.norm.pdf(lower) - lower.numpy() * stats.norm.sf(lower)
    assert_close(fn.Censored(fn.Normal(-lower, 1), lower=0).mean, double(excess), rtol=1e-6, atol=0)
    for base in (fn.StudentT(2.001 * ONE, 1, 2), torchs.LogNormal(ONE, 3), fn.Gamma(0.3 * ONE, 2)):
        whole = fn.Censored(base)
        assert_close((whole.mean, whole.variance), (base.mean, base.variance), rtol=1e-6, atol=0)
    absolute = 2 * fn.Censored(fn.StudentT(1.001 * ONE), lower=0).mean.item()
    assert absolute == pytest.approx(2 * stats.t.pdf(0, 1.001) * 1.001 / 0.001, rel=1e-6)
    heavy = fn.StudentT(double([0.9, 1.5]))
    assert fn.Censored(heavy, upper=0).mean[0] == -INF and (fn.Censored(heavy, 0).variance == INF).all()
    assert_close(fn.Censored(heavy, -1, 1).mean, double([0, 0]))


@pytest.mark.parametrize(
    "compute",
    [
        lambda a, b: fn.Censored(fn.Normal(a, b), lower=a * b - 1, upper=2 * b).mean,
        lambda a, b: fn.Censored(fn.Laplace(a, 1), lower=b).variance,
        lambda a, b: fn.Censored(fn.Normal(a, b), upper=b).icdf(double([0.1, 0.99])),
        lambda a, b: fn.ZeroInflated(fn.Normal(a, b), -b).icdf(double([0.05, 0.45, 0.9])),
        lambda a, b: fn.ZeroInflated(fn.Poisson(a), b).cdf(double([0, 2, INF])),
        lambda a, b: fn.Affine(fn.Exponential(a), a, b).cdf(double([-1, 2, INF])),
        lambda a, b: fn.Affine(fn.Normal(a, 1), a, -b).icdf(0.2),
        lambda a, b: fn.Mixture(fn.Normal(LOGITS * a, b), LOGITS * b).variance,
    ],
)
def test_gradients(compute):
    inputs = [double(x).requires_grad_() for x in (0.4, 1.3)]
    assert torch.autograd.gradcheck(compute, inputs, atol=1e-6, fast_mode=True)


def test_a_quantile_found_by_search_says_that_it_has_no_derivative():
    quantile = fn.Mixture(fn.Normal(LOGITS.clone().requires_grad_(), 1), LOGITS).icdf(0.3)
    with pytest.raises(NotImplementedError, match="icdf has no derivative"):
        quantile.backward()


def test_rsample():
    loc = torch.zeros(500, requires_grad=True)
    sample = fn.Censored(fn.Affine(fn.Normal(0, 1), loc, 2), upper=1).rsample()
    assert sample.dtype is torch.float32
    assert_close(torch.autograd.grad(sample.sum(), loc)[0], (sample < 1).float())
    for distribution in (REALS["hurdle_normal"][0], TWO_NORMALS, fn.Affine(TWO_NORMALS)):
        assert not distribution.has_rsample
        with pytest.raises(NotImplementedError, match="no gradient"):
            distribution.rsample()


@pytest.mark.parametrize("base", [fn.Normal(0, 1), torchs.Cauchy(0, 1), torchs.Binomial(1000, 0.5)], ids=repr)
def test_a_shared_base_is_drawn_from_afresh_for_each_element(base):
    sample = fn.ZeroInflated(base, torch.full((3, 20), -30.0)).sample((2,))
    assert sample.shape == (2, 3, 20) and (sample.std(-1) > 0).all()


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_a_mixture_along_any_dimension(dim):
    loc, logits, y = torch.randn(4, 5, 3), torch.randn(4, 5, 3), torch.randn(4, 5)
    mask = torch.rand(4, 5) < 0.7
    last = torchs.MixtureSameFamily(torchs.Categorical(logits=logits), torchs.Normal(loc, 0.5))
    std = torch.where(mask, 0.5, -1).unsqueeze(dim)
    ours = fn.Mixture(fn.Normal(loc.movedim(-1, dim), 0.5), logits.movedim(-1, dim), dim)
    assert_close((ours.mean, ours.variance, ours.cdf(y)), (last.mean, last.variance, last.cdf(y)))
    assert_close(last.cdf(ours.icdf(0.3)), torch.full((4, 5), 0.3))
    assert_close(ours.sample((4000,)).mean(0), last.mean, rtol=0, atol=0.1)
    broken = fn.Mixture(fn.Normal(loc.movedim(-1, dim), std), logits.movedim(-1, dim), dim)
    assert_close(fn.crps(broken, y, mask), fn.crps(last, y, mask))
    assert broken.mean.isfinite().all() and broken.variance.isnan().equal(~mask)
    with pytest.raises(ValueError, match="std has entries"):
        fn.crps(broken, y)


def test_an_events_scalars_come_from_one_component():
    loc = double([[-100.0], [0.0], [100.0]]).expand(3, 4)
    mixture = fn.Mixture(torchs.Independent(fn.Normal(loc, 1), 1), double([0, -INF, 0]))
    sample = mixture.sample((200,))
    assert sample.shape == (200, 4) and (sample.std(-1) < 5).all() and (sample.abs() > 90).all()
    assert_close(mixture.cdf(0), double([0.5] * 4))


def test_a_mixture_of_vectors_with_no_order_has_samples_and_moments():
    components = torchs.MultivariateNormal(double([[0, 4], [4, 0]]), double([[1, 0.5], [0.5, 1]]))
    mixture = fn.Mixture(components, LOGITS.expand(3, 2))
    assert_close((mixture.mean[0], mixture.variance[0]), (double([3, 1]), double([4, 4])))
    assert_close(mixture.sample((2000,)).mean(0), mixture.mean, rtol=0, atol=0.2)
    with pytest.raises(ValueError, match="ordered, scalar outcomes, unlike MultivariateNormal"):
        mixture.cdf(0)


def test_a_mixture_of_angles():
    mixture = fn.Mixture(fn.VonMises(double([2.5, -2.5]), 8), LOGITS)
    resultant = (1j * mixture.sample((5000,))).exp().mean()
    assert_close(resultant, torch.polar(1 - mixture.variance, mixture.mean), rtol=0, atol=0.03)
    with pytest.raises(NotImplementedError, match="of angles"):
        fn.ZeroInflated(mixture, 0).cdf(0)


def test_a_target_beyond_a_bound_is_judged_as_the_bound():
    base = fn.Normal(torch.randn(300), 1)
    latent = base.sample()
    mixture = fn.Mixture(fn.Censored(fn.Normal(base.loc[:, None], 1), -0.1, 0.7), torch.zeros(2))
    for judge in (fn.crps, fn.calibration_curve):
        expected = judge(fn.Censored(base, -0.1, 0.7), latent.clamp(-0.1, 0.7))
        assert_close(judge(fn.Censored(base, -0.1, 0.7), latent), expected)
        assert_close(judge(mixture, latent), expected)


def test_a_softmax_parameter_is_normalised_over_its_whole_row():
    raw, library = torch.randn(3, 30_000), torch.full((3, 1), 5e4)
    ours, plain = (fn.Poisson(share, library) for share in (fn.Softmax(raw), raw.softmax(-1)))
    counts, mask = ours.sample(), torch.rand(30_000) < 0.5
    assert_close((ours.mean, ours.cdf(counts)), (plain.mean, plain.cdf(counts)))
    assert_close(*[fn.calibration_curve(each, counts, mask=mask) for each in (ours, plain)])


@pytest.mark.parametrize("dim", [0, -1])
def test_a_poisson_multinomial_has_independent_poisson_counts(dim):
    raw = torch.randn(4, 6)
    ours, poisson = fn.PoissonMultinomial(fn.Exp(raw), dim, total_weight=0.2), fn.Poisson(raw.exp())
    counts = ours.sample((2,))
    assert counts.shape == (2, 4, 6) and ours.log_prob(counts).isfinite().all()
    for ask in (
        lambda each: (each.mean, each.variance, each.mode, each.cdf(counts), each.icdf(0.7)),
        lambda each: (fn.central_interval(each, 0.9), fn.crps(each, counts), fn.coverage(each, counts, 0.5)),
    ):
        assert_close(ask(ours), ask(poisson))


def test_a_batch_of_classes():
    logits = torch.randn(50, 7)
    ours, torchs_own = fn.Categorical(logits=logits), torchs.Categorical(logits=logits)
    classes = ours.sample()
    assert classes.dtype is ours.mode.dtype is torch.int64
    assert_close(ours.cdf(torch.arange(7)[:, None]).T, ours.probs.cumsum(-1))
    assert (ours.icdf(1) == 6).all()
    ranked = (ours.probs.cumsum(-1) - (torch.arange(7) >= classes[:, None]).float()).square().sum(-1).mean()
    assert_close([fn.crps(each, classes) for each in (ours, torchs_own)], [ranked] * 2)


@pytest.mark.slow
def test_moments_and_samples_compile_whole():
    def summaries(x):
        counts, normal = fn.NegativeBinomial(fn.Softmax(x), 2.0), fn.Normal(x, 1.0)
        sample = fn.Censored(fn.Affine(normal, x, 2.0), 0.0).rsample()
        return fn.ZeroInflated(counts, x).mean, fn.Mixture(normal, x).variance, sample

    x, results = torch.randn(4, 3), []
    for function in (torch.compile(summaries, fullgraph=True, backend="eager"), summaries):
        torch.manual_seed(0)
        results.append(function(x))
    assert_close(*results)


def test_supports():
    assert fn.ZeroInflated(fn.Poisson(1), 0).support is constraints.nonnegative_integer
    assert fn.ZeroInflated(torchs.LogNormal(0, 1), 0).support is constraints.nonnegative
    assert fn.Affine(TWO_NORMALS).support is constraints.real
    values = double([-1, 0, 0.5, 2])
    for distribution, expected in [
        (REALS["hurdle_torch_pareto"][0], [False, True, False, True]),
        (fn.Affine(fn.Exponential(1), 0.2, -1), [True, True, False, False]),
        (fn.Mixture(torchs.Uniform(double([-2, 1]), double([0.1, 3])), LOGITS), [True, True, False, True]),
    ]:
        assert distribution.support.check(values).tolist() == expected


@pytest.mark.parametrize(
    ("match", "distribution"),
    [
        ("rate has entries", fn.ZeroInflated(fn.Poisson(double([1, -1])), 0)),
        ("scale has entries that are 0", fn.Affine(fn.Normal(0, 1), 0, double([1, 0]))),
        ("lower has entries above upper", fn.Censored(fn.Normal(0, 1), double([0, 2]), 1)),
        ("probs has negative", fn.Categorical(double([[1, 1], [2, -1]]))),
    ],
)
def test_a_bad_parameter_is_nan_or_an_error_unless_it_is_dropped(match, distribution):
    for result in (distribution.mean, distribution.cdf(0.5), distribution.icdf(0.5)):
        assert result.isnan().tolist() == [False, True]
    assert fn.crps(distribution, torch.ones(2), torch.tensor([True, False])).isfinite()
    with pytest.raises(ValueError, match=match):
        fn.crps(distribution, torch.ones(2))
