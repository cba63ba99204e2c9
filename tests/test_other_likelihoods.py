"""`nll` of Categorical, of torch's own classes, and of distributions that it has never seen."""

import math
from unittest import mock

import pytest
import torch
from torch import distributions as torchs
from torch.distributions import constraints
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import fusednll as fn
from tests.support.backends import raises_domain_error

UNCHECKED = {"validate_args": False}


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
MASK = torch.tensor([True, False, True, True, False, True])


def with_gradient(loss, raw):
    return loss, torch.autograd.grad(loss.sum(), raw)


def spoiled(tensor, value=math.nan):
    return tensor.detach().index_put((~MASK,), tensor.new_tensor(value))


@pytest.mark.parametrize("name", UNFUSED)
@pytest.mark.parametrize(
    "dropping", [{"mask": MASK}, {"weight": MASK.float()}, {"ignore_nan": True}], ids=lambda x: next(iter(x))
)
def test_dropped_nan_targets_are_harmless(name, dropping):
    raw = torch.randn(6, 3, requires_grad=True)
    target = UNFUSED[name](raw).sample().float()
    actual = fn.nll(UNFUSED[name](raw), spoiled(target), **dropping)
    expected = -UNFUSED[name](raw).log_prob(target)[MASK].mean()
    assert_close(with_gradient(actual, raw), with_gradient(expected, raw))


@pytest.mark.parametrize("value", [math.nan, math.inf, -9.0, -18.0], ids=["nan", "inf", "zero", "negative"])
@pytest.mark.parametrize("name", PROTECTED)
def test_dropped_parameters_are_harmless(name, value):
    raw = torch.randn(6, 3, requires_grad=True)
    target, broken = PROTECTED[name](raw).sample().float(), spoiled(raw, value).requires_grad_()
    actual = fn.nll(PROTECTED[name](broken), spoiled(target), mask=MASK)
    expected = -PROTECTED[name](raw).log_prob(target)[MASK].mean()
    assert_close(with_gradient(actual, broken), with_gradient(expected, raw))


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


def test_one_nan_drops_its_whole_event():
    distribution, target = torchs.Independent(fn.Normal(torch.zeros(2, 3), std=1), 1), torch.ones(2, 3)
    target[0, 1] = math.nan
    assert_close(fn.nll(distribution, target, ignore_nan=True), -distribution.log_prob(target)[1])


@pytest.mark.parametrize("dropped", [0.0, 1.5, math.nan])
@pytest.mark.parametrize("parent", [Rayleigh, DeclaredRayleigh])
def test_a_shared_parameter_of_the_batchs_shape_is_left_alone(parent, dropped):
    class Pooled(parent):
        def log_prob(self, value):
            return Rayleigh(self.scale.mean()).log_prob(value)

    distribution, target = Pooled(spoiled(torch.rand(6) + 1, dropped)), torch.rand(6)
    expected = -distribution.log_prob(target)[MASK].mean()
    assert_close(fn.nll(distribution, target, mask=MASK), expected, equal_nan=True)


@pytest.mark.parametrize("starts_at_zero", ["weights", "gate", "gate of computed weights"])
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


@pytest.mark.parametrize("normal", [fn.Normal, torchs.Normal])
@pytest.mark.parametrize("dropping", ["nothing", "mask", "weight", "ignore_nan"])
@pytest.mark.parametrize(
    "reducing", [{}, {"reduction": "none"}, {"reduction": "sum"}, {"dim": 0}, {"dim": -1}], ids=str
)
def test_independent_is_fused_and_its_elements_are_events(normal, dropping, reducing):
    raw, target = (torch.rand(2, 6, 2, 3) + 0.5).requires_grad_(), torch.randn(4, 6, 2, 3)
    weight = {"nothing": torch.ones(6), "weight": MASK * torch.rand(6)}.get(dropping, MASK.float())
    log_std = raw[1].log()
    scalars = (log_std + ((target - raw[0]) / raw[1]) ** 2 / 2) * raw[1].detach()
    expected, weights = scalars.sum((-2, -1)) * weight, weight.expand(4, 6)
    if reducing.get("reduction") != "none":
        dim = reducing.get("dim")
        total = weights.sum(dim) if "reduction" not in reducing else torch.ones(())
        expected = expected.sum(dim) / torch.where(total == 0, 1, total)

    if dropping != "nothing":
        target[:, ~MASK, 1, 2] = math.nan
    options = {"mask": {"mask": MASK}, "weight": {"weight": weight}, "ignore_nan": {"ignore_nan": True}}
    events = torchs.Independent(torchs.Independent(normal(*raw), 1), 1)
    actual = fn.nll(events, target, constant="drop", beta=0.5, **options.get(dropping, {}), **reducing)
    assert_close(with_gradient(actual, raw), with_gradient(expected, raw), rtol=1e-5, atol=1e-5)


