"""What the wrappers, Softmax and PoissonMultinomial mean: shapes, options, errors, and what is not fused."""

import math
import pickle

import pytest
import torch
from torch import distributions as torchs
from torch.testing import assert_close

import fusednll as fn
from tests.support import programs as textbook
from tests.support.compare import assert_same_bits, loss_and_gradients
from tests.support.programs import BY_NAME, CASES, mixed, normal, poisson, report_of

N, K = 5, 3
KEPT = torch.tensor([True, False, True, True, False])


def real(*shape):
    return torch.randn(shape, dtype=torch.float64)


def cauchy(x):
    return torchs.Cauchy(x, 1.0, validate_args=False)


def vectors(x):
    return torchs.Independent(fn.Normal(x, 1.0), 1)


def deeply_affine(x):
    distribution = fn.Normal(x, 1.0)
    for _ in range(5):
        distribution = fn.Affine(distribution, 0.0, -1.0)
    return distribution


COUNTS = torch.tensor([0.0, 1, 4, 0, 2], dtype=torch.float64)
# From x of shape (N, K, K): the distribution, its log_prob at COUNTS, and words of the reason.
IN_PARTS = {
    "inflated_foreign_counts": (
        lambda x: fn.ZeroInflated(torchs.Geometric(logits=x[:, 0, 0], validate_args=False), x[:, 0, 1]),
        lambda x, y: textbook.inflated(torchs.Geometric(logits=x[:, 0, 0]).log_prob(y), x[:, 0, 1], y),
        "Geometric",
    ),
    "foreign_hurdle": (
        lambda x: fn.ZeroInflated(torchs.Pareto(0.5, x[:, 0, 0].abs(), validate_args=False), x[:, 0, 1]),
        lambda x, y: textbook.hurdle(torchs.Pareto(0.5, x[:, 0, 0].abs()).log_prob, x[:, 0, 1], y),
        "",
    ),
    "inflated_censored_counts": (
        lambda x: fn.ZeroInflated(fn.Censored(fn.Poisson(fn.Exp(x[:, 0, 0])), upper=9), x[:, 0, 1]),
        lambda x, y: textbook.inflated(poisson(x[:, 0, 0].exp(), y), x[:, 0, 1], y),
        "tails",
    ),
    "affine_foreign": (
        lambda x: fn.Affine(cauchy(x[:, 0, 0]), x[:, 0, 1], fn.Exp(x[:, 0, 2])),
        lambda x, y: cauchy(x[:, 0, 0]).log_prob((y - x[:, 0, 1]) / x[:, 0, 2].exp()) - x[:, 0, 2],
        "Cauchy",
    ),
    "too_many_parameters": (
        lambda x: deeply_affine(x[:, 0, 0]),
        lambda x, y: normal(-x[:, 0, 0], 1.0, y),
        "kernel",
    ),
    "censored_foreign": (
        lambda x: fn.Censored(cauchy(x[:, 0, 0]), 0.5),
        lambda x, y: torch.where(y < 0.5, cauchy(x[:, 0, 0]).cdf(0.5).log(), cauchy(x[:, 0, 0]).log_prob(y)),
        "Cauchy",
    ),
    "mixture_of_foreign": (
        lambda x: fn.Mixture(cauchy(x[:, 0]), x[:, 1]),
        lambda x, y: mixed(cauchy(x[:, 0]).log_prob(y[:, None]), x[:, 1], -1),
        "Cauchy",
    ),
    "mixture_of_mixtures": (
        lambda x: fn.Mixture(fn.Mixture(fn.Normal(x, 1.0), x, 1), x[:, 1]),
        lambda x, y: mixed(mixed(normal(x, 1.0, y[:, None, None]), x, 1), x[:, 1], -1),
        "once",
    ),
    "mixture_of_classes": (
        lambda x: fn.Mixture(fn.Categorical(logits=x.repeat(1, 1, 2)), x[:, 1]),
        lambda x, y: mixed(torchs.Categorical(logits=x.repeat(1, 1, 2)).log_prob(y[:, None]), x[:, 1], -1),
        "Categorical",
    ),
    "softmax_in_a_mixture": (
        lambda x: fn.Mixture(fn.Poisson(fn.Softmax(x[:, 0]), 7.0), x[:, 1]),
        lambda x, y: mixed(poisson(7 * x[:, 0].softmax(-1), y[:, None]), x[:, 1], -1),
        "Softmax",
    ),
}


