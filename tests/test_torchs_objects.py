"""Torch's own objects take the kernels, unless something that their `log_prob` reads has changed."""

import math
import subprocess
import sys
from unittest import mock

import pytest
import torch
from torch import distributions as torchs
from torch.distributions.utils import lazy_property
from torch.testing import assert_close

import fusednll as fn
from tests.support.masks import MASK, spoiled, with_gradient

Transformed, Affine = torchs.TransformedDistribution, torchs.AffineTransform


@pytest.fixture(autouse=True)
def without_validation():
    with mock.patch.object(torchs.Distribution, "_validate_args", False):
        yield


class WithQuantiles(torchs.StudentT):
    """A forecasting library's: a constructor of its own, and further methods."""

    def __init__(self, df, loc, scale):
        super().__init__(df=df, loc=loc, scale=scale)

    def cdf(self, value):
        return self.on_the_host.cdf(value)

    @lazy_property
    def on_the_host(self):
        raise AssertionError("a loss has no need of it")


class CountsWithQuantiles(torchs.NegativeBinomial):
    def icdf(self, value):
        raise AssertionError("a loss has no need of it")


class Rescaled(Transformed):
    """Its `loc` and `scale` are not its base's."""

    def __init__(self, base, scale):
        self.loc, self.scale = 0.0, scale
        super().__init__(base, [Affine(self.loc, self.scale)])

    @property
    def mean(self):
        return self.base_dist.mean * self.scale


class Lifetime(torchs.Weibull):
    def __init__(self, scale):
        super().__init__(scale, 2.0)


def normal(x):
    return torchs.Normal(x[..., 0], x[..., 1])


def mixture(x, components):
    return torchs.MixtureSameFamily(fn.Categorical(logits=x), components)


def wide(x):
    return x.unsqueeze(-1) * torch.tensor([1.0, 1.5])


