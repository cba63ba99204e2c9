"""The fused distributions as torch.distributions.Distribution objects."""

import copy
import pickle

import pytest
import torch
from torch import distributions as torchs
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import fusednll as fn


def softplus(raw):
    return torch.nn.functional.softplus(raw)


# Ours and torch's, from the same two raw tensors.
PAIRS = {
    "poisson": (
        lambda a, b: fn.Poisson(fn.Exp(a), fn.Softplus(b)),
        lambda a, b: torchs.Poisson(a.exp() * softplus(b)),
    ),
    "normal_std": (
        lambda a, b: fn.Normal(a, std=fn.Softplus(b, 0.1)),
        lambda a, b: torchs.Normal(a, softplus(b) + 0.1),
    ),
    "normal_var": (lambda a, b: fn.Normal(a, var=fn.Exp(b)), lambda a, b: torchs.Normal(a, (b / 2).exp())),
    "laplace": (lambda a, b: fn.Laplace(a, b.exp()), lambda a, b: torchs.Laplace(a, b.exp())),
    "student_t": (lambda a, b: fn.StudentT(4, a, fn.Exp(b)), lambda a, b: torchs.StudentT(4.0, a, b.exp())),
    "exponential": (
        lambda a, b: fn.Exponential(fn.Exp(a + b)),
        lambda a, b: torchs.Exponential((a + b).exp()),
    ),
    "gamma": (
        lambda a, b: fn.Gamma(fn.Exp(a, 0.5), fn.Exp(b)),
        lambda a, b: torchs.Gamma(a.exp() + 0.5, b.exp()),
    ),
    "log_normal": (
        lambda a, b: fn.LogNormal(a, fn.Sigmoid(b, 0.1)),
        lambda a, b: torchs.LogNormal(a, b.sigmoid() + 0.1),
    ),
    "von_mises": (lambda a, b: fn.VonMises(a, fn.Exp(b)), lambda a, b: torchs.VonMises(a, b.exp())),
    "negative_binomial": (
        lambda a, b: fn.NegativeBinomial(fn.Exp(a), fn.Exp(b), exposure=3),
        lambda a, b: torchs.NegativeBinomial(b.exp(), logits=(3 * a.exp() / b.exp()).log()),
    ),
}


@pytest.fixture
def raw():
    return torch.randn(5, 3, requires_grad=True), torch.randn(3, requires_grad=True)


@pytest.fixture(params=PAIRS)
def pair(request, raw):
    return tuple(build(*raw) for build in PAIRS[request.param])


def outcome(function):
    torch.manual_seed(1)
    try:
        return function()
    except NotImplementedError:
        return None


def test_description_is_torchs(pair):
    ours, theirs = pair
    assert isinstance(ours, torchs.Distribution)
    for name in ("batch_shape", "event_shape", "support", "has_rsample"):
        assert getattr(ours, name) == getattr(theirs, name)
    for name in (*theirs.arg_constraints, "mean", "mode", "variance", "stddev"):
        assert_close(getattr(ours, name), getattr(theirs, name))


def test_arg_constraints_name_the_arguments_that_rebuild_it(pair):
    ours, theirs = pair
    arguments = {name: getattr(ours, name) for name in ours.arg_constraints}
    assert all(constraint.check(arguments[name]).all() for name, constraint in ours.arg_constraints.items())
    value = theirs.sample()
    assert_close(type(ours)(**arguments).log_prob(value), ours.log_prob(value))


def test_methods_are_torchs(pair):
    value, share = pair[1].sample(), torch.rand(5, 3)
    for method, *arguments in [
        ("sample", (2,)),
        ("rsample", (2,)),
        ("entropy",),
        ("cdf", value),
        ("icdf", share),
    ]:
        ours, theirs = [outcome(lambda: getattr(each, method)(*arguments)) for each in pair]  # noqa: B023
        if theirs is not None or method == "rsample":
            assert_close(ours, theirs)


@pytest.mark.parametrize("shape", [(5, 3), (3,), (), (4, 1, 1), (4, 5, 3)], ids=str)
def test_log_prob_broadcasts_like_torchs(pair, raw, shape):
    value = torch.randint(1, 4, shape).float()
    results = [each.log_prob(value) for each in pair]
    assert_close(*results)
    upstream = torch.randn_like(results[0])
    assert_close(*[torch.autograd.grad(each, raw, upstream) for each in results], rtol=1e-4, atol=1e-5)


