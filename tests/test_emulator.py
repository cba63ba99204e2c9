"""The CUDA kernels' own corners: tails, alignment, tile shapes and partial sums.

They run under `python -m tests.emulator`, and on a GPU they are what compute-sanitizer watches.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import fusednll as fn
from tests.support.backends import CPU, GPU, BackendUnderTest

FLOATS = [torch.float32, torch.bfloat16, torch.float16, torch.float64]


@pytest.fixture(params=[BackendUnderTest("cuda", GPU or CPU)], ids=str)
def cuda(request):
    with request.param.active():
        yield request.param


def positive(cuda, *shape, dtype=torch.float32):
    return (torch.rand(shape, device=cuda.device) * 2 + 1).to(dtype)


def loss_and_gradients(loss_of, inputs):
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    loss = loss_of(*leaves)
    upstream = torch.linspace(1, 2, loss.numel(), device=loss.device).view(loss.shape).to(loss.dtype)
    return [loss, *torch.autograd.grad(loss, [x for x in leaves if x.requires_grad], upstream)]


def assert_matches_reference(loss_of, *inputs):
    results = loss_and_gradients(loss_of, inputs)
    with fn.backend("reference"):
        expected = loss_and_gradients(loss_of, inputs)
    for result, wanted in zip(results, expected, strict=True):
        eps = torch.finfo(wanted.dtype).eps
        tolerance = eps * (2 if wanted.itemsize == 2 else 64)
        torch.testing.assert_close(result, wanted, rtol=0, atol=tolerance * max(wanted.abs().max().item(), 1))


def normal(**options):
    def loss_of(loc, std, target, mask=None):
        return fn.nll(fn.Normal(loc, std=std), target, mask=mask, **options)

    return loss_of


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
@pytest.mark.parametrize("size", [2, 7, 8, 513, 1031, 8192, 12291])
@pytest.mark.parametrize("reduction", ["none", "sum"])
def test_dense_tails(cuda, dtype, size, reduction):
    inputs = [positive(cuda, size, dtype=dtype) for _ in range(3)]
    assert_matches_reference(lambda *x: fn.gaussian_nll_loss(*x, reduction=reduction), *inputs)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("shifted", range(3))
@pytest.mark.parametrize("offset", [1, 2, 4])
def test_misaligned_inputs(cuda, dtype, shifted, offset):
    inputs = [positive(cuda, 515 + offset, dtype=dtype)[offset:] for _ in range(3)]
    inputs = [x if index == shifted else x.clone() for index, x in enumerate(inputs)]
    assert_matches_reference(lambda *x: fn.gaussian_nll_loss(*x, reduction="none"), *inputs)


LAYOUTS = {
    "columns": lambda make: make(37, 50)[:, 3:25],
    "aligned-columns": lambda make: make(37, 48)[:, 24:46],
    "interleaved": lambda make: make(37, 22, 2)[..., 1],
    "transposed": lambda make: make(22, 37).T,
    "row": lambda make: make(22),
    "column": lambda make: make(37, 1),
    "scalar": lambda make: make(),
}


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int64, torch.int32, torch.int8, torch.uint8], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_strided_inputs(cuda, dtype, layout):
    target = LAYOUTS[layout](lambda *shape: positive(cuda, *shape, dtype=dtype))
    mask = LAYOUTS[layout](lambda *shape: positive(cuda, *shape) > 1.2)
    assert_matches_reference(
        normal(reduction="sum"), positive(cuda, 37, 22), positive(cuda, 37, 22), target, mask
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("dim", [None, 0, 1])
@pytest.mark.parametrize(
    "shape", [(4200, 3), (600, 17), (70, 130), (41, 255), (33, 257), (21, 600), (2, 9001)], ids=str
)
def test_row_column_and_total_sums(cuda, dtype, dim, shape):
    rows, columns = shape
    inputs = [positive(cuda, *size, dtype=dtype) for size in [(rows, 1), (columns,), shape]]
    assert_matches_reference(normal(dim=dim), *inputs)


@pytest.mark.parametrize("loss_of", [fn.gaussian_nll_loss, normal()], ids=["dense", "general"])
@pytest.mark.parametrize("upstream", [1.0, 3.0], ids=["guessed", "missed"])
def test_one_pass_gives_the_bits_of_two(cuda, loss_of, upstream):
    inputs = [positive(cuda, 12291).requires_grad_() for _ in range(3)]
    results = []
    for count in (1, 2):
        with cuda.passes(count):
            loss = loss_of(*inputs)
            results.append([loss, *torch.autograd.grad(loss * upstream, inputs)])
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_bits_depend_on_no_schedule_or_thread(cuda):
    inputs = [positive(cuda, *shape) for shape in [(90, 1), (200,), (90, 200)]]

    def run(_):
        with fn.backend("cuda"):
            return loss_and_gradients(normal(), inputs)

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(run, range(8))
    torch.testing.assert_close(others, [first] * len(others), rtol=0, atol=0)