# Each takes values in (0.5, 1.5) of shape (6, 3). Its constructor passes a dropped NaN on harmlessly.
FUSED = {
    "poisson": ("poisson", lambda x: torchs.Poisson(x[:, 0])),
    "normal": ("normal_std", normal),
    "laplace": ("laplace", lambda x: torchs.Laplace(x[:, 0], x[:, 1])),
    "student_t": ("student_t", lambda x: torchs.StudentT(*x.T)),
    "exponential": ("exponential", lambda x: torchs.Exponential(x[:, 0])),
    "gamma": ("gamma", lambda x: torchs.Gamma(x[:, 0], x[:, 1])),
    "chi2": ("gamma", lambda x: torchs.Chi2(x[:, 0] + 2)),
    "von_mises": ("von_mises", lambda x: torchs.VonMises(x[:, 0], x[:, 1])),
    "counts": ("negative_binomial", lambda x: torchs.NegativeBinomial(x[:, 0], logits=x[:, 1])),
    "counts_probs": ("negative_binomial", lambda x: torchs.NegativeBinomial(x[:, 0], x[:, 1] / 2)),
    "counts_subclass": ("negative_binomial", lambda x: CountsWithQuantiles(x[:, 0], logits=x[:, 1])),
    "bernoulli": ("bernoulli", lambda x: torchs.Bernoulli(logits=x[:, 0])),
    "bernoulli_probs": ("bernoulli", lambda x: torchs.Bernoulli(x[:, 0] / 2)),
    "beta": ("beta", lambda x: torchs.Beta(x[:, 0] + 1, x[:, 1] + 1)),
    "log_normal": ("log_normal", lambda x: torchs.LogNormal(x[:, 0], x[:, 1])),
    "weibull": ("weibull", lambda x: torchs.Weibull(x[:, 0], x[:, 1] + 1)),
    "weibull_expanded": ("weibull", lambda x: torchs.Weibull(x[0, 0], x[0, 1] + 1).expand((6,))),
    "weibull_subclass": ("weibull", lambda x: Lifetime(x[:, 0])),
    "forecast": ("affine.student_t", lambda x: Rescaled(WithQuantiles(x + 2, x, x), x[:, :1])),
    "no_transform": ("normal_std", lambda x: Transformed(normal(x), [])),
    "mirrored": ("affine.gamma", lambda x: Transformed(fn.Gamma(2, x[:, 0]), Affine(x[:, 1], -x[:, 2]))),
    "cached": ("affine.normal_std", lambda x: Transformed(normal(x), Affine(1, x[:, 2], cache_size=1))),
    "inverse": ("affine.normal_std", lambda x: Transformed(normal(x), Affine(1, x.detach()[:, 2]).inv)),
    "composed": (
        "affine.affine.normal_std",
        lambda x: Transformed(normal(x), torchs.ComposeTransform([Affine(x[:, 2], -2), Affine(3, x[:, 2])])),
    ),
    "nested": ("affine.affine.normal_std", lambda x: Rescaled(Rescaled(normal(x), x[:, 2]), 3)),
    "shifted_log_normal": (
        "affine.log_normal",
        lambda x: Transformed(normal(x), [torchs.ExpTransform(), Affine(x[:, 2], 1)]),
    ),
    "affine_event": ("affine.normal_std", lambda x: Transformed(torchs.Normal(x, 1), Affine(x, x, 1))),
    "independent_inside": (
        "affine.laplace",
        lambda x: Rescaled(torchs.Independent(fn.Laplace(x, x), 1), x[:, :1]),
    ),
    "independent_around": (
        "affine.normal_std",
        lambda x: torchs.Independent(Rescaled(torchs.Normal(x, x), x), 1),
    ),
    "mixture": ("mixture.normal_std", lambda x: mixture(x, torchs.Normal(x, x))),
    "mixture_probs": (
        "mixture.poisson",
        lambda x: torchs.MixtureSameFamily(torchs.Categorical(x[0].expand(6, 3)), torchs.Poisson(x)),
    ),
    "rescaled_mixture": (
        "affine.mixture.normal_std",
        lambda x: Rescaled(mixture(x, fn.Normal(x, x)), x[:, 0]),
    ),
    "mixture_of_rescaled": (
        "mixture.affine.normal_std",
        lambda x: mixture(x, Rescaled(torchs.Normal(x, 1), x)),
    ),
    "independent_mixtures": (
        "mixture.normal_std",
        lambda x: torchs.Independent(mixture(wide(x), torchs.Normal(wide(x), 1)), 1),
    ),
    "independent_classes": ("categorical", lambda x: torchs.Independent(fn.Categorical(logits=wide(x)), 1)),
}
PARTLY_FUSED = {
    "mixture_of_vectors": (
        "mixture.given",
        lambda x: mixture(x, torchs.Independent(torchs.Normal(wide(x), 1), 1)),
    ),
    "mixture_of_others": ("mixture.given", lambda x: mixture(x, torchs.Cauchy(x, x))),
}


def assert_is_log_prob(build, fused):
    raw = (torch.rand(6, 3) + 0.5).requires_grad_()
    target = build(raw).sample()
    assert fn.explain(build(raw), target).is_fused is fused
    actual, expected = fn.nll(build(raw), target), -build(raw).log_prob(target).mean()
    assert_close(with_gradient(actual, raw), with_gradient(expected, raw))


@pytest.mark.parametrize("name", FUSED | PARTLY_FUSED)
def test_the_kernel_gives_torchs_loss_whatever_is_dropped(name):
    kernel, build = (FUSED | PARTLY_FUSED)[name]
    raw = (torch.rand(6, 3) + 0.5).requires_grad_()
    target, broken = build(raw).sample().float(), spoiled(raw).requires_grad_()
    explanation = fn.explain(build(raw), target)
    assert (explanation.kernel, explanation.is_fused) == (kernel, name in FUSED)

    mask = MASK.view(6, *[1] * (len(build(raw).batch_shape) - 1))
    actual = fn.nll(build(broken), spoiled(target), mask)
    expected = -build(raw).log_prob(target)[MASK].mean()
    assert_close(with_gradient(actual, broken), with_gradient(expected, raw), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ["beta", "weibull", "affine_event", "mixture", "independent_mixtures"])
