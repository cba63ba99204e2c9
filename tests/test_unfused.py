"""`nll` of distributions with no kernel, and of those that it has never seen."""

import itertools
import math

import pytest
import torch
from torch import distributions as torchs
from torch.distributions import constraints
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import fusednll as fn
from fusednll import _native
from fusednll.distributions import dropped
from tests.support.masks import MASK, spoiled, with_gradient

UNCHECKED = {"validate_args": False}


@pytest.fixture(params=["looking", "as on a GPU", "replacing"])
def each_way(request, monkeypatch):
    """Switches off the cheaper ways to protect the gradients, so that each is tested alone."""
    if request.param != "looking":
        monkeypatch.setattr(dropped, "log_prob_if_harmless", lambda *_: None)
    if request.param == "replacing":
        monkeypatch.setattr(dropped, "log_prob_with_clearing", lambda *_: None)
    return request.param


class Rayleigh(torchs.Distribution):
    """A user's class that declares neither its support nor its parameters."""

    def __init__(self, scale):
        self.scale = scale
        super().__init__(scale.shape, **UNCHECKED)

    def sample(self):
        return torch.rand(self.batch_shape) + 0.5

    def log_prob(self, value):
        return (value / self.scale**2).log() - (value / self.scale) ** 2 / 2


class DeclaredRayleigh(Rayleigh):
    arg_constraints = {"scale": constraints.positive}  # noqa: RUF012
    support = constraints.positive


transformed = torchs.TransformedDistribution

# Each takes raw values of shape (batch, 3). Dropped NaN parameters are harmless to the first group.
PROTECTED = {
    "cauchy": lambda x: torchs.Cauchy(x[:, 0], x[:, 1] + 9, **UNCHECKED),
    "beta": lambda x: torchs.Beta(x[:, 0] + 9, x[:, 1] + 9, **UNCHECKED),
    "chi2": lambda x: torchs.Chi2(x[:, 0] + 9, **UNCHECKED),
    "bernoulli": lambda x: torchs.Bernoulli(logits=x[:, 0], **UNCHECKED),
    "binomial": lambda x: torchs.Binomial(5, logits=x[:, 0], **UNCHECKED),
    "uniform": lambda x: torchs.Uniform(x[:, 0] - 9, x[:, 1] + 9, **UNCHECKED),
    "log_normal": lambda x: torchs.LogNormal(x[:, 0], x[:, 1] / 9 + 1, **UNCHECKED),
    "half_normal": lambda x: torchs.HalfNormal(x[:, 0] + 9, **UNCHECKED),
    "wrapper_inside": lambda x: transformed(
        fn.Affine(fn.Mixture(fn.Normal(x, 1), x), x[:, 0], x[:, 1] + 9), torchs.SigmoidTransform()
    ),
    "dirichlet": lambda x: torchs.Dirichlet(x + 9, **UNCHECKED),
    "multivariate": lambda x: torchs.MultivariateNormal(x, scale_tril=(x + 9).diag_embed(), **UNCHECKED),
    "independent": lambda x: torchs.Independent(torchs.Normal(x, x[0] + 9, **UNCHECKED), 1),
    "independent_fused": lambda x: torchs.Independent(fn.Normal(x, std=fn.Exp(x[0])), 1),
    "mixture": lambda x: torchs.MixtureSameFamily(fn.Categorical(logits=x), fn.Gamma(fn.Exp(x, 1), 2.0)),
    "categorical": lambda x: fn.Categorical(logits=x),
    "declared": lambda x: DeclaredRayleigh(x[:, 0] + 9),
    "undeclared": lambda x: Rayleigh(x[:, 0] + 9),
    "categorical_probs": lambda x: fn.Categorical(x + 9),
    "weibull": lambda x: torchs.Weibull(x[:, 0] + 9, x[:, 1] / 9 + 2, **UNCHECKED),
    "kumaraswamy": lambda x: torchs.Kumaraswamy(x[:, 0] / 9 + 2, x[:, 1] / 9 + 2, **UNCHECKED),
    "pareto": lambda x: torchs.Pareto(x[:, 0] + 9, x[:, 1] + 9, **UNCHECKED),
    "gumbel": lambda x: torchs.Gumbel(x[:, 0], x[:, 1] + 9, **UNCHECKED),
    "affine": lambda x: transformed(torchs.Normal(x[0, 0], 1), torchs.AffineTransform(x[:, 0], x[:, 1] + 9)),
    "inverse": lambda x: transformed(
        fn.Laplace(x[0, 0], 1),
        torchs.ComposeTransform([torchs.AffineTransform(x[:, 0], x[:, 1] + 9).inv, torchs.ExpTransform()]),
    ),
    "affine_event": lambda x: transformed(
        torchs.Normal(x[0], 1), torchs.AffineTransform(x, x[:, :1] + 9, event_dim=1)
    ),
}
UNFUSED = PROTECTED | {
    "torch_categorical": lambda x: torchs.Categorical(logits=x),
    "one_hot": lambda x: torchs.OneHotCategorical(logits=x),
    "multinomial": lambda x: torchs.Multinomial(4, logits=x),
    "shifted": lambda x: torchs.TransformedDistribution(
        torchs.Exponential(x[:, 0].exp()), torchs.AffineTransform(5, 1)
    ),
}