def test_a_group_counts_the_events_of_independent():
    events, target = torchs.Independent(fn.Normal(torch.zeros(6, 3), 2), 1), torch.randn(6, 3)
    with (  # The other rank keeps 8 events, of whatever size.
        mock.patch("torch.distributed.all_reduce", lambda total, group: total.add_(8)),
        mock.patch("torch.distributed.get_world_size", return_value=2),
    ):
        actual = fn.nll(events, spoiled(target), MASK, beta=0.5, group=object())
    assert_close(actual, -2 * events.log_prob(target)[MASK].sum() / 6)


def test_independent_has_no_dim_within_its_event():
    with pytest.raises(ValueError, match="of a 1-dimensional loss"):
        fn.nll(torchs.Independent(fn.Poisson(torch.ones(2, 3)), 1), torch.ones(2, 3), dim=1)


def test_the_distribution_and_the_random_state_are_untouched():
    distribution = torchs.Cauchy(torch.randn(6), 1.0)
    loc, state = distribution.loc, torch.get_rng_state()
    fn.nll(distribution, torch.zeros(6), mask=MASK)
    assert distribution.loc is loc and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "build",
    [
        lambda a, b: torchs.Poisson(a + b),
        lambda a, b: torchs.Exponential(a + b),
        lambda a, b: torchs.StudentT(a, b, a + b),
        lambda a, b: torchs.NegativeBinomial(a, logits=b),
        lambda a, b: torchs.NegativeBinomial(a, probs=b / 2),
        torchs.Normal,
        torchs.Laplace,
        torchs.Gamma,
        torchs.VonMises,
    ],
)
def test_torchs_classes_take_the_fused_path(build):
    raw, target = (torch.rand(2, 6) + 0.5).requires_grad_(), torch.arange(1.0, 7.0)
    distribution = build(*raw)
    actual = fn.nll(distribution, spoiled(target), mask=MASK)
    expected = -build(*raw).log_prob(target)[MASK].mean()
    assert_close(with_gradient(actual, raw), with_gradient(expected, raw))


def test_a_subclass_keeps_its_own_log_prob():
    class Tempered(torchs.Normal):
        def log_prob(self, value):
            return super().log_prob(value) / 2

    target = torch.randn(6)
    assert_close(fn.nll(Tempered(0.0, 1.0), target), fn.nll(torchs.Normal(0.0, 1.0), target) / 2)


def test_categorical_is_cross_entropy(backend):
    logits = torch.randn(6, 4, device=backend.device, requires_grad=True)
    target = spoiled(torch.randint(4, (6,)), -100).to(backend.device)
    actual = fn.nll(fn.Categorical(logits=logits), target, mask=target != -100)
    assert_close(with_gradient(actual, logits), with_gradient(F.cross_entropy(logits, target), logits))


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.uint16, torch.uint32, torch.uint64, torch.int8], ids=str
)
@pytest.mark.parametrize("mask", [None, MASK])
def test_class_labels_of_any_integer_type(dtype, mask):
    distribution, target = fn.Categorical(logits=torch.randn(6, 4)), torch.randint(4, (6,))
    assert torch.equal(fn.nll(distribution, target.to(dtype), mask), fn.nll(distribution, target, mask))


class LargeOutputs(TorchDispatchMode):
    """Counts the new tensors that have at least `size` elements."""

    def __init__(self, size):
        super().__init__()
        self.size, self.count = size, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.count += (
            isinstance(result, torch.Tensor) and not function.is_view and result.numel() >= self.size
        )
        return result


@pytest.mark.parametrize(("rows", "shape"), [((), (2000,)), ((6,), (50, 6)), ((6, 1), (6, 50))], ids=str)
def test_broadcast_logits_are_not_expanded(rows, shape):
    logits, target = torch.randn(*rows, 7, requires_grad=True), torch.randint(7, shape)
    mask = torch.rand(shape) < 0.7
    with LargeOutputs(target.numel() + 1) as large:
        actual = with_gradient(fn.nll(fn.Categorical(logits=logits), target, mask), logits)
    assert large.count == 0
    assert_close(
        actual, with_gradient(-torchs.Categorical(logits=logits).log_prob(target)[mask].mean(), logits)
    )
    with pytest.raises(IndexError):
        fn.nll(fn.Categorical(logits=logits), torch.zeros_like(target).put(torch.tensor(0), torch.tensor(7)))