@pytest.mark.parametrize(
    "options", [{"reduction": "none"}, {"dim": 0}, {"dim": -1, "reduction": "sum"}], ids=str
)
def test_options_with_more_targets_than_parameters(name, options):
    build, raw = FUSED[name][1], (torch.rand(6, 3) + 0.5).requires_grad_()
    target, weight = build(raw).sample((4,)), torch.rand(6) + 0.5
    losses = -build(raw).log_prob(target) * weight
    expected = {None: losses, 0: losses.mean(0) / weight, -1: losses.sum(-1)}[options.get("dim")]
    actual = fn.nll(build(raw), target, weight=weight, **options)
    assert_close(with_gradient(actual, raw), with_gradient(expected, raw), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("given", ["probs", "logits"])
@pytest.mark.parametrize("kind", [torchs.Categorical, type("Policy", (torchs.Categorical,), {})])
def test_categorical(kind, given):
    assert_is_log_prob(lambda x: kind(**{given: x}), fused=False)


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32], ids=str)
def test_torchs_categorical_takes_the_kernel_unless_reading_one_logit_serves(backend, dtype):
    raw = torch.randn(6, 3, device=backend.device, requires_grad=True)
    labels, mask = torch.tensor([2, -100, 0, 1, 7, 2], device=backend.device), MASK.to(backend.device)
    distribution = torchs.Categorical(logits=raw)
    is_read = backend.name == "cpu" and dtype is torch.int64
    assert fn.explain(distribution, labels.to(dtype)).is_fused == (
        not is_read and backend.name != "reference"
    )
    expected = torch.nn.functional.cross_entropy(raw[mask], labels[mask])
    assert_close(
        with_gradient(fn.nll(distribution, labels.to(dtype), mask), raw), with_gradient(expected, raw)
    )


@pytest.mark.parametrize(
    ("label", "error", "match"), [(-1, ValueError, "target"), (3, IndexError, "Target 3")]
)
@pytest.mark.parametrize("mask", [None, MASK])
def test_torchs_categorical_names_a_target_that_is_no_class(label, error, match, mask):
    with pytest.raises(error, match=match):
        fn.nll(torchs.Categorical(logits=torch.randn(6, 3)), torch.tensor([label, 0, 1, 2, 0, 1]), mask)


def with_attributes(distribution, **attributes):
    vars(distribution).update(attributes)
    return distribution


def subclass(parent, **members):
    return type("Changed", (parent,), members)


def doubled(name):
    return property(lambda d: 2 * vars(d)[name], lambda d, value: vars(d).update({name: value}))


def read_doubled(distribution, name):
    return (
        object.__getattribute__(distribution, name) * 2
        if name == "scale"
        else object.__getattribute__(distribution, name)
    )


def beta_with_another_dirichlet(x):
    dirichlet = subclass(torchs.Dirichlet, log_prob=lambda d, y: -(d.concentration * y).sum(-1))
    return with_attributes(torchs.Beta(x[:, 0], x[:, 1]), _dirichlet=dirichlet(x[:, :2]))


