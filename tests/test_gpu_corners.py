"""The GPU kernels' own corners: tails, alignment, ways through the rows, partial sums and rechecks.

On a GPU they are what compute-sanitizer watches.
"""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import fusednll as fn
from tests.support.backends import KERNELS
from tests.support.compare import assert_same_bits, loss_and_gradients, on_reference
from tests.support.interpreter import interpreted_blocks

FLOATS = [torch.float32, torch.bfloat16, torch.float16, torch.float64]


@pytest.fixture(params=[each for each in KERNELS if each.name != "cpu"], ids=str)
def gpu(request):
    # As many elements to a block as on a GPU, in fewer steps.
    blocks = interpreted_blocks(512, 2) if request.param.name == "triton" else contextlib.nullcontext()
    with request.param.active(), blocks:
        yield request.param


def positive(gpu, *shape, dtype=torch.float32):
    return (torch.rand(shape, device=gpu.device) * 2 + 1).to(dtype)


def assert_matches_reference(loss_of, *inputs):
    results = loss_and_gradients(loss_of, *inputs)
    expected = on_reference(loss_of, *inputs)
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
def test_tails(gpu, dtype, size, reduction):
    inputs = [positive(gpu, size, dtype=dtype) for _ in range(3)]
    assert_matches_reference(lambda *x: fn.gaussian_nll_loss(*x, reduction=reduction), *inputs)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("shifted", range(3))