def with_dropped_nan(x):
    return torch.where(KEPT.view(-1, *[1] * (x.ndim - 1)), x, math.nan)


def assert_is(distribution, log_prob, x, y):
    """Whole, and with the dropped rows holding NaN."""
    expected = loss_and_gradients(lambda x: log_prob(x, y), x)
    assert_close(loss_and_gradients(lambda x: distribution(x).log_prob(y), x), expected)
    expected = loss_and_gradients(lambda x: -log_prob(x, y)[KEPT].mean(), x)
    gappy = with_dropped_nan(y)
    found = loss_and_gradients(lambda x: fn.nll(distribution(x), gappy, ignore_nan=True), with_dropped_nan(x))
    assert_close(found, expected)


@pytest.mark.parametrize("name", IN_PARTS)
def test_what_is_not_fused_whole_is_right_and_says_why(name):
    distribution, log_prob, words = IN_PARTS[name]
    x = real(N, K, K)
    assert_is(distribution, log_prob, x, COUNTS)
    assert words in report_of(distribution(x), COUNTS).reasons[0]


def test_a_mixture_of_vectors():
    def log_prob(x, y):
        return torchs.MixtureSameFamily(torchs.Categorical(logits=x[..., 0]), vectors(x)).log_prob(y)

    assert_is(lambda x: fn.Mixture(vectors(x), x[..., 0]), log_prob, real(N, K, 2), real(N, 2))


@pytest.mark.parametrize(
    ("distribution", "log_prob", "family", "words"),
    [
        (
            lambda x: fn.Gamma(fn.Softmax(x), fn.Softmax(-x)),
            lambda x, y: torchs.Gamma(x.softmax(-1), (-x).softmax(-1)).log_prob(y),
            "softmax0.gamma",
            "one already",
        ),
        (
            lambda x: fn.Poisson(fn.Softmax(x[:, :1]), 3.0),
            lambda x, y: poisson(3 + 0 * x, y),
            "poisson",
            "broadcast",
        ),
        (
            lambda x: fn.PoissonMultinomial(fn.Softmax(x)),
            lambda x, y: poisson(x.softmax(-1), y).sum(-1),
            "poisson_multinomial",
            "Softmax",
        ),
    ],
    ids=["second", "broadcast", "profile"],
)
def test_a_softmax_that_the_kernel_does_not_take(distribution, log_prob, family, words):
    x, y = real(N, K), real(N, K).abs()
    assert_is(distribution, log_prob, x, y)
    report = report_of(distribution(x), y)
    assert (report.family, [words in each for each in report.reasons]) == (family, [True])


def test_a_softmax_normalises_over_dropped_elements():
    x, y, mask = real(N, K), real(N, K).abs(), torch.tensor([True, False, True])
    found = loss_and_gradients(lambda x: fn.nll(fn.Poisson(fn.Softmax(x)), y, mask, reduction="sum"), x)
    assert_close(found, loss_and_gradients(lambda x: -poisson(x.softmax(-1), y)[:, mask].sum(), x))


def test_a_softmax_on_the_scale_of_a_whole_mixture():
    def log_prob(x, y):
        scale = x[..., 0].softmax(-1)
        return mixed(normal(x, 1.0, (y / scale)[..., None]), x, -1) - scale.log()

    def distribution(x):
        return fn.Affine(fn.Mixture(fn.Normal(x, 1.0), x), scale=fn.Softmax(x[..., 0]))

    assert_is(distribution, log_prob, real(N, 2, K), real(N, 2))


def test_a_softmax_gives_its_distribution_the_right_attributes():
    x = real(N, K)
    ours, rate = fn.Poisson(fn.Softmax(x, 0), 4.0), 4 * x.softmax(0)
    found = ours.rate, ours.mean, ours.to_torch().rate, ours.expand((2, N, K)).mean[1]
    assert_close(found, (rate,) * 4)
    assert_close(ours.cdf(0), (-rate).exp())
    assert repr(ours) == "Poisson(rate=Softmax(torch.Size([5, 3]), dim=-2), exposure=4.0)"


def test_a_softmax_is_in_float64_if_the_target_is():
    x, y = torch.randn(K), real(N, K).abs()
    expected = -poisson(x.double().softmax(-1), y).mean()
    assert_close(fn.nll(fn.Poisson(fn.Softmax(x)), y), expected, rtol=1e-14, atol=0)