def test_log_prob_runs_on_every_backend(backend):
    rate, value = torch.rand(3, device=backend.device), torch.arange(4.0, device=backend.device)[:, None]
    assert_close(fn.Poisson(rate).log_prob(value), torchs.Poisson(rate).log_prob(value))


def test_expand(pair):
    ours, theirs = (each.expand((2, 5, 3)) for each in pair)
    assert type(ours) is type(pair[0]) and ours.batch_shape == (2, 5, 3) and pair[0].batch_shape == (5, 3)
    assert_close(ours.log_prob(torch.ones(())), theirs.log_prob(torch.ones(())))


def test_numbers_alone_make_a_distribution():
    prior = fn.Normal(1, std=2)
    assert prior.batch_shape == () and prior.sample((4,)).shape == (4,)
    assert_close(prior.expand((3,)).variance, torch.full((3,), 4.0))


def test_kl_divergence_in_every_direction(pair):
    ours, theirs = pair
    for our_other, their_other in [
        (fn.Normal(0.5, std=2.0), torchs.Normal(0.5, 2.0)),
        (fn.Poisson(2.0), torchs.Poisson(2.0)),
    ]:
        for order in (slice(None), slice(None, None, -1)):
            expected = outcome(lambda: torchs.kl_divergence(*(theirs, their_other)[order]))  # noqa: B023
            for mixed in [(ours, our_other), (ours, their_other), (theirs, our_other)]:
                assert_close(outcome(lambda: torchs.kl_divergence(*mixed[order])), expected)  # noqa: B023


def test_independent_and_mixture(pair):
    value, logits = torch.randint(1, 4, (2, 5, 3)).float(), torch.randn(5, 3)
    assert_close(*[torchs.Independent(each, 1).log_prob(value) for each in pair])
    ours = torchs.MixtureSameFamily(fn.Categorical(logits=logits), pair[0])
    theirs = torchs.MixtureSameFamily(torchs.Categorical(logits=logits), pair[1])
    assert_close(ours.log_prob(value[..., 0]), theirs.log_prob(value[..., 0]))
    assert_close(ours.mean, theirs.mean)
    assert ours.expand((2, 5)).sample((4,)).shape == (4, 2, 5)


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"]
)
@pytest.mark.parametrize("split", [fn.unbind, lambda head: fn.chunk(head, 2)], ids=["unbind", "chunk"])
def test_copies_of_a_packed_distribution(clone, split):
    loc, raw_std = split(torch.randn(5, 2))
    original = fn.Normal(loc, std=fn.Softplus(raw_std, floor=0.1))
    value = original.sample()
    assert torch.equal(clone(original).log_prob(value), original.log_prob(value))


def test_repr():
    distribution = fn.NegativeBinomial(fn.Softplus(torch.zeros(2, 3), floor=0.5), 2)
    assert (
        repr(distribution)
        == "NegativeBinomial(mean=Softplus(torch.Size([2, 3]), floor=0.5), concentration=2.0)"
    )


def test_attributes_follow_an_optimisers_updates():
    raw_rate = torch.zeros(2)
    distribution = fn.Poisson(fn.Exp(raw_rate))
    assert distribution.mean.tolist() == [1, 1]
    raw_rate += 1
    assert_close(distribution.mean, raw_rate.exp())


def test_half_parameters_are_linked_in_float32():
    assert_close(fn.Poisson(fn.Exp(torch.tensor([20.0]).half())).mean, torch.tensor([20.0]).exp())


def test_building_launches_nothing():
    class Forbid(TorchDispatchMode):
        def __torch_dispatch__(self, function, *_):
            pytest.fail(f"ran {function}")

    raw = torch.randn(4, 3)
    with Forbid():
        built = [fn.Normal(raw, std=fn.Softplus(raw)), fn.StudentT(3, raw), fn.Categorical(logits=raw)]
        assert [each.batch_shape for each in built] == [(4, 3), (4, 3), (4,)]


def test_bad_arguments():
    distribution = fn.Poisson(torch.ones(3))
    with pytest.raises(ValueError, match=r"value of shape \(4,\)"):
        distribution.log_prob(torch.ones(4))
    with pytest.raises(TypeError, match="value must be a Tensor"):
        distribution.log_prob(1.0)
    with pytest.raises(ValueError, match="batch_shape"):
        distribution.expand((4,))