@pytest.mark.parametrize("offset", [1, 2, 4])
def test_misaligned_inputs(gpu, dtype, shifted, offset):
    inputs = [positive(gpu, 515 + offset, dtype=dtype)[offset:] for _ in range(3)]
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
def test_strided_inputs(gpu, dtype, layout):
    target = LAYOUTS[layout](lambda *shape: positive(gpu, *shape, dtype=dtype))
    mask = LAYOUTS[layout](lambda *shape: positive(gpu, *shape) > 1.2)
    assert_matches_reference(
        normal(reduction="sum"), positive(gpu, 37, 22), positive(gpu, 37, 22), target, mask
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("dim", [None, 0, 1])
@pytest.mark.parametrize(
    "shape", [(4200, 3), (600, 17), (70, 130), (41, 255), (33, 257), (21, 600), (2, 9001)], ids=str
)
def test_row_column_and_total_sums(gpu, dtype, dim, shape):
    rows, columns = shape
    inputs = [positive(gpu, *size, dtype=dtype) for size in [(rows, 1), (columns,), shape]]
    assert_matches_reference(normal(dim=dim), *inputs)


@pytest.mark.parametrize(
    ("shape", "dtype", "dim"),
    [
        ((1, 67, 1025), torch.bfloat16, None),
        ((2, 35, 1087), torch.float32, (0, 2)),
        ((3, 5, 2101), torch.float64, None),
    ],
    ids=str,
)
def test_column_sums_over_long_odd_runs(gpu, shape, dtype, dim):
    """A run's short strip reads on into the next one, where it must write and sum nothing."""
    batch, _, run = shape
    loc, target = positive(gpu, *shape, dtype=dtype), positive(gpu, *shape)
    mask = positive(gpu, *shape) > 1.2
    target[:, 1, 63], mask[:, 1, 63] = torch.inf, False
    inputs = loc, positive(gpu, batch, 1, run, dtype=dtype), target, mask
    assert_matches_reference(normal(dim=dim), *inputs)
    with gpu.passes(1):
        found = loss_and_gradients(normal(dim=dim), *inputs)
    with gpu.passes(2):
        assert_same_bits(found, loss_and_gradients(normal(dim=dim), *inputs))


@pytest.mark.parametrize("loss_of", [fn.gaussian_nll_loss, normal()], ids=["drop_in", "nll"])
@pytest.mark.parametrize("upstream", [1.0, 3.0], ids=["guessed", "missed"])
def test_one_pass_gives_the_bits_of_two(gpu, loss_of, upstream):
    inputs = [positive(gpu, 12291).requires_grad_() for _ in range(3)]
    results = []
    for count in (1, 2):
        with gpu.passes(count):
            loss = loss_of(*inputs)
            results.append([loss, *torch.autograd.grad(loss * upstream, inputs)])
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_bits_depend_on_no_schedule_or_thread(gpu):
    inputs = [positive(gpu, *shape) for shape in [(90, 1), (200,), (90, 200)]]

    def run(_):
        with fn.backend(gpu.name):
            return loss_and_gradients(normal(), *inputs)

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(run, range(8))
    torch.testing.assert_close(others, [first] * len(others), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("parts", [2, 3, 4])
@pytest.mark.parametrize("offset", [0, 2])
def test_interleaved_heads(gpu, dtype, parts, offset):
    def loss_of(head, target):
        views = fn.unbind(head)
        if parts == 4:  # With the target among the parts, and in another order than the slots.
            return fn.nll(fn.StudentT(*head.unbind(-1)[3:0:-1]), head[..., 0])
        return fn.nll((fn.Laplace if parts == 2 else fn.StudentT)(*views[::-1]), target)

    head = positive(gpu, 1203 * parts + offset, dtype=dtype)[offset:].view(3, 401, parts)
    assert_matches_reference(loss_of, head, positive(gpu, 3, 401).int())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("dim", [None, -1, (1, 2), 0], ids=str)
@pytest.mark.parametrize("run", [17, 18, 20, 24])
def test_chunks_of_any_length(gpu, dtype, dim, run):
    def loss_of(head, target, mask):
        loc, std = fn.chunk(head, 2)
        return fn.nll(fn.Normal(loc, std=std), target, mask=mask, dim=dim)

    head = positive(gpu, 3, 150, 2 * run, dtype=dtype)
    assert_matches_reference(loss_of, head, positive(gpu, 3, 150, run), positive(gpu, 150, 1) > 1.3)


@pytest.mark.parametrize("run", [5, 61, 62, 64])
def test_permuted_outer_dimensions(gpu, run):
    loc, std = positive(gpu, 2, 9, 7, run, dtype=torch.float16).transpose(1, 2)
    target, mask = positive(gpu, 7, 9, run, dtype=torch.uint8), positive(gpu, 7, 9, run) > 1.5
    assert_matches_reference(normal(reduction="sum"), loc, std, target, mask)


@pytest.mark.parametrize("dim", [None, 0, -1])
def test_offsets_beyond_32_bits(gpu, dim):
    target = torch.empty(2**31 + 1000, dtype=torch.uint8, device=gpu.device)  # Few of its pages are touched.
    target = target.as_strided((3, 5, 41), (2**30, 100, 1)).copy_(positive(gpu, 3, 5, 41))
    assert_matches_reference(normal(dim=dim), positive(gpu, 3, 5, 41), positive(gpu, 3, 5, 41), target)


@pytest.mark.parametrize("odd_one", [None, 0, -1])
@pytest.mark.parametrize(
    ("shape", "std_shape", "dim"),
    [
        ((3000, 5), (3000, 5), -1),
        ((3000, 5), (3000, 1), -1),
        ((3000, 5), (5,), -1),
        ((3000, 5), (), -1),
        ((5, 3000), (3000,), 0),
        ((5, 3000), (5, 1), 0),
        ((2, 9001), (2, 1), -1),
        ((6, 7, 70), (7, 1), (1, 2)),
        ((6, 7, 70), (6, 7, 70), 1),
        ((3000, 1), (3000, 1), -1),
    ],
    ids=str,
)
def test_a_recheck_finds_any_upstream_value_that_differs(gpu, shape, std_shape, dim, odd_one):
    inputs = [positive(gpu, *each).requires_grad_() for each in (shape, std_shape)]
    target, results = positive(gpu, *shape), []
    for count in (1, 2):
        with gpu.passes(count):
            loss = normal(dim=dim)(*inputs, target)
            upstream = torch.ones_like(loss)
            if odd_one is not None:
                upstream.view(-1)[odd_one] = 0.5
            results.append(torch.autograd.grad(loss, inputs, upstream))
    torch.testing.assert_close(*results, rtol=0, atol=0)
