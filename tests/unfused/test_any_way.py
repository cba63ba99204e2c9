"""`nll` of distributions with no kernel, whichever way protects their gradients."""

import math

import pytest
import torch
from torch import distributions as torchs
from torch.testing import assert_close

import fusednll as fn
from tests.support.masks import MASK, spoiled, with_gradient
from tests.unfused.examples import (
    NORMALISING,
    PROTECTED,
    UNFUSED,
    Rayleigh,
    Survival,
)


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


@pytest.mark.parametrize("padding", [0.0, -100.0, math.nan])
@pytest.mark.parametrize("dropped_scale", [2.0, 0.0, math.nan])
@pytest.mark.parametrize("has_gradient", [True, False])
def test_how_often_log_prob_is_called(each_way, padding, dropped_scale, has_gradient):
    raw, target, calls = (torch.rand(2, 6) + 0.5).requires_grad_(), torch.rand(6) + 0.5, []
    observed, broken = torch.tensor([1.0, 0, 0, 1, 0, 1]), spoiled(raw.T, dropped_scale).T.requires_grad_()
    with torch.set_grad_enabled(has_gradient):
        actual = fn.nll(Survival(*broken, observed, calls), spoiled(target, padding), MASK)
    assert len(calls) == {"replacing": 2, "replacing on a GPU": 3}.get(each_way, 1)
    expected = -Survival(*raw, observed, []).log_prob(target)[MASK].mean()
    assert_close(actual, expected)
    if has_gradient:
        assert_close(torch.autograd.grad(actual, broken), torch.autograd.grad(expected, raw))


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("name", NORMALISING)
def test_dropped_logits_that_a_constructor_normalised_spoil_only_their_own_rows(name, value, monkeypatch):
    monkeypatch.setattr(torchs.Distribution, "_validate_args", False)
    raw = torch.randn(6, 3, requires_grad=True)
    target, broken = NORMALISING[name](raw).sample(), spoiled(raw, value).requires_grad_()
    actual = fn.nll(NORMALISING[name](broken), target, mask=MASK)
    expected = -NORMALISING[name](raw).log_prob(target)[MASK].mean()
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual, broken)[0][MASK], torch.autograd.grad(expected, raw)[0][MASK])