@pytest.mark.parametrize(
    ("loc", "logits", "dim", "target"),
    [
        ((K,), (K,), -1, (N,)),
        ((K,), (K,), 0, ()),
        ((N, K), (K,), 1, (2, N)),
        ((K, 1), (K, N), 0, (N,)),
        ((K, N), (), -2, (N,)),
        ((N, 1), (N, K), -1, ()),
    ],
    ids=str,
)
def test_a_mixtures_operands_need_not_all_have_its_dimension(backend, loc, logits, dim, target):
    tensors = [real(*shape).to(backend.device) for shape in (loc, logits, target)]

    def expected(loc, logits, y):
        loc, logits = [x.movedim(dim, -1) for x in torch.broadcast_tensors(loc, logits)]
        return -mixed(normal(loc, 1.0, y[..., None]), logits, -1).mean()

    found = loss_and_gradients(lambda a, b, y: fn.nll(fn.Mixture(fn.Normal(a, 1.0), b, dim), y), *tensors)
    assert_close(found, loss_and_gradients(expected, *tensors))


@pytest.mark.parametrize("name", ["mixture", "affine_mixture", "categorical", "profile"])
@pytest.mark.parametrize("along", [-1, -2, -3])
def test_options_count_the_dimensions_of_the_loss(name, along):
    case, shape = BY_NAME[name], (3, 4, 5)
    *parameters, y = case.inputs(shape, dtype=torch.float64, dim=along)
    losses, distribution = -case.log_prob(*parameters, y, along), case.build(*parameters, along)
    weight = torch.rand(losses.shape[-1], dtype=torch.float64)
    assert distribution.batch_shape == losses.shape
    assert_close(fn.nll(distribution, y), losses.mean())
    assert_close(fn.nll(distribution, y, dim=0, reduction="sum"), losses.sum(0))
    assert_close(fn.nll(distribution, y, weight=weight, dim=-1), losses @ weight / weight.sum())
    assert_close(fn.nll(distribution, y, weight=weight, dim=0), losses.mean(0))
    if along == -1:
        assert_close(fn.nll(torchs.Independent(distribution, 1), y), losses.sum(-1).mean())
        assert_close(fn.nll(fn.Joint(a=distribution, b=distribution), {"a": y, "b": y}), 2 * losses.mean())


def test_a_known_kind_of_call_knows_its_dimension():
    x, y = real(K, K), real(K, K).abs()
    for dim in (0, 1, 0):
        assert_close(fn.nll(fn.Poisson(fn.Softmax(x, dim)), y), -poisson(x.softmax(dim), y).mean())


@pytest.mark.parametrize("case", CASES, ids=str)
def test_expand_and_pickle(case):
    *parameters, y = case.inputs((2, K))
    distribution = case.build(*parameters, -1)
    expanded = pickle.loads(pickle.dumps(distribution.expand((4, *distribution.batch_shape))))
    assert expanded.batch_shape == (4, *distribution.batch_shape)
    assert_close(expanded.log_prob(y), distribution.log_prob(y).expand(expanded.batch_shape))


def test_one_head_for_a_whole_mixture_is_packed():
    head, y = torch.randn(N, 3 * K, requires_grad=True), torch.randn(N)

    def loss(head, cut):
        loc, raw, logits = cut(head, 3, -1)
        return fn.nll(fn.Mixture(fn.Normal(loc, fn.Exp(raw)), logits), y)

    assert [node.variable is head for node, _ in loss(head, fn.chunk).grad_fn.next_functions] == [True]
    assert_close(
        *[loss_and_gradients(lambda x, cut=cut: loss(x, cut), head) for cut in (fn.chunk, torch.chunk)]
    )


@pytest.mark.parametrize("cut", [lambda x, ours: ours.chunk(x, 3, 1), lambda x, ours: ours.unbind(x, 1)])
def test_a_part_knows_its_shape_before_it_is_cut(cut):
    head = torch.randn(2, 7, 3, requires_grad=True)
    assert [(x.shape, x.rank) for x in cut(head, fn)] == [(x.shape, x.ndim) for x in cut(head, torch)]


def test_a_base_of_torchs_takes_the_same_kernel():
    loc, gate, y = torch.randn(3, N)
    ours, theirs = [
        fn.ZeroInflated(each(loc, torch.tensor(2.0)), gate) for each in (fn.Normal, torchs.Normal)
    ]
    assert_same_bits([fn.nll(theirs, y)], [fn.nll(ours, y)])
    assert report_of(theirs, y) == ("zero_inflated.normal_std", ())


