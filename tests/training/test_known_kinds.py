"""A kind of call is checked once. Later calls must still get their own results, and their own errors."""

import gc
import tracemalloc
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.profiler import ProfilerActivity, profile
from torch.testing import assert_close

import fusednll as fn
from fusednll.engine import route
from tests.training.cases import CHUNKED, GAUSSIAN, MASKED, POISSON, REDUCED, gradients, outcome

X = torch.ones(4, 3)
POISSON_OF_X = fn.Poisson(X)


@pytest.mark.parametrize("case", [POISSON, GAUSSIAN, MASKED, CHUNKED], ids=str)
def test_a_known_kind_is_not_described_again_at_another_size(case):
    outcome(case.fused, case.inputs(rows=5))
    inputs = case.inputs(rows=9)
    with mock.patch.object(route, "native_loss", side_effect=AssertionError):  # Where a described call goes.
        assert_close(outcome(case.fused, inputs), outcome(case.formula, inputs))


@pytest.mark.parametrize(
    ("call", "good", "bad", "error"),
    [
        (lambda flag: fn.poisson_nll_loss(X, X, log_input=flag), True, 1, TypeError),
        (lambda target: fn.poisson_nll_loss(X, target), X, 1.0, TypeError),
        (lambda var: fn.gaussian_nll_loss(X, X, var), 1.0, -1.0, ValueError),
        (lambda var: fn.gaussian_nll_loss(X[:, :1], X, var), X[:, :1], X, ValueError),
        (lambda dim: fn.nll(POISSON_OF_X, X, dim=dim), 1, 1.0, TypeError),
        (lambda x: fn.nll(fn.Poisson(x), x, dim=1), X, X[0], ValueError),
        (lambda mask: fn.nll(POISSON_OF_X, X, mask=mask), X > 0, X, TypeError),
        (lambda y: fn.nll(fn.Poisson(X[:, :1]), y), X, X[:1], ValueError),
        (lambda weight: fn.nll(fn.Poisson(X[:1]), X[:1], weight=weight), X[:1], X, ValueError),
        (lambda weight: fn.nll(POISSON_OF_X, X, weight=weight), X, X.clone().requires_grad_(), ValueError),
        (lambda y: fn.nll(POISSON_OF_X, y), X, X[:2], ValueError),
    ],
)
def test_a_bad_call_is_refused_after_a_good_one_like_it(call, good, bad, error):
    call(good)
    with pytest.raises(error):
        call(bad)


def test_the_results_dtype_follows_autocast_and_the_default_dtype():
    half, whole = X.bfloat16(), X.long()
    for _ in range(2):
        assert fn.poisson_nll_loss(half, half).dtype is torch.bfloat16
        assert fn.poisson_nll_loss(whole, whole).dtype is torch.float32
        with torch.autocast("cpu"):
            assert fn.poisson_nll_loss(half, half).dtype is torch.float32
        torch.set_default_dtype(torch.float64)
        try:
            assert fn.poisson_nll_loss(whole, whole).dtype is torch.float64
        finally:
            torch.set_default_dtype(torch.float32)


def test_a_square_variance_with_one_dimension_less_stays_per_row():
    x, var = torch.randn(3, 3), torch.rand(3) + 0.5
    for _ in range(2):
        assert_close(fn.gaussian_nll_loss(x, X[:3], var), F.gaussian_nll_loss(x, X[:3], var))


def test_an_option_that_keeps_changing_is_honoured_and_fills_no_memory():
    def sweep(first):
        for step in range(first, first + 3000):
            loss = fn.gaussian_nll_loss(X, X, 0.0, eps=float(step))
        assert_close(loss, torch.tensor(float(step)).log() / 2)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        # Each known kind holds a Call of over 150 bytes, and there may be 1,024 of them.
        before = sweep(1)
        assert max(sweep(3001), sweep(6001)) - before < 300_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("case", REDUCED, ids=str)
def test_a_mean_runs_no_operator_of_torchs(kernel, case, count):
    """On a GPU each would be a launch. The cases have masks, weights and `dim` among them."""
    inputs = case.inputs(kernel.device)
    upstream = torch.full_like(case.fused(*inputs), 0.3)
    if kernel.name == "triton" and kernel.emulated:
        pytest.skip("Triton's interpreter copies its arguments with torch")
    with kernel.passes(count):
        outcome(case.fused, inputs)
        with profile(activities=[ProfilerActivity.CPU]) as recorded:
            for _ in range(3):
                gradients(case.fused(*inputs), inputs, upstream)
    assert not [x.name for x in recorded.events() if x.name.startswith("aten::") and "empty" not in x.name]
