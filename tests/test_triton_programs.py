"""Each way in which the Triton kernel takes a program, in blocks of a GPU's size.

The shared suite's rows all fit one of the interpreter's large blocks.
"""

import contextlib
import math
from unittest import mock

import pytest
import torch

import fusednll as fn
from fusednll.backends.gpu.kernels import Kernels
from tests.support.backends import KERNELS, raises_domain_error
from tests.support.compare import assert_near, assert_same_bits, loss_and_gradients, on_reference
from tests.support.interpreter import interpreted_blocks
from tests.support.programs import BY_NAME

TRITON = next(kernel for kernel in KERNELS if kernel.name == "triton")


@pytest.fixture(autouse=True)
def gpu_sized():
    with TRITON.active(), interpreted_blocks(Kernels.threads, 2):
        yield


def _walk(kind):
    if kind.walk != "whole rows":
        return kind.walk
    return ("held" if kind.holds_row else "swept") + " across" * kind.across


@contextlib.contextmanager
def walking(*expected):
    """The kinds that are prepared meanwhile take just these walks."""
    from fusednll.backends.triton import kernels

    with mock.patch.object(kernels, "describe_kind", wraps=kernels.describe_kind) as describe:
        yield
    assert {_walk(call.args[0]) for call in describe.call_args_list} == set(expected)


def in_separate_launches():
    from fusednll.backends.triton.kernels import TiledKernels

    return mock.patch.object(TiledKernels, "row_pack", return_value=0)


def check(case, shape, dim, dtype=torch.float32):
    """A sum over rows of which every third is dropped, and holds NaN."""
    tensors = case.inputs(shape, TRITON.device, dtype, dim)
    rows = [1 if index == dim % len(shape) else size for index, size in enumerate(shape)]
    is_kept = torch.arange(math.prod(rows), device=TRITON.device).view(rows) % 3 != 1
    for x in tensors:
        if x.is_floating_point():
            x.masked_fill_(~(is_kept if x.ndim == len(shape) else is_kept.squeeze(dim)), math.nan)
    loss = case.loss(dim, mask=is_kept.squeeze(dim) if case.has_event else is_kept, reduction="sum")

    with TRITON.passes(1):
        one = loss_and_gradients(loss, *tensors, upstream=1.0)
    assert all(x.isfinite().all() for x in one)
    assert_near(one, on_reference(loss, *tensors, upstream=1.0))
    with TRITON.passes(2):
        assert_same_bits(loss_and_gradients(loss, *tensors, upstream=1.0), one)


@pytest.mark.parametrize(
    ("name", "shape", "dim", "walk"),
    [
        ("mixture", (300, 1), -1, "held"),
        ("categorical", (700, 2), -1, "held"),
        ("affine_mixture", (150, 5), -1, "held"),
        ("profile", (9, 200), -1, "held"),
        ("categorical", (4, 1001), -1, "held"),
        ("softmax", (5, 12, 3), -2, "held"),
        ("categorical", (3, 2100), -1, "swept"),
        ("softmax", (2, 1031), -1, "swept"),
        pytest.param("categorical", (128, 8192), -1, "swept", marks=pytest.mark.slow),  # By 256 threads.
        ("mixture", (2, 3, 75), -2, "held across"),
        ("softmax", (37, 20), -2, "held across"),
        ("categorical", (300, 19), -2, "swept across"),
    ],
    ids=str,
)
def test_whole_rows(name, shape, dim, walk):
    with walking(walk):
        check(BY_NAME[name], shape, dim)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
def test_whole_rows_in_other_dtypes(dtype):
    with walking("held"):
        check(BY_NAME["softmax"], (7, 264), -1, dtype)


@pytest.mark.parametrize(
    ("name", "shape", "dim", "walk"),
    [
        ("categorical", (1, 6001), -1, "flat"),
        ("categorical", (2, 4501), -1, "along rows"),
        ("mixture", (40, 5), -1, "along rows"),
        ("categorical", (601, 8), -2, "down columns"),
    ],
    ids=str,
)
def test_a_launch_for_each_pass(name, shape, dim, walk):
    with in_separate_launches(), walking(walk):
        check(BY_NAME[name], shape, dim)


@pytest.mark.parametrize("whole_rows", [True, False])
@pytest.mark.parametrize(
    ("shape", "dim"), [((3, 5), -1), ((2, 4099), -1), ((601, 8), -2), ((1, 4099), -1)], ids=str
)
def test_a_maximum_starts_below_all_logits(shape, dim, whole_rows):
    """A peak of 0, or of what fills a tile, would leave every power 0."""
    logits, target = BY_NAME["categorical"].inputs(shape, TRITON.device, dim=dim)
    loss, logits = BY_NAME["categorical"].loss(dim, reduction="none"), logits - 1000
    with contextlib.nullcontext() if whole_rows else in_separate_launches():
        found = loss(logits, target)
    assert_near([found], [-BY_NAME["categorical"].log_prob(logits.double(), target, dim)])


def test_whole_rows_hand_their_statistics_to_a_launch_that_sums_columns():
    def loss(head, log_dispersion, target):
        counts = fn.NegativeBinomial(fn.Softmax(head), fn.Exp(log_dispersion), 50.0)
        return fn.nll(counts, target.long(), dim=-1, reduction="sum")

    head, log_dispersion = torch.randn(9, 100), torch.randn(100)
    tensors = [x.to(TRITON.device) for x in (head, log_dispersion, torch.randint(4, head.shape))]
    with walking("held", "down columns"):
        assert_near(loss_and_gradients(loss, *tensors), on_reference(loss, *tensors))


@pytest.mark.parametrize("parts", [2, 3])
def test_whole_rows_of_an_interleaved_head(parts):
    def loss(head, target):
        loc, logits, *raw = fn.unbind(head)
        return fn.nll(fn.Mixture(fn.Normal(loc, fn.Softplus(raw[0], 0.3) if raw else 2.0), logits), target)

    tensors = torch.randn(70, 8, parts, device=TRITON.device), torch.randn(70, device=TRITON.device)
    with walking("held"):
        assert_near(loss_and_gradients(loss, *tensors), on_reference(loss, *tensors))


def test_a_family_defined_at_run_time_names_its_own_argument():
    @fn.family(spread=torch.distributions.constraints.positive)
    def Gumbel(loc, spread, y):
        z = (y - loc) / spread
        return z + torch.exp(-z) + spread.log()

    def loss(loc, spread, logits, target):
        return fn.nll(fn.Mixture(Gumbel(loc, spread), logits), target)

    tensors = [torch.rand(shape, device=TRITON.device) + 1 for shape in [(9, 3)] * 3 + [(9,)]]
    with walking("held"):
        assert_near(loss_and_gradients(loss, *tensors), on_reference(loss, *tensors))
    tensors[1][4, 2] = -1
    with raises_domain_error("spread"):
        loss(*tensors)