@pytest.mark.parametrize("name", UNFUSED)
@pytest.mark.parametrize(
    "dropping", [{"mask": MASK}, {"weight": MASK.float()}, {"ignore_nan": True}], ids=lambda x: next(iter(x))
)
@pytest.mark.usefixtures("each_way")
def test_dropped_nan_targets_are_harmless(name, dropping):
    raw = torch.randn(6, 3, requires_grad=True)
    target = UNFUSED[name](raw).sample().float()
    actual = fn.nll(UNFUSED[name](raw), spoiled(target), **dropping)
    expected = -UNFUSED[name](raw).log_prob(target)[MASK].mean()
    assert_close(with_gradient(actual, raw), with_gradient(expected, raw))


@pytest.mark.parametrize("value", [math.nan, math.inf, -9.0, -18.0], ids=["nan", "inf", "zero", "negative"])
@pytest.mark.parametrize("name", PROTECTED)
@pytest.mark.usefixtures("each_way")
def test_dropped_parameters_are_harmless(name, value):
    raw = torch.randn(6, 3, requires_grad=True)
    target, broken = PROTECTED[name](raw).sample().float(), spoiled(raw, value).requires_grad_()
    actual = fn.nll(PROTECTED[name](broken), spoiled(target), mask=MASK)
    expected = -PROTECTED[name](raw).log_prob(target)[MASK].mean()
    assert_close(with_gradient(actual, broken), with_gradient(expected, raw))


@pytest.mark.usefixtures("each_way")
@pytest.mark.parametrize(
    "build",
    [
        torchs.Gumbel,
        torchs.Pareto,
        torchs.InverseGamma,
        lambda a, b: torchs.Uniform(a, a + b / 9),
        lambda a, b: torchs.RelaxedOneHotCategorical(a[0] + 1, torch.stack([a, b], -1)),
    ],
)
def test_stand_ins_pass_torchs_own_checks(build):
    distribution = build(*torch.rand(2, 6) + 0.5)
    target = distribution.sample()
    assert_close(fn.nll(distribution, spoiled(target), MASK), -distribution.log_prob(target)[MASK].mean())


@pytest.mark.parametrize("name", UNFUSED)
def test_nothing_kept_gives_zero(name):
    raw = torch.randn(6, 3, requires_grad=True)
    distribution = UNFUSED[name](raw)
    loss = fn.nll(distribution, distribution.sample() * math.nan, ignore_nan=True)
    assert_close(with_gradient(loss, raw), (torch.zeros(()), (torch.zeros(6, 3),)), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["cauchy", "multivariate", "mixture", "categorical"])