CHANGED = {
    "log_prob": lambda x: subclass(torchs.Normal, log_prob=lambda d, y: -d.loc * y)(x, x),
    "log_prob of ours": lambda x: subclass(fn.Normal, log_prob=lambda d, y: -d.loc * y)(x, x),
    "an instance's log_prob": lambda x: with_attributes(normal(x), log_prob=lambda y: -x[:, 0] * y),
    "an instance's log_prob of ours": lambda x: with_attributes(fn.Poisson(x), log_prob=lambda y: -x * y),
    "property": lambda x: subclass(torchs.Normal, scale=doubled("scale"))(x, x),
    "__getattribute__": lambda x: subclass(torchs.Normal, __getattribute__=read_doubled)(x, x),
    "lazy property": lambda x: subclass(torchs.Bernoulli, logits=property(lambda d: d.probs))(x / 2),
    "base": lambda x: Rescaled(subclass(torchs.Normal, log_prob=lambda d, y: -d.loc * y)(x, x), x),
    "independent": lambda x: subclass(
        torchs.Independent, log_prob=lambda d, y: d.base_dist.log_prob(y).mean(-1)
    )(torchs.Normal(x, x), 1),
    "transform": lambda x: Transformed(normal(x), subclass(Affine, _inverse=lambda t, y: y)(1, x[:, 2])),
    "an instance's transform": lambda x: Transformed(
        normal(x), with_attributes(Affine(1, x[:, 2]), log_abs_det_jacobian=lambda x, y: 0 * x)
    ),
    "another transform": lambda x: Transformed(normal(x), [Affine(1, 2), torchs.SigmoidTransform()]),
    "learned inverse": lambda x: Transformed(normal(x), Affine(1, x[:, 2]).inv),
    "rescaled counts": lambda x: Rescaled(torchs.Poisson(x), 2.0),
    "scale broadcast in the event": lambda x: Transformed(torchs.Normal(x, 1), Affine(0, x[:, :1], 1)),
    "unnormalised logits": lambda x: with_attributes(torchs.Categorical(logits=x), logits=x),
    "dirichlet": beta_with_another_dirichlet,
    "weibull's base": lambda x: with_attributes(
        torchs.Weibull(x, x), base_dist=torchs.Exponential(x.detach())
    ),
}
# What `log_prob` reads is followed, and what it does not read is ignored.
REASSIGNED = {
    "scale": lambda x: with_attributes(normal(x), scale=x[:, 2]),
    "logits": lambda x: with_attributes(torchs.Bernoulli(x / 2), logits=x),
    "unread loc": lambda x: subclass(torchs.LogNormal, loc=property(lambda d: 7 * x))(x, x),
    "unread scale": lambda x: with_attributes(Rescaled(normal(x), x[:, 2]), scale=7.0),
    "unread of beta": lambda x: subclass(torchs.Beta, concentration1=property(lambda d: 7 * x))(x + 1, x + 1),
    "unread of weibull": lambda x: with_attributes(
        torchs.Weibull(x, x + 1), scale=7 * x, concentration=7 * x
    ),
}


@pytest.mark.parametrize("name", CHANGED | REASSIGNED)
def test_a_changed_object_keeps_the_loss_of_its_log_prob(name):
    assert_is_log_prob((CHANGED | REASSIGNED)[name], fused=name in REASSIGNED)


@pytest.mark.parametrize(
    ("owner", "member", "replacement"),
    [
        (torchs.StudentT, "log_prob", lambda d, y: -d.loc * y),
        (WithQuantiles, "scale", doubled("scale")),
        (Rescaled, "log_prob", lambda d, y: -d.base_dist.loc * y),
        (Affine, "log_abs_det_jacobian", lambda t, x, y: 0 * x),
        (torchs.Transform, "_inv_call", lambda t, y: y),
    ],
)
def test_a_class_that_is_patched_after_a_loss(owner, member, replacement):
    assert_is_log_prob(FUSED["forecast"][1], fused=True)
    with mock.patch.object(owner, member, replacement, create=True):
        assert_is_log_prob(FUSED["forecast"][1], fused=False)
    assert_is_log_prob(FUSED["forecast"][1], fused=True)


