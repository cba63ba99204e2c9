"""Accuracy at extreme values: fixed cases that torch gets wrong, and seeded sweeps against mpmath."""

import functools
import itertools
import json
import math
import os
from dataclasses import replace
from pathlib import Path
from unittest import mock

import mpmath as mp
import pytest
import torch

import fusednll as fn
from fusednll.engine import tracing
from tests.support import oracle
from tests.support.backends import REFERENCE
from tests.support.sweeps import (
    ALL_LINKED,
    BERNOULLIS,
    DROP_INS,
    LIKELIHOODS,
    Sweep,
    assert_within_bound,
    corners,
    drawn_beyond_float32,
    elementwise,
    linked_formula,
    oracles,
    underflowing,
)

CASES = json.loads(Path(__file__).with_name("accuracy_cases.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=[f"{index}-{case['call']}" for index, case in enumerate(CASES)])
def test_known_hard_case(kernel, case):
    tensors, arguments = {}, {}
    for name, spec in case["args"].items():
        tensor = torch.tensor([spec["value"]], dtype=getattr(torch, spec["dtype"]), device=kernel.device)
        tensors[name] = tensor.requires_grad_(name in case["want"])
        arguments[name] = getattr(fn, spec["link"])(tensor) if "link" in spec else tensor
    call = getattr(fn, case["call"])
    if case["call"].endswith("_loss"):
        loss = call(**arguments, **case["options"])
    else:
        target = arguments.pop("target")
        loss = fn.nll(call(**arguments), target)
    if loss.requires_grad:
        loss.backward()
    for name, (value, tolerance) in case["want"].items():
        assert (loss if name == "loss" else tensors[name].grad).item() == pytest.approx(
            value, abs=tolerance, rel=0
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", DROP_INS)
def test_drop_in_sweep(kernel, name, dtype):
    sweep = DROP_INS[name]
    assert_within_bound(kernel, sweep, oracles(sweep, dtype, None), dtype, None)


@pytest.mark.parametrize("link", [None, "Exp", "Softplus"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_likelihood_sweep(kernel, name, dtype, link):
    sweep = LIKELIHOODS[name]
    assert_within_bound(kernel, sweep, oracles(sweep, dtype, link), dtype, link)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("name", "link"), [("logits", None), *itertools.product(["probs"], [None, "Exp", "Sigmoid"])]
)
def test_bernoulli_sweep(backend, name, link, dtype):
    sweep = BERNOULLIS[name]
    assert_within_bound(backend, sweep, oracles(sweep, dtype, link), dtype, link)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", ["poisson", "poisson_drop", "normal_var"])
def test_sigmoid_sweep(backend, name, dtype):
    sweep = LIKELIHOODS[name]
    assert_within_bound(backend, sweep, oracles(sweep, dtype, "Sigmoid"), dtype, "Sigmoid")


@pytest.mark.slow
@pytest.mark.parametrize("name", DROP_INS)
def test_small_compiled_losses(name):
    """These take the reference formula, traced into the graph, unless they have Stirling's term."""
    sweep, dtype = DROP_INS[name], torch.float32
    torch.compiler.reset()
    with mock.patch.object(tracing, "TRACE_BELOW", 2**62):
        compiled = functools.partial(torch.compile, backend="aot_eager", fullgraph=True)
        assert_within_bound(REFERENCE, sweep, oracles(sweep, dtype, None), dtype, None, compiled)


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_underflowing_softplus(kernel, name):
    sweep = LIKELIHOODS[name]
    assert_within_bound(kernel, sweep, underflowing(sweep), torch.float32, "Softplus")


@pytest.mark.parametrize("link", ["Exp", "Softplus"])
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_sweep_of_parameters_that_float32_cannot_hold(kernel, name, link):
    sweep = LIKELIHOODS[name]
    assert_within_bound(kernel, sweep, drawn_beyond_float32(sweep, link), torch.float32, link)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", ALL_LINKED)
def test_every_link_may_underflow_or_overflow(kernel, name, dtype):
    sweep = ALL_LINKED[name]
    assert_within_bound(kernel, sweep, corners(sweep, dtype), dtype, "Exp")


@pytest.mark.parametrize("name", ["normal_std", "poisson_exposure", "exponential"])
def test_a_sigmoid_may_underflow_or_saturate(backend, name):
    sweep = ALL_LINKED[name]
    assert_within_bound(backend, sweep, corners(sweep, torch.float32, "Sigmoid"), torch.float32, "Sigmoid")


@pytest.mark.parametrize("link", ["Exp", "Softplus", "Sigmoid"])
@pytest.mark.parametrize(
    ("dtype", "floor", "raws"),
    [
        (torch.float32, 1e-50, (-200.0, -110.0, -100.0, -45.0, 2.0)),
        (torch.float32, 1e-37, (-200.0, -100.0, -85.0, -45.0, 2.0)),
        (torch.float32, 1e-3, (-200.0, -7.0, 2.0, 100.0)),
        (torch.float64, 1e-320, (-749.0, -737.0, -700.0, 2.0)),
    ],
    ids=str,
)
def test_a_floor_of_any_size(kernel, link, dtype, floor, raws):
    floored = functools.partial(getattr(fn, link), floor=floor)
    sweep = Sweep("normal_var", elementwise(lambda h: fn.Normal(0.0, var=floored(h))), None, None, (0,))
    sweeps = [
        replace(sweep, exact=lambda var, y: oracle.normal(0, var, y)),
        replace(sweep, loss=elementwise(lambda h: fn.Poisson(floored(h))), exact=oracle.poisson),
    ]
    for each, y in zip(sweeps, (0.0, 2.0**20), strict=True):
        points = [oracle.Oracle(linked_formula(each, link, floor), [raw, y]) for raw in raws]
        assert_within_bound(kernel, each, points, dtype, None)


@pytest.mark.parametrize(
    ("build", "raw", "y", "loss", "gradient"),
    [
        (lambda h: fn.Normal(0, var=fn.Exp(h)), 90, 5e19, 46.94319, -0.524251),
        (lambda h: fn.StudentT(fn.Exp(h)), 89, 3, 5.418939, 0),
        (lambda h: fn.NegativeBinomial(5, fn.Exp(h)), 89, 3, 1.963446, 0),
        (lambda h: fn.Gamma(fn.Exp(h), fn.Exp(h)), 89, 1, -43.58106, -0.5),
        (lambda h: fn.VonMises(0, fn.Exp(h)), 89, 0, -43.58106, -0.5),
        (lambda h: fn.Poisson(fn.Softplus(h, floor=1e-50)), -110, 2, 220.68133, -1.988227),
        (lambda h: torch.distributions.NegativeBinomial(50, logits=h), 85, 3, 4239.9967, 50),
        (lambda h: torch.distributions.NegativeBinomial(h, logits=0.0), 0, 0, 0, math.log(2)),
    ],
    ids=["normal", "student_t", "negative_binomial", "gamma", "von_mises", "floor", "logits", "total_count"],
)
def test_ordinary_results_of_extreme_parameters(kernel, build, raw, y, loss, gradient):
    raw, y = torch.tensor([[raw], [y]], dtype=torch.float32, device=kernel.device)
    found = fn.nll(build(raw.requires_grad_()), y)
    assert found.item() == pytest.approx(loss, rel=1e-5)
    assert torch.autograd.grad(found, raw)[0].item() == pytest.approx(gradient, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("name", ["normal_std", "normal_var", "laplace", "student_t"])
def test_a_subnormal_scale(kernel, name):
    sweep, scale = LIKELIHOODS[name], 2.0**-140
    errors = [2.0**-70, 3 * 2.0**-69] if name == "normal_var" else [scale / 2, 3 * scale]
    points = [oracle.Oracle(sweep.exact, [*[4.0] * (name == "student_t"), 0.0, scale, y]) for y in errors]
    assert_within_bound(kernel, sweep, points, torch.float32, None)


@pytest.mark.parametrize("rate", [3e305, 3e306])
def test_a_finite_loss_at_the_largest_counts(backend, rate):
    inputs = torch.tensor([rate, 1e306], dtype=torch.float64, device=backend.device)
    expected = rate - 1e306 - 1e306 * math.log(rate / 1e306)
    assert fn.nll(fn.Poisson(inputs[0]), inputs[1]).item() == pytest.approx(expected, rel=1e-11)


def test_beta_weighting_comes_before_any_overflow(kernel):
    log_std, y = torch.tensor([[-45.0], [1.0]], device=kernel.device)
    assert fn.nll(fn.Normal(0.0, std=fn.Exp(log_std)), y, beta=1.0).item() == pytest.approx(0.5, rel=1e-6)


def test_exposure_lifts_an_underflowed_rate(kernel):
    raw, y = torch.tensor([[-103.0], [3.0]], device=kernel.device)
    mean = mp.exp(-103) * 1e8
    for distribution, exact in (
        (fn.Poisson(fn.Exp(raw), 1e8), oracle.poisson(mean, 3)),
        (fn.NegativeBinomial(fn.Exp(raw), 2.0, 1e8), oracle.negative_binomial(mean, 2, 3)),
    ):
        assert fn.nll(distribution, y).item() == pytest.approx(float(exact), rel=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_mean_of_more_than_two_billion_elements(kernel, dtype):
    if kernel.emulated or kernel.instruction_set == "baseline" or os.environ.get("FUSEDNLL_TEST_NATIVE"):
        pytest.skip("too slow without wide vectors or a GPU")
    x = torch.randn(2**15 + 1, 1, dtype=dtype, device=kernel.device, requires_grad=True)
    y = torch.rand(2**16 + 1, dtype=dtype, device=kernel.device)
    loss = fn.poisson_nll_loss(x, y)
    loss.backward()
    rate, mean = x.detach().double().exp(), y.double().mean()
    epsilon = torch.finfo(dtype).eps
    assert loss.item() == pytest.approx((rate.mean() - x.double().mean() * mean).item(), rel=4 * epsilon)
    torch.testing.assert_close(x.grad.double() * len(x), rate - mean, rtol=16 * epsilon, atol=16 * epsilon)


def test_the_gradient_in_a_subnormal_rate(backend):
    rate = torch.tensor(1e-40, device=backend.device, requires_grad=True)
    fn.nll(fn.Poisson(rate), torch.tensor(1e-3, device=backend.device)).backward()
    assert rate.grad.item() == pytest.approx(-1e-3 / rate.item(), rel=1e-6)