def test_options_with_more_targets_than_parameters(name):
    raw = torch.randn(6, 3, requires_grad=True)
    target, mask, weight = UNFUSED[name](raw).sample((4,)), torch.rand(4, 6) < 0.7, torch.rand(6)
    losses = -UNFUSED[name](raw).log_prob(target) * mask * weight
    for options, expected in [
        ({"reduction": "none"}, losses),
        ({"reduction": "sum", "dim": 0}, losses.sum(0)),
        ({"dim": -1}, losses.sum(-1) / (mask * weight).sum(-1)),
    ]:
        assert_close(fn.nll(UNFUSED[name](raw), target, mask, weight, **options), expected)


@pytest.mark.parametrize("dropped", [0.0, 1.5, math.nan])
@pytest.mark.parametrize("parent", [Rayleigh, DeclaredRayleigh])
@pytest.mark.usefixtures("each_way")
def test_a_shared_parameter_of_the_batchs_shape_is_left_alone(parent, dropped):
    class Pooled(parent):
        def log_prob(self, value):
            return Rayleigh(self.scale.mean()).log_prob(value)

    distribution, target = Pooled(spoiled(torch.rand(6) + 1, dropped)), torch.rand(6)
    expected = -distribution.log_prob(target)[MASK].mean()
    assert_close(fn.nll(distribution, target, mask=MASK), expected, equal_nan=True)


@pytest.mark.parametrize("starts_at_zero", ["weights", "gate", "gate of computed weights"])
@pytest.mark.usefixtures("each_way")
def test_a_shared_parameter_keeps_its_gradient_where_no_loss_shows_that_it_is_shared(starts_at_zero):
    class Regression(Rayleigh):
        def log_prob(self, value):
            return -((value - gate * (features @ self.scale)) ** 2)

    features, target, gate = torch.randn(6, 6), torch.randn(6), torch.zeros((), requires_grad=True)
    weights = torch.nn.Parameter(torch.randn(6))
    if starts_at_zero == "weights":
        weights, gate = torch.zeros(6, requires_grad=True), gate + 1
    elif starts_at_zero != "gate":
        weights = weights * 2
    losses = fn.nll(Regression(weights), target, MASK), -Regression(weights).log_prob(target)[MASK].mean()
    assert_close(*[torch.autograd.grad(loss, (weights, gate)) for loss in losses])


@pytest.mark.usefixtures("each_way")
def test_a_log_prob_that_draws_random_numbers():
    class Jittered(Rayleigh):
        def log_prob(self, value):
            return super().log_prob(value + torch.rand(6))

    scale, target, results = torch.rand(6) + 1, torch.rand(6), []
    for given, loss in [
        (spoiled(scale), lambda d: fn.nll(d, target, MASK)),
        (scale, lambda d: -d.log_prob(target)[MASK].mean()),
    ]:
        torch.manual_seed(1)
        results.append(with_gradient(loss(Jittered(given.requires_grad_())), given))
    assert_close(*results)


class Stretched(Rayleigh):
    """Its `stretch` is shared, and it checks its scale."""

    def __init__(self, scale, stretch):
        super().__init__(scale)
        self.stretch = stretch

    def log_prob(self, value):
        return torchs.Laplace(self.stretch, self.scale * self.stretch).log_prob(value)


@pytest.mark.parametrize("dropped", [0.0, math.inf, math.nan, 1e-38])
@pytest.mark.parametrize(
    "build",
    [
        lambda scale, shared: torchs.Weibull(scale, shared, **UNCHECKED),
        lambda scale, shared: transformed(fn.StudentT(shared), torchs.AffineTransform(scale, scale)),
        lambda scale, shared: transformed(torchs.Exponential(shared), torchs.PowerTransform(scale)),
        Stretched,
    ],
)
@pytest.mark.usefixtures("each_way")
def test_a_dropped_scale_leaves_a_shared_gradient_alone(build, dropped):
    scale, target = torch.rand(2, 6) + 0.5
    shared = torch.tensor(1.5, requires_grad=True)
    actual = fn.nll(build(spoiled(scale, dropped), shared), target, mask=MASK)
    expected = -build(scale, shared).log_prob(target)[MASK].mean()
    assert_close(with_gradient(actual, shared), with_gradient(expected, shared))


