"""The second way: one elementwise `log_prob`, whose dropped elements' gradients are cleared."""

import math

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import fusednll as fn
from tests.support.masks import MASK, spoiled, with_gradient
from tests.unfused.examples import (
    UNFUSED,
    Rayleigh,
)


@pytest.mark.usefixtures("each_way")
def test_a_parameters_other_uses_keep_their_gradient():
    scale = spoiled(torch.rand(6) + 0.5, 0).requires_grad_()
    (gradient,) = torch.autograd.grad(fn.nll(Rayleigh(scale), torch.ones(6), MASK) + scale.sum(), scale)
    assert gradient[~MASK].tolist() == [1, 1]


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


@pytest.mark.parametrize("name", ["undeclared", "declared", "cauchy", "binomial", "gumbel", "dirichlet"])
def test_no_value_is_read_off_the_cpu(name):
    """A meta tensor has none, so whatever would make the host wait for a GPU raises here."""
    target = UNFUSED[name](torch.randn(6, 3)).sample().to("meta")
    raw = torch.empty(6, 3, device="meta", requires_grad=True)
    (gradient,) = torch.autograd.grad(fn.nll(UNFUSED[name](raw), target, MASK.to("meta")), raw)
    assert gradient.shape == raw.shape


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