def test_a_hurdles_base_never_sees_a_zero(backend):
    a, y = torch.tensor([[math.nan, 2.0], [0.0, 1.0]], device=backend.device)
    loss, gradient = loss_and_gradients(lambda a: fn.nll(fn.ZeroInflated(fn.Gamma(a, 1.0), 0.0), y), a)
    assert_close((loss.item(), gradient[0].item()), (math.log(2) + 0.5, 0.0), rtol=1e-6, atol=0)


def test_a_zero_at_a_bound_may_come_from_the_base(backend):
    y = torch.zeros(2, device=backend.device)
    lower = torch.tensor([0.0, -1.0], device=backend.device)
    found = fn.ZeroInflated(fn.Censored(fn.Normal(0.0, 1.0), lower), 0.0).log_prob(y)
    assert_close(found.exp().tolist(), [0.75, 0.5], rtol=1e-6, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(
    "base", [fn.Normal(torch.zeros(1).double(), 1.0), fn.StudentT(1e9)], ids=["normal", "t"]
)
@pytest.mark.parametrize("lower", [0.1, 1e-6, -1e-5, 1e-40])
def test_a_target_that_was_clamped_to_a_number_is_censored(dtype, base, lower):
    y = torch.tensor([-5, 5], dtype=dtype).clamp(lower, 0.7)
    expected = torch.special.log_ndtr(y.double() * torch.tensor([1, -1]))
    assert_close(fn.Censored(base, lower, 0.7).log_prob(y).double(), expected, rtol=1e-6, atol=0)


def test_a_profile_at_a_total_weight_of_one_is_independent_poissons():
    rate, y = real(N, K).exp(), torch.poisson(real(N, K).exp())
    rate[0, 0] = y[0, 0] = y[1] = 0
    for constant in ("exact", "drop"):
        for name in ("cpu", "reference"):
            with fn.backend(name):
                found = loss_and_gradients(
                    lambda x, c=constant: fn.nll(fn.PoissonMultinomial(x), y, constant=c), rate
                )
            expected = loss_and_gradients(
                lambda x, c=constant: K * fn.nll(fn.Poisson(x), y, constant=c), rate
            )
            assert_close(found, expected)


@pytest.mark.parametrize("constant", ["exact", "drop"])
@pytest.mark.parametrize("name", ["cpu", "reference"])
def test_a_count_at_a_rate_of_zero_makes_a_profile_impossible(name, constant):
    rate, y = torch.tensor([[[0.0, 0], [0, 2], [0, 0]], [[1, 0], [1, 1], [0, 0]]])
    for total_weight in (0, 0.2, 1, 3):
        with fn.backend(name):
            found = fn.nll(
                fn.PoissonMultinomial(rate, -1, total_weight), y, reduction="none", constant=constant
            )
        assert found.tolist() == [math.inf, math.inf, 0]


def test_one_nan_drops_a_whole_profile():
    rate, y, mask = real(K, N).exp(), real(K, N).abs(), torch.arange(N) != 0
    gappy, distribution = y.clone(), fn.PoissonMultinomial(rate, 0, 0.2)
    gappy[1, ~KEPT] = math.nan
    assert_close(fn.nll(distribution, gappy, mask, ignore_nan=True), fn.nll(distribution, y, mask & KEPT))


def test_stirling_reaches_a_wrapped_poisson():
    rate, y = real(N).exp(), COUNTS + 1
    expected = fn.nll(fn.Poisson(rate), y, constant="stirling") + math.log(2)
    assert_close(fn.nll(fn.ZeroInflated(fn.Poisson(rate), 0.0), y, constant="stirling"), expected)


def test_a_class_beyond_the_last_is_named_though_a_dropped_one_is_larger():
    with pytest.raises(IndexError, match="Target 3 is out of bounds"):
        fn.nll(fn.Categorical(logits=real(N, K)), torch.tensor([0, 99, 3, 1, -100]), KEPT)


@pytest.mark.parametrize(
    "around",
    [
        lambda x: x,
        lambda x: fn.ZeroInflated(x, 0.0),
        lambda x: fn.Mixture(x, real(K)),
        lambda x: torchs.Independent(x, 1),
    ],
    ids=["plain", "inflated", "mixture", "vectors"],
)
def test_a_mixtures_components_must_share_their_bounds(around):
    def log_prob(*bound_shape):
        components = around(fn.Censored(fn.Normal(real(K, N, K), 1.0), upper=real(*bound_shape)))
        mixture = fn.Mixture(components, real(1), 0)
        return mixture.log_prob(mixture.sample())

    assert log_prob(N, 1).isfinite().all()
    with pytest.raises(ValueError, match="share their lower and upper bounds"):
        log_prob(K, 1, 1)


X = torch.ones(N, K)
NORMAL = fn.Normal(X, 1.0)


@pytest.mark.parametrize(
    ("error", "match", "call"),
    [
        (ValueError, "dim must name one of the 2", lambda: fn.Softmax(X, 2)),
        (TypeError, "dim must be an int", lambda: fn.Softmax(X, 1.0)),
        (TypeError, "raw value must be a Tensor", lambda: fn.Softmax(1.0)),
        (TypeError, "probs cannot be a Softmax", lambda: fn.Bernoulli(fn.Softmax(X))),
        (TypeError, "base must be a Distribution", lambda: fn.ZeroInflated(X, X)),
        (TypeError, "logits takes no link", lambda: fn.ZeroInflated(NORMAL, fn.Sigmoid(X))),
        (TypeError, "logits must be a Tensor", lambda: fn.ZeroInflated(NORMAL, None)),
        (ValueError, "scalar outcomes", lambda: fn.ZeroInflated(vectors(X), 0.0)),
        (ValueError, "continuous base", lambda: fn.Affine(fn.Poisson(X))),
        (ValueError, "continuous base", lambda: fn.Affine(torchs.Geometric(0.5))),
        (ValueError, "continuous base", lambda: fn.Affine(fn.Mixture(fn.Censored(NORMAL, 0), X))),
        (ValueError, "scale must not be 0", lambda: fn.Affine(NORMAL, scale=0)),
        (ValueError, "lower must not exceed upper", lambda: fn.Censored(NORMAL, 2, 1)),
        (ValueError, "above upper", lambda: fn.nll(fn.Censored(fn.Gamma(X, 1.0), X, 0.5), X)),
        (ValueError, "circle", lambda: fn.Censored(fn.VonMises(X, 1.0), 0)),
        (ValueError, "dim must name one of the 2", lambda: fn.Mixture(NORMAL, X[0], -3)),
        (TypeError, "logits takes no link", lambda: fn.Mixture(NORMAL, fn.Softmax(X))),
        (ValueError, "at least one component", lambda: fn.Mixture(fn.Normal(X[:, :0], 1.0), X[:, :1])),
        (ValueError, "one length at dim=-1", lambda: fn.nll(fn.Mixture(NORMAL, X[0, :2]), X[:, 0])),
        (ValueError, "the target or a parameter", lambda: fn.nll(fn.Mixture(NORMAL, X), X[:, :1])),
        (ValueError, r"mask of shape \(5, 3\)", lambda: fn.nll(fn.Mixture(NORMAL, X), X[:, 0], X > 0)),
        (ValueError, "1-dimensional loss", lambda: fn.nll(fn.Mixture(NORMAL, X), X[:, 0], dim=1)),
        (TypeError, "target must be a Tensor", lambda: fn.nll(fn.Mixture(NORMAL, X), 1.0)),
        (TypeError, "target must be a Tensor", lambda: fn.nll(fn.Censored(cauchy(X), 0), 1.0)),
        (TypeError, "target must be a Tensor", lambda: fn.nll(fn.Poisson(fn.Softmax(X)), 1.0)),
        (ValueError, "beta is for Normal", lambda: fn.nll(fn.Affine(NORMAL), X, beta=0.5)),
        (ValueError, "beta is for Normal", lambda: fn.nll(fn.Affine(cauchy(X)), X, beta=0.5)),
        (ValueError, "for Poisson only", lambda: fn.nll(fn.PoissonMultinomial(X), X, constant="stirling")),
        (ValueError, "total_weight must be", lambda: fn.PoissonMultinomial(X, total_weight=-1)),
        (ValueError, "one length at dim=-1", lambda: fn.nll(fn.PoissonMultinomial(X), X[:, :1])),
    ],
)
def test_bad_arguments(error, match, call):
    with pytest.raises(error, match=match):
        call()
