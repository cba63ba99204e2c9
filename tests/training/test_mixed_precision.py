"""Autocast and gradient scaling."""

import math

import pytest
import torch
from torch.testing import assert_close

import fusednll as fn
from tests.training.cases import CHUNKED, GAUSSIAN, MASKED, POISSON, outcome

HALVES = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


@HALVES
def test_autocast_gives_a_float32_loss_and_gradients_rounded_once(backend, case, dtype):
    inputs = case.inputs(backend.device, dtype=dtype)
    widened = [x.float() if x.is_floating_point() else x for x in inputs]
    with torch.autocast(backend.device.type, dtype):
        found = outcome(case.fused, inputs)
    expected = outcome(case.formula, widened)
    assert_close(found, (expected[0], *[gradient.to(dtype) for gradient in expected[1:]]))


def test_autocast_keeps_float64(backend):
    with torch.autocast(backend.device.type, torch.bfloat16):
        assert GAUSSIAN.fused(*GAUSSIAN.inputs(backend.device, dtype=torch.float64)).dtype is torch.float64


@pytest.mark.parametrize("case", [POISSON, CHUNKED], ids=str)
def test_a_scaler_lifts_gradients_that_float16_would_flush(backend, passes, case):
    inputs = case.inputs(backend.device, dtype=torch.float16)
    widened = [x.float() for x in inputs]
    tiny = 2.0**-30
    for scale in (tiny, tiny, 2.0**10):  # The last step meets gradients that were written for a tiny guess.
        with torch.autocast(backend.device.type, torch.float16):
            gradient = outcome(case.fused, inputs, scale)[1]
        assert gradient.any() == (scale != tiny)
    assert_close(gradient, outcome(case.formula, widened, scale)[1].half())


@pytest.mark.parametrize(
    "loss", [fn.poisson_nll_loss, lambda x, y: fn.nll(fn.Poisson(fn.Exp(x)), y)], ids=["drop_in", "nll"]
)
def test_a_scaled_float16_mean_of_2_to_the_25_elements(each_kind, loss):
    if each_kind.emulated or each_kind.name == "reference":
        pytest.skip("too large for this backend")
    device, size = each_kind.device, 2**25
    x = torch.zeros(size, dtype=torch.float16, device=device, requires_grad=True)
    y = torch.full((), 0.5, dtype=torch.float16, device=device).expand(size)
    scaler = torch.amp.GradScaler(device.type)
    for _ in range(2):  # With a wrong guess, and with a right one. Unscaled, the gradient would round to 0.
        with torch.autocast(device.type, torch.float16):
            scaled = scaler.scale(loss(x, y))
        low, high = torch.autograd.grad(scaled, x)[0].aminmax()
        assert low == high == 0.5 / size * scaler.get_scale()


def scaler_skips(case, device, scale, corrupt):
    head, *others = case.inputs(device)
    before, optimizer = head.detach().clone(), torch.optim.SGD([head], lr=0.1)
    scaler = torch.amp.GradScaler(device.type, init_scale=scale)
    with torch.autocast(device.type, torch.float16):
        loss = case.fused(head.half() + corrupt, *others)
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    fn.check_errors()
    return torch.equal(head, before) and scaler.get_scale() < scale


@pytest.mark.parametrize("case", [POISSON, GAUSSIAN, MASKED, CHUNKED], ids=str)
def test_a_scaler_skips_an_overflowing_step_and_only_that(backend, passes, case):
    assert not scaler_skips(case, backend.device, 2.0**4, 0.0)
    assert scaler_skips(case, backend.device, 2.0**40, 0.0)
    assert scaler_skips(case, backend.device, 2.0**4, math.inf)
    assert scaler_skips(case, backend.device, 2.0**4, math.nan)


def test_a_scale_that_underflowed_to_zero_is_no_error(backend):
    loc = torch.zeros(3, device=backend.device)
    assert not fn.nll(fn.Normal(loc, std=torch.full_like(loc, 1e-9).half()), loc + 1).isfinite()
