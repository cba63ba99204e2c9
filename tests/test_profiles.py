"""PoissonMultinomial over long rows, where each bin's rounding adds up, and at the ends of the range."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

import fusednll as fn
from tests.simulator import simulated
from tests.support.backends import needs_simulator
from tests.support.compare import loss_and_gradients
from tests.support.programs import profile

EPS = torch.finfo(torch.float32).eps


def tracks_of_every_kind(device):
    """600 bins of empty, sparse and deep tracks, fitted well and badly, at usual and extreme rates."""
    heads, counts = [], []
    depths, misfits = (0, 0.01, 3, 300, 1e6), (0, 0.2, 0.45, 2)
    # Ordinary tracks come first and together: one extreme track makes a GPU take its neighbours carefully.
    for level, depth, misfit in itertools.product((0, -8, 20, -3, -55), depths, misfits):
        head = torch.randn(600) + level
        rate = F.softplus(head.double())
        heads.append(head)
        counts.append(torch.poisson(depth * rate / rate.mean() * (misfit * torch.randn(600).sign()).exp()))
    return torch.stack(heads, 1).to(device), torch.stack(counts, 1).float().to(device)


def multinomial(y, dim):
    return lambda head: fn.nll(fn.PoissonMultinomial(fn.Softplus(head), dim, 0), y, reduction="none")


def rates_and_means(head, y):
    rate = F.softplus(head.double(), threshold=50)
    return rate, rate / rate.sum(0) * y.double().sum(0)


def check_loss(loss, head, y):
    rate, mean = rates_and_means(head, y)
    exact = -profile(rate, y.double(), 0, 0)
    # Moving each count by 16 epsilons changes the loss by about that times its distance from its mean.
    assert ((loss - exact).abs() <= 16 * EPS * (1 + exact + (mean - y).abs().sum(0))).all()
    assert (loss[y.sum(0) == 0] == 0).all()


def test_long_rows_keep_the_bound(backend):
    head, y = tracks_of_every_kind(backend.device)
    loss, gradient = loss_and_gradients(multinomial(y, 0), head, upstream=1.0)
    check_loss(loss, head, y)
    rate, mean = rates_and_means(head, y)
    log_slope = head.double().sigmoid() / rate
    moved = (1 + head.clamp(max=0).abs()) * (mean + y) * log_slope
    assert ((gradient - (mean - y) * log_slope).abs() <= 16 * EPS * moved).all()


@needs_simulator
def test_long_rows_keep_the_bound_with_the_function_units_worst_errors():
    head, y = tracks_of_every_kind("cpu")
    with simulated():
        loss = multinomial(y.T.contiguous(), -1)(head.T.contiguous())
    check_loss(loss, head, y)


@pytest.mark.parametrize(
    "link", [fn.Softplus, fn.Sigmoid, lambda h: fn.Exp(h, floor=0.1)], ids=["softplus", "sigmoid", "floor"]
)
def test_an_infinite_raw_value_spoils_only_its_row(backend, link):
    head = torch.zeros(3, 5, device=backend.device)
    head[0, 2], head[1, 2] = math.inf, -math.inf
    loss = fn.nll(fn.PoissonMultinomial(link(head)), torch.zeros_like(head), reduction="none")
    assert loss.isfinite().tolist() == [False, False, True]


@pytest.mark.parametrize("level", [1e-37, 1e-25, 1e30, 1e37])
def test_extreme_rates_keep_the_bound(backend, level):
    rate = (torch.rand(50, 3, device=backend.device) + 0.01) * level
    y = torch.poisson(torch.full_like(rate, 20))

    def loss(total_weight):
        return fn.nll(fn.PoissonMultinomial(rate, -1, total_weight), y, reduction="none").double()

    exact = -profile(rate.double(), y.double(), -1, 0)
    mean = rate.double() / rate.double().sum(-1, keepdim=True) * y.sum(-1, keepdim=True)
    assert ((loss(0) - exact).abs() <= 4 * EPS * (1 + exact + (mean - y).abs().sum(-1))).all()
    torch.testing.assert_close(loss(1), -profile(rate.double(), y.double(), -1, 1), rtol=4 * EPS, atol=0)