def test_a_series_that_is_all_dropped_may_have_any_loc_and_scale():
    raw, loc, target = torch.randn(6, 5, requires_grad=True), torch.rand(6, 1) + 1, torch.randn(6, 5)
    broken, intact = (
        transformed(fn.StudentT(4, raw), torchs.AffineTransform(each, each)) for each in (spoiled(loc), loc)
    )
    actual = fn.nll(broken, spoiled(target), ignore_nan=True)
    assert_close(with_gradient(actual, raw), with_gradient(-intact.log_prob(target)[MASK].mean(), raw))


def test_the_distribution_and_the_random_state_are_untouched():
    distribution = torchs.Cauchy(torch.randn(6), 1.0)
    loc, state = distribution.loc, torch.get_rng_state()
    fn.nll(distribution, torch.zeros(6), mask=MASK)
    assert distribution.loc is loc and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("error", "match", "call"),
    [
        (TypeError, "distribution must be", lambda d: fn.nll(torch.ones(6), torch.ones(6))),
        (TypeError, "target must be a Tensor", lambda d: fn.nll(d, 1.0)),
        (ValueError, r"target of shape \(6, 1\)", lambda d: fn.nll(d, torch.ones(6, 1))),
        (ValueError, "event_shape", lambda d: fn.nll(torchs.Independent(d, 1), torch.ones(5))),
        (TypeError, "mask must be bool", lambda d: fn.nll(d, torch.ones(6), mask=torch.ones(6))),
        (ValueError, "weight has negative", lambda d: fn.nll(d, torch.ones(6), weight=-torch.ones(6))),
        (ValueError, "beta is for Normal", lambda d: fn.nll(d, torch.ones(6), beta=0.5)),
        (TypeError, "logits must be floating", lambda d: fn.Categorical(logits=torch.ones(3).long())),
        (ValueError, "logits needs", lambda d: fn.Categorical(logits=torch.ones(()))),
    ],
)
def test_bad_arguments(error, match, call):
    with pytest.raises(error, match=match):
        call(torchs.Cauchy(torch.zeros(6), 1.0))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["categorical", "cauchy", "independent_fused", "log_normal", "affine", "weibull", "undeclared"]
)
def test_compiled(name, monkeypatch):
    # Torch's own validation does not compile. The compiler turns it off, but only at its first use.
    monkeypatch.setattr(torchs.Distribution, "_validate_args", False)

    def loss(raw, target):
        return fn.nll(UNFUSED[name](raw), target, ignore_nan=True)

    raw = torch.randn(6, 3, requires_grad=True)
    target = spoiled(UNFUSED[name](raw).sample().float())
    # An older compiler cannot list an object's attributes, so it breaks the graph.
    whole = name == "categorical" or torch.__version__ >= "2.14"
    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=whole, backend="aot_eager")
    assert_close(with_gradient(compiled(raw, target), raw), with_gradient(loss(raw, target), raw))


def test_a_subclass_of_a_fused_family_keeps_its_own_log_prob():
    class Tempered(fn.Normal):
        def log_prob(self, value):
            return super().log_prob(value) / 2

    loc, target = torch.randn(2, 6)
    halved, whole = (fn.nll(each(loc, std=2), spoiled(target), MASK) for each in (Tempered, fn.Normal))
    assert_close(halved, whole / 2)


@pytest.mark.parametrize("mask", [None, MASK])
@pytest.mark.usefixtures("each_way")
def test_log_prob_may_not_broadcast_past_the_declared_shape(mask):
    distribution = Rayleigh(torch.ones(()))
    distribution.scale = torch.ones(6, 1)
    with pytest.raises(ValueError, match=r"log_prob gave shape \(6, 6\)"):
        fn.nll(distribution, torch.ones(6), mask)


