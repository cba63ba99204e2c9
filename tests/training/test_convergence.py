"""A small network follows the loss curve that the written-out formula gives it."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import fusednll as fn
from tests.training.cases import CHUNKED, COLUMNS

STEPS, ROWS = 200, 64


def gaussian(loss):
    return lambda head, y, _: loss(head[:, :COLUMNS], y, F.softplus(head[:, COLUMNS:]) + 0.05)


def poisson(loss):
    return lambda head, y, _: loss(head[:, :COLUMNS], (2 * y.abs()).round())


LOSSES = {
    "poisson": (poisson(fn.poisson_nll_loss), poisson(F.poisson_nll_loss)),
    "gaussian": (gaussian(fn.gaussian_nll_loss), gaussian(F.gaussian_nll_loss)),
    "packed_normal": (CHUNKED.fused, CHUNKED.formula),
}


def loss_curve(loss, device, autocast):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 2 * COLUMNS)).to(device)
    features = torch.randn(ROWS, 4, device=device)
    target = (
        features @ torch.randn(4, COLUMNS, device=device) / 2 + torch.randn(ROWS, COLUMNS, device=device) / 2
    )
    weight = torch.rand_like(target)
    optimizer, curve = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.5), []
    for _ in range(STEPS):
        with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
            value = loss(network(features), target, weight)
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        curve.append(value.detach())
    return torch.stack(curve)


@pytest.mark.parametrize("autocast", [False, True], ids=["float32", "bfloat16"])
@pytest.mark.parametrize("name", LOSSES)
def test_the_loss_curve_is_that_of_eager_torch(each_kind, name, autocast):
    if each_kind.name == "triton" and each_kind.emulated:
        pytest.skip("hundreds of steps are too slow in Triton's interpreter")
    fused, formula = LOSSES[name]
    expected = loss_curve(formula, each_kind.device, autocast)
    with each_kind.passes(1):
        found = loss_curve(fused, each_kind.device, autocast)
    assert expected[-1] < expected[0] - 0.2
    # Under autocast the two runs round the head's gradient differently, by up to bfloat16's epsilon.
    assert_close(found, expected, **({"atol": 2**-7, "rtol": 0} if autocast else {}))
