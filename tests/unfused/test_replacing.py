"""The last way: `log_prob` of a copy whose dropped elements hold harmless values."""

import math

import pytest
import torch
from torch import distributions as torchs
from torch.testing import assert_close

import fusednll as fn
from tests.support.masks import MASK, spoiled, with_gradient
from tests.unfused.examples import (
    UNCHECKED,
    UNFUSED,
    DeclaredRayleigh,
    Rayleigh,
    Survival,
    transformed,
)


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


@pytest.mark.parametrize(("dropped", "expected_calls"), [(2.0, 1), (0.0, 2), (math.nan, 2)])
@pytest.mark.parametrize("shift", [[0.0], [0.0, 0.5]], ids=["one", "several"])
def test_shared_parameters_cost_a_second_call_only_if_something_is_replaced(shift, dropped, expected_calls):
    class Shifted(Survival):
        def log_prob(self, value):
            return super().log_prob(value + self.shift.sum())

    def build(scale, calls):
        distribution = Shifted(scale, shape, torch.tensor(1.0), calls)
        distribution.shift = shift
        return distribution

    shift, shape = torch.tensor(shift, requires_grad=True), torch.tensor(1.5, requires_grad=True)
    scale, target, calls = (torch.rand(6) + 0.5).requires_grad_(), torch.rand(6) + 0.5, []
    broken = spoiled(scale, dropped).requires_grad_()
    actual, expected = (
        fn.nll(build(broken, calls), target, MASK),
        -build(scale, []).log_prob(target)[MASK].mean(),
    )
    assert len(calls) == expected_calls
    assert_close(
        with_gradient(actual, (broken, shape, shift)), with_gradient(expected, (scale, shape, shift))
    )