@pytest.mark.parametrize("dtype", [torch.int64, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    "distribution",
    [torchs.Weibull(torch.tensor([0.5, 1]), 2.0), torchs.Uniform(torch.tensor([300.1, 0]), 300.9)],
)
@pytest.mark.usefixtures("each_way")
def test_the_targets_type_does_not_round_the_stand_in(distribution, dtype):
    loss = fn.nll(distribution, torch.tensor([7, 3], dtype=dtype), mask=torch.tensor([False, True]))
    assert_close(loss, -distribution.log_prob(torch.tensor([300.5, 3]))[1])


@pytest.mark.parametrize("name", UNFUSED)
@pytest.mark.usefixtures("each_way")
def test_nothing_but_padding_gives_zero(name):
    raw = torch.randn(6, 3, requires_grad=True)
    distribution = UNFUSED[name](raw)
    loss = fn.nll(distribution, torch.full_like(distribution.sample(), -100), mask=torch.tensor(False))
    assert_close(with_gradient(loss, raw), (torch.zeros(()), (torch.zeros(6, 3),)), rtol=0, atol=0)


class Survival(torchs.Distribution):
    """A censored Weibull that counts its calls. A time of 0 has a finite loss, and no gradient."""

    def __init__(self, scale, shape, observed, calls):
        self.scale, self.shape, self.observed, self.calls = scale, shape, observed, calls
        super().__init__(scale.shape, **UNCHECKED)

    def log_prob(self, value):
        self.calls.append(None)
        hazard = (value / self.scale) ** self.shape
        return torch.where(self.observed > 0, (hazard * self.shape / value).log(), 0) - hazard


@pytest.mark.parametrize("padding", [0.0, -100.0, math.nan])
@pytest.mark.parametrize("dropped_scale", [2.0, 0.0, math.nan])
@pytest.mark.parametrize("has_gradient", [True, False])
def test_log_prob_is_called_once(each_way, padding, dropped_scale, has_gradient):
    raw, target, calls = (torch.rand(2, 6) + 0.5).requires_grad_(), torch.rand(6) + 0.5, []
    observed, broken = torch.tensor([1.0, 0, 0, 1, 0, 1]), spoiled(raw.T, dropped_scale).T.requires_grad_()
    with torch.set_grad_enabled(has_gradient):
        actual = fn.nll(Survival(*broken, observed, calls), spoiled(target, padding), MASK)
    assert len(calls) == (3 if each_way == "replacing" else 1)
    expected = -Survival(*raw, observed, []).log_prob(target)[MASK].mean()
    assert_close(actual, expected)
    if has_gradient:
        assert_close(torch.autograd.grad(actual, broken), torch.autograd.grad(expected, raw))


@pytest.mark.usefixtures("each_way")
@pytest.mark.parametrize("held", [True, False])
def test_a_dropped_zero_with_a_finite_loss_leaves_a_shared_gradient_alone(held):
    class Diffusion(Rayleigh):
        def log_prob(self, value):
            return -((value - (self.scale * getattr(self, "speed", speed)).sqrt()) ** 2)

    speed, (elapsed, target) = torch.tensor(1.5, requires_grad=True), torch.rand(2, 6) + 0.5
    distribution = Diffusion(spoiled(elapsed, 0))
    if held:
        distribution.speed = speed
    expected = -Diffusion(elapsed).log_prob(target)[MASK].mean()
    assert_close(with_gradient(fn.nll(distribution, target, MASK), speed), with_gradient(expected, speed))


@pytest.mark.usefixtures("each_way")
def test_a_parameters_other_uses_keep_their_gradient():
    scale = spoiled(torch.rand(6) + 0.5, 0).requires_grad_()
    (gradient,) = torch.autograd.grad(fn.nll(Rayleigh(scale), torch.ones(6), MASK) + scale.sum(), scale)
    assert gradient[~MASK].tolist() == [1, 1]


@pytest.mark.usefixtures("each_way")
def test_a_lazy_property_does_not_keep_what_a_dropped_value_gave():
    class Lazy(Rayleigh):
        @torchs.utils.lazy_property
        def root(self):
            return (self.scale * shared).sqrt()

        def log_prob(self, value):
            return -value * self.root

    shared, (scale, target) = torch.tensor(1.5, requires_grad=True), torch.rand(2, 6) + 0.5
    actual, expected = fn.nll(Lazy(spoiled(scale, -1)), target, MASK), fn.nll(Lazy(scale[MASK]), target[MASK])
    assert_close(with_gradient(actual, shared), with_gradient(expected, shared))


@pytest.mark.usefixtures("each_way")
@pytest.mark.parametrize("dropped_scale", [2.0, math.nan])
def test_second_derivatives_and_checkpoints(dropped_scale):
    class Smoothed(Rayleigh):
        def log_prob(self, value):
            return super().log_prob(value).flip(0).flip(0)

    scale, target = (torch.rand(6) + 0.5).requires_grad_(), torch.rand(6) + 0.5
    broken = spoiled(scale, dropped_scale).requires_grad_()
    for kind in (Rayleigh, Smoothed):
        actual = checkpoint(lambda x, kind=kind: fn.nll(kind(x), target, MASK), broken, use_reentrant=False)
        results = []
        for loss, x in ((actual, broken), (-kind(scale).log_prob(target)[MASK].mean(), scale)):
            (gradient,) = torch.autograd.grad(loss, x, create_graph=True)
            results.append(with_gradient(gradient**2, x))
        assert_close(*results)


# Each takes two positive tensors, which it holds as they are.
TORCHS = {
    "cauchy": torchs.Cauchy,
    "gumbel": torchs.Gumbel,
    "half_cauchy": lambda a, b: torchs.HalfCauchy(a + b),
    "pareto": torchs.Pareto,
    "inverse_gamma": torchs.InverseGamma,
    "fisher_snedecor": torchs.FisherSnedecor,
    "generalized_pareto": lambda a, b: torchs.GeneralizedPareto(0, a, b),
    "uniform": lambda a, b: torchs.Uniform(-a, b),
    "binomial": lambda a, b: torchs.Binomial(5, (a + b) / 4),
    "geometric": lambda a, b: torchs.Geometric((a + b) / 4),
    "continuous_bernoulli": lambda a, b: torchs.ContinuousBernoulli(logits=a - b),
    "relaxed_bernoulli": lambda a, b: torchs.RelaxedBernoulli(torch.tensor(2.0), logits=a - b),
}


@pytest.mark.parametrize("name", TORCHS)
def test_torchs_classes_with_any_pair_of_dropped_values(name, monkeypatch):
    monkeypatch.setattr(torchs.Distribution, "_validate_args", False)
    values = [0, 1, 2, -1, -100, 60, 1e-9, 1e-6, 1e6, 4e9, 1e-20, 1e20, 1e-38, math.inf, math.nan]
    raw = (torch.rand(6, 2) + 0.5).requires_grad_()
    target = TORCHS[name](*raw.T).sample()
    expected = with_gradient(-TORCHS[name](*raw.T).log_prob(target)[MASK].mean(), raw)
    for pair in itertools.product(values, repeat=2):
        broken = spoiled(raw, pair).requires_grad_()
        actual = with_gradient(fn.nll(TORCHS[name](*broken.T), target, MASK), broken)
        assert torch.allclose(actual[0], expected[0]) and torch.allclose(actual[1][0], expected[1][0]), pair


class TwoRisks(torchs.Distribution):
    """One term may overflow, unseen behind the other."""

    support = constraints.real

    def __init__(self, a, b):
        self.a, self.b = a, b
        super().__init__(a.shape, **UNCHECKED)

    def log_prob(self, value):
        return torch.logaddexp(-(self.a * value).exp(), -self.b)


class Penalised(TwoRisks):
    """Outside its support it gives a large loss, and no derivative."""

    def log_prob(self, value):
        return torch.where(value + 2 > self.a, (value + 2 - self.a).sqrt() * self.b, -1e6)


def gumbels(a, b):
    components = torchs.Gumbel(torch.stack([a, 0 * a.detach() + 1], -1), b[..., None])
    return transformed(fn.Mixture(components, torch.ones(2)), torchs.ExpTransform())


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize(
    ("build", "dropped", "observed"),
    [
        (TwoRisks, 60.0, 2.0),
        (Penalised, 60.0, 2.0),
        (gumbels, 1e6, 2.0),
        (lambda a, b: torchs.Kumaraswamy(b, a), 200.0, 0.5),
        (lambda a, b: transformed(torchs.HalfNormal(b), torchs.PowerTransform(a)), 1e-3, 0.9),
    ],
    ids=["overflow", "penalty", "mixture", "kumaraswamy", "power"],
)
def test_an_ordinary_dropped_value_whose_harm_no_loss_shows(build, dropped, observed, is_shared):
    a, b = (
        (torch.rand(6) + 0.5).requires_grad_(),
        torch.full(() if is_shared else (6,), 1.5, requires_grad=True),
    )
    broken, target = spoiled(a, dropped).requires_grad_(), torch.full((6,), observed)
    actual, expected = fn.nll(build(broken, b), target, MASK), -build(a, b).log_prob(target)[MASK].mean()
    assert_close(torch.autograd.grad(actual, (broken, b)), torch.autograd.grad(expected, (a, b)))


@pytest.mark.parametrize("mask", [None, torch.tensor(True), torch.tensor(False)], ids=str)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("size", [0, 5, 40_000])
def test_sizes_on_both_sides_of_the_shortcuts(size, reduction, mask):
    scale, target = (torch.rand(size) + 0.5).requires_grad_(), torch.rand(size) + 0.5
    losses = -Rayleigh(scale).log_prob(target) * (mask is None or mask)
    expected = {"none": losses, "sum": losses.sum(), "mean": losses.sum() / max(size, 1)}[reduction]
    actual = fn.nll(Rayleigh(scale), target, mask, reduction=reduction)
    assert_close(with_gradient(actual, scale), with_gradient(expected, scale))
    assert not (actual.signbit() & (actual == 0)).any()


LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.mT.contiguous().mT,
    "spaced": lambda x: torch.stack([x, 0 * x], -1)[..., 0],
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int16], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("event_rank", [0, 1])
def test_the_native_looks_agree_with_torch(dtype, layout, event_rank):
    values = torch.randint(1, 100, (5, 300, 47)).to(dtype)
    kept = (torch.rand(values.shape[1 : 3 - event_rank]) < 0.5).expand(values.shape[: 3 - event_rank])
    chosen = kept.view(*kept.shape, *[1] * event_rank).expand(values.shape)
    first = values[tuple(kept.nonzero()[0])]
    for given, stand_in in ((None, first), (values[0, :, :1] + 1,) * 2):
        actual = _native.with_stand_ins(LAYOUTS[layout](values), kept, event_rank, given)
        assert torch.equal(actual, torch.where(chosen, values, stand_in))

    kinds = {0: _native.ZERO, 7: 0}
    if dtype.is_floating_point:
        kinds |= {-math.inf: _native.INFINITE, math.nan: _native.UNKNOWN, -(2.0**-32): 0, 2.0**31: 0}
        kinds |= dict.fromkeys((2.0**-33, -(2.0**32), 1e-39), _native.EXTREME)
    for (value, kind), is_kept in itertools.product(kinds.items(), (False, True)):
        changed = values.index_put(tuple((chosen == is_kept).nonzero()[-1]), values.new_tensor(value))
        found = _native.unusual_values(LAYOUTS[layout](changed), kept)
        assert found == kind << (_native.KEPT_SHIFT * is_kept), value


@pytest.mark.parametrize("name", ["undeclared", "declared", "cauchy", "binomial", "gumbel", "dirichlet"])
def test_no_value_is_read_off_the_cpu(name):
    """A meta tensor has none, so whatever would make the host wait for a GPU raises here."""
    target = UNFUSED[name](torch.randn(6, 3)).sample().to("meta")
    raw = torch.empty(6, 3, device="meta", requires_grad=True)
    (gradient,) = torch.autograd.grad(fn.nll(UNFUSED[name](raw), target, MASK.to("meta")), raw)
    assert gradient.shape == raw.shape
