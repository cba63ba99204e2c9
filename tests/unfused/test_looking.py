"""The first way: on the CPU, one `log_prob` as it is, if nothing dropped looks harmful."""

import itertools
import math

import pytest
import torch
from torch import distributions as torchs
from torch.distributions import constraints
from torch.testing import assert_close

import fusednll as fn
from fusednll import _native
from tests.support.masks import MASK, spoiled, with_gradient
from tests.unfused.examples import (
    UNCHECKED,
    Rayleigh,
    transformed,
)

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

    is_ordinary = {0: False, 7: True}
    if dtype.is_floating_point:
        is_ordinary |= dict.fromkeys((-(2.0**-32), 2.0**31), True)
        is_ordinary |= dict.fromkeys((-math.inf, math.nan, 2.0**-33, -(2.0**32), 1e-39), False)
    last = {is_kept: tuple((chosen == is_kept).nonzero()[-1]) for is_kept in (False, True)}
    for value, is_kept in itertools.product(is_ordinary, (False, True)):
        changed = LAYOUTS[layout](values.index_put(last[is_kept], values.new_tensor(value)))
        others = _native.look_at({"x": changed, "shape": kept.shape, "parts": [1]}, kept, frozenset())
        assert others == ([[1]] if is_kept or is_ordinary[value] else None), value
        if dtype.is_floating_point:
            assert _native.has_suspect_losses(changed, chosen, 1e4) == (not (is_kept or abs(value) < 1e4))


@pytest.mark.parametrize(
    ("values", "has_gradient", "name", "is_excused"),
    [
        ([0.0, 0.0], False, "flags", True),
        ([0.0, 0.0], True, "scale", False),
        ([0.0, 0.0], True, "triangle", True),
        (0.0, True, "bias", True),
        ([math.inf, 0.0], False, "bound", False),
        ([math.nan, math.nan], False, "flags", False),
    ],
)
def test_a_dropped_value_that_kept_elements_hold_too(values, has_gradient, name, is_excused):
    held = {name: torch.tensor(values, requires_grad=has_gradient)}
    others = _native.look_at(held, torch.tensor([True, False]), frozenset({"triangle"}))
    assert others == ([] if is_excused else None)