@pytest.mark.slow
def test_built_inside_a_compiled_function():
    def results(head, target):
        loc, raw = fn.unbind(head)
        normal = fn.Normal(loc, std=fn.Softplus(raw, floor=0.1))
        counts = fn.NegativeBinomial(fn.Exp(loc), fn.Exp(raw))
        return fn.nll(normal, target) + counts.log_prob(target[:, None]).mean() + normal.variance.mean()

    head, target = torch.randn(6, 2, requires_grad=True), torch.arange(6.0)
    losses = [
        each(head, target) for each in (results, torch.compile(results, fullgraph=True, backend="aot_eager"))
    ]
    assert_close(*losses)
    assert_close(*[torch.autograd.grad(loss, head) for loss in losses])


def test_numbers_keep_their_digits_against_float64():
    distribution, mean = fn.Normal(1e9 + 1, std=1.0), torch.tensor(1e9 + 1, dtype=torch.float64)
    assert distribution.cdf(mean) == 0.5
    assert distribution.icdf(mean.new_tensor(0.5)) == mean
    assert torchs.kl_divergence(distribution, torchs.Normal(mean, 1.0)) == 0
    assert fn.coverage(distribution, mean, 0.1) == 1


@pytest.mark.parametrize(
    ("name", "positional", "keywords"),
    [
        ("Normal", (0.5, 2.0), {}),
        ("Normal", (0.5, 2.0, False), {}),
        ("Normal", (), {"loc": 0.5, "scale": 2.0, "validate_args": True}),
        ("Poisson", (2.0, False), {}),
        ("Poisson", (), {"rate": 2.0, "validate_args": None}),
        ("Laplace", (0.5, 2.0, True), {}),
        ("StudentT", (3.0,), {"scale": 2.0, "validate_args": False}),
        ("Exponential", (2.0, False), {}),
        ("Gamma", (3.0, 2.0), {"validate_args": True}),
        ("VonMises", (0.5, 2.0, False), {}),
        ("NegativeBinomial", (3.0,), {"logits": 0.5}),
        ("NegativeBinomial", (3.0,), {"probs": 0.3, "validate_args": True}),
        ("NegativeBinomial", (), {"total_count": 3.0, "probs": 0.3}),
    ],
)
@pytest.mark.parametrize("as_tensors", [False, True])
def test_torchs_arguments(name, positional, keywords, as_tensors):
    def given(x):
        return torch.full((2,), x) if as_tensors and type(x) is float else x

    positional, keywords = [given(x) for x in positional], {key: given(x) for key, x in keywords.items()}
    ours, theirs = (getattr(module, name)(*positional, **keywords) for module in (fn, torchs))
    value = torch.tensor([1.0, 4.0])
    assert_close((ours.log_prob(value), ours.mean), (theirs.log_prob(value), theirs.mean))


def test_a_negative_binomials_own_arguments_keep_their_meaning():
    for distribution in (
        fn.NegativeBinomial(3, 0.5, 2),
        fn.NegativeBinomial(mean=3, concentration=0.5, exposure=2),
        fn.NegativeBinomial(6, total_count=0.5),
    ):
        assert (distribution.mean, distribution.concentration) == (6, 0.5)


@pytest.mark.parametrize(
    ("error", "match", "build"),
    [
        (ValueError, "exactly one of std and var", lambda: fn.Normal(0, 1, std=1)),
        (ValueError, "std has entries", lambda: fn.Normal(0, -torch.ones(2), validate_args=True)),
        (ValueError, "or total_count and one of", lambda: fn.NegativeBinomial(mean=3, logits=0.0)),
        (ValueError, "or total_count and one of", lambda: fn.NegativeBinomial(3, probs=0.5, logits=0.0)),
        (TypeError, "needs concentration", lambda: fn.NegativeBinomial(3)),
        (ValueError, "probs must be in", lambda: fn.NegativeBinomial(3, probs=1.5)),
        (ValueError, "exactly one of probs and logits", lambda: fn.Categorical()),
        (ValueError, "probs has rows", lambda: fn.Categorical(-torch.ones(2), validate_args=True)),
    ],
)
def test_bad_constructor_arguments(error, match, build):
    with pytest.raises(error, match=match):
        build()