def test_a_mask_does_not_copy_the_logits():
    logits, target = torch.randn(6, 40, requires_grad=True), torch.randint(4, (6,))
    with LargeOutputs(logits.numel()) as large:
        fn.nll(fn.Categorical(logits=logits), target, MASK)
    assert large.count == 0


@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.jacfwd, torch.func.hessian])
def test_dropped_nan_logits_under_torch_func(transform):
    logits, target = torch.randn(6, 4), torch.randint(4, (6,))
    actual = transform(lambda x: fn.nll(fn.Categorical(logits=x), target, MASK))(spoiled(logits))
    assert_close(actual, transform(lambda x: F.cross_entropy(x[MASK], target[MASK]))(logits))


@pytest.mark.parametrize("name", ["logits", "probs"])
def test_categorical_is_torchs_distribution(name):
    given = {name: torch.rand(6, 4)}
    ours, theirs = fn.Categorical(**given), torchs.Categorical(**given)
    for read in (
        lambda d: (d.logits, d.probs, d.mode, d.entropy(), d.enumerate_support()),
        lambda d: d.expand((2, 6)).log_prob(torch.tensor(1)),
        lambda d: torchs.kl_divergence(d, torchs.Categorical(torch.ones(4))),
    ):
        assert_close(read(ours), read(theirs))


def test_a_dropped_label_does_not_meet_a_class_of_probability_zero():
    probs, target = torch.tensor([0, 0.4, 0.6], requires_grad=True), torch.randint(1, 3, (6,))
    actual = fn.nll(fn.Categorical(probs), spoiled(target, -100), MASK)
    expected = -(probs[target[MASK]] / probs.sum()).log().mean()
    assert_close(with_gradient(actual, probs), with_gradient(expected, probs))
    assert fn.nll(fn.Categorical(probs), torch.tensor(0)) == math.inf


def test_a_negative_probability_is_an_error_unless_its_row_is_dropped():
    probs, target = torch.rand(6, 4), torch.randint(4, (6,))
    broken = fn.Categorical(spoiled(probs, -1.0))
    assert_close(fn.nll(broken, target, MASK), fn.nll(fn.Categorical(probs), target, MASK))
    with pytest.raises(ValueError, match="probs has negative"):
        fn.nll(broken, target)


def test_categorical_computes_half_logits_in_float32():
    logits, target = torch.randn(6, 4).bfloat16(), torch.randint(4, (6,))
    assert_close(fn.nll(fn.Categorical(logits=logits), target), F.cross_entropy(logits.float(), target))


def test_categorical_gives_no_plausible_loss_for_a_kept_non_class():
    distribution = fn.Categorical(logits=torch.zeros(3, 4))
    losses = fn.nll(distribution, torch.tensor([1.0, 1.5, math.nan]), reduction="none")
    assert losses.isnan().tolist() == [False, True, True]
    with raises_domain_error("target has negative"):
        fn.nll(distribution, torch.tensor([0, -100, 1]))
    with pytest.raises(IndexError, match="Target 4"):
        fn.nll(distribution, torch.tensor([0, 4, 1]))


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
def test_compiled(name):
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
def test_the_targets_type_does_not_round_the_stand_in(distribution, dtype):
    loss = fn.nll(distribution, torch.tensor([7, 3], dtype=dtype), mask=torch.tensor([False, True]))
    assert_close(loss, -distribution.log_prob(torch.tensor([300.5, 3]))[1])


@pytest.mark.parametrize("name", UNFUSED)
def test_nothing_but_padding_gives_zero(name):
    raw = torch.randn(6, 3, requires_grad=True)
    distribution = UNFUSED[name](raw)
    loss = fn.nll(distribution, torch.full_like(distribution.sample(), -100), mask=torch.tensor(False))
    assert_close(with_gradient(loss, raw), (torch.zeros(()), (torch.zeros(6, 3),)), rtol=0, atol=0)


def test_a_negative_total_count_is_named(backend):
    if backend.name in ("cuda", "triton") or backend.device.type != "cpu":
        pytest.skip("a GPU's error is raised by a later call, which knows only the kernel's names")
    ones = torch.ones(3)
    with pytest.raises(ValueError, match="total_count has negative"):
        fn.nll(torchs.NegativeBinomial(-ones, logits=ones, **UNCHECKED), ones)