@pytest.mark.slow
def test_a_class_that_was_patched_before_the_import():
    program = """
import functools, torch
from torch.distributions import Normal
written = Normal.log_prob
Normal.log_prob = functools.wraps(written)(lambda d, y: written(d, y) / 2)
import fusednll as fn
normal, y = Normal(0.0, 1.0), torch.ones(())
torch.testing.assert_close(fn.nll(normal, y), -normal.log_prob(y))
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("scale", lambda bad: torchs.Normal(1.0, bad)),
        ("scale", lambda bad: torchs.LogNormal(1.0, bad)),
        ("scale", lambda bad: fn.ZeroInflated(torchs.Normal(1.0, bad), 0.0)),
        ("scale", lambda bad: mixture(wide(bad), torchs.Normal(1.0, wide(bad)))),
        ("df", torchs.Chi2),
        ("concentration0", lambda bad: torchs.Beta(1.0, bad)),
        ("total_count", lambda bad: torchs.NegativeBinomial(bad, logits=bad)),
        ("total_count", lambda bad: torchs.Independent(CountsWithQuantiles(bad, logits=bad), 1)),
        ("std", lambda bad: Rescaled(fn.Normal(1.0, std=bad), 2.0)),
    ],
)
def test_an_error_names_the_users_own_argument(name, build):
    with pytest.raises(ValueError, match=f"^{name} has negative"):
        fn.nll(build(-torch.ones(3)), torch.full((3,), 0.5))


def test_a_target_that_does_not_fit_is_described_in_torchs_terms():
    with pytest.raises(ValueError, match=r"target of shape \(6, 1\) .* batch_shape \(6,\)"):
        fn.nll(Rescaled(normal(torch.ones(6, 2)), 2.0), torch.ones(6, 1))


@pytest.mark.parametrize("name", ["forecast", "beta", "mixture"])
def test_each_backend(backend, name):
    raw = (torch.rand(6, 3, device=backend.device) + 0.5).requires_grad_()
    target = FUSED[name][1](raw).sample()
    actual, expected = fn.nll(FUSED[name][1](raw), target), -FUSED[name][1](raw).log_prob(target).mean()
    assert_close(with_gradient(actual, raw), with_gradient(expected, raw), rtol=1e-5, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["forecast", "counts_subclass", "beta", "weibull", "composed", "affine_event", "mixture_probs"]
)
def test_compiled(name):
    def loss(raw, target):
        return fn.nll(
            FUSED[name][1](raw), target, ignore_nan=True, constant="drop"
        )  # Only a kernel drops any.

    raw = (torch.rand(6, 3) + 0.5).requires_grad_()
    target = spoiled(FUSED[name][1](raw).sample())
    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    assert_close(with_gradient(compiled(raw, target), raw), with_gradient(loss(raw, target), raw))


@pytest.mark.slow
def test_compiled_code_notices_a_patch():
    torch.compiler.reset()
    compiled = torch.compile(lambda x: fn.nll(torchs.Laplace(x, x), x), fullgraph=True, backend="eager")
    assert_close(compiled(torch.ones(3)).item(), math.log(2))
    with mock.patch.object(torchs.Laplace, "log_prob", lambda d, y: -7 * y):
        assert compiled(torch.ones(3)) == 7


@pytest.mark.parametrize("dropped", [math.nan, 0.0, -1.0, math.inf])
def test_a_mixtures_dropped_probs_are_harmless(dropped):
    probs, target = (torch.rand(6, 3) + 0.1).requires_grad_(), torch.randn(6)
    broken, components = spoiled(probs, dropped).requires_grad_(), torchs.Normal(torch.randn(6, 3), 1.0)
    mixture = torchs.MixtureSameFamily(fn.Categorical(broken), components)
    expected = -torchs.MixtureSameFamily(torchs.Categorical(probs), components).log_prob(target)[MASK].mean()
    assert_close(with_gradient(fn.nll(mixture, target, MASK), broken), with_gradient(expected, probs))
    assert fn.nll(mixture, target).isnan()
