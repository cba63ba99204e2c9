"""The sum or mean of the kept losses, which has loops of its own on the CPU."""

import math

import pytest
import torch
from torch import distributions as torchs
from torch.testing import assert_close

import fusednll as fn
from tests.support.masks import MASK, with_gradient
from tests.unfused.examples import (
    UNCHECKED,
    Rayleigh,
)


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


class Given(torchs.Distribution):
    def __init__(self, log_probs):
        self.log_probs = log_probs
        super().__init__(log_probs.shape, **UNCHECKED)

    def log_prob(self, value):
        return self.log_probs


def total(x, mask, reduction="mean"):
    return fn.nll(Given(x), torch.zeros(x.shape), mask, reduction=reduction)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("shape", [(), (7,), (3, 171), (70_001,)], ids=str)
def test_it_is_the_exact_mean_for_any_number_of_threads(shape, is_masked, dtype):
    x = (torch.randn(shape, dtype=dtype) - 100).requires_grad_()
    mask = torch.rand(shape) < 0.9 if is_masked else None
    kept = x.flatten() if mask is None else x[mask]
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            loss = total(x, mask)
            results.append((loss, *torch.autograd.grad(3 * loss, x)))
    finally:
        torch.set_num_threads(threads)
    assert_close(*results, rtol=0, atol=0)
    exact = -math.fsum(kept.tolist()) / len(kept)
    assert abs(loss.item() - exact) <= 4 * torch.finfo(dtype).eps * exact
    assert_close(results[0][1], torch.autograd.grad(-3 * kept.mean(), x)[0], rtol=1e-6, atol=0)


def test_a_mean_that_fits_though_its_sum_does_not():
    assert_close(total(torch.full((6,), -3e38), MASK), torch.tensor(3e38))


@pytest.mark.parametrize("mask", [None, MASK])
def test_higher_batched_and_repeated_gradients(mask):
    x = torch.randn(6, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: total(x**3, mask), x, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: total(x**3, mask), x)
    for _ in range(2):
        total(x, mask, "sum").backward()
    assert_close(x.grad, torch.full_like(x, -2) * (mask is None or mask))


def test_an_infinite_upstream_gradient_leaves_the_dropped_at_zero():
    x = torch.randn(6, requires_grad=True)
    (gradient,) = torch.autograd.grad(total(x, MASK), x, torch.tensor(math.inf))
    assert torch.equal(gradient, torch.where(MASK, -math.inf, 0))


def test_a_mask_from_inference_mode_or_edited_before_backward():
    x = torch.randn(6, requires_grad=True)
    with torch.inference_mode():
        inferred = MASK.clone()
    assert_close(torch.autograd.grad(total(x, inferred, "sum"), x)[0], -MASK.float())
    loss = total(x, mask := MASK.clone())
    mask.fill_(True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
