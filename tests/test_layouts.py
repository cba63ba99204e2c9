"""Any shape, strides, offset and dtype, and sizes on both sides of every threshold."""

import math
import subprocess
import sys
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fusednll as fn
from fusednll.families import FAMILIES, LIKELIHOODS
from tests.support.compare import assert_near, assert_same_bits, loss_and_gradients, on_reference
from tests.support.families import loss_of, within
from tests.support.programs import negative_binomial

FLOATS = [torch.float32, torch.float32, torch.float64, torch.float16, torch.bfloat16]
SIZES = st.sampled_from([1, 2, 3, 4, 8, 17, 33, 64, 130, 300, 2100])
shapes = st.lists(SIZES, max_size=4).filter(lambda shape: math.prod(shape) <= 40_000)


@st.composite
def tensors(draw, shape, dtypes, device, may_broadcast=True):
    """A permuted, sliced, offset or expanded view. Everything around it in its storage is poisoned."""
    if may_broadcast and draw(st.booleans()):
        shape = [size if draw(st.booleans()) else 1 for size in shape][draw(st.integers(0, len(shape))) :]
    dtype = draw(st.sampled_from(dtypes))
    stored, strides, span = list(shape), [0] * len(shape), 1
    plain = draw(st.booleans())
    for dim in reversed(range(len(shape))) if plain else draw(st.permutations(range(len(shape)))):
        step, gap = (
            (1, 0) if plain else draw(st.sampled_from([(1, 0), (1, 0), (2, 0), (3, 0), (1, 3), (0, 0)]))
        )
        if step == 0:
            stored[dim] = 1
        else:
            strides[dim], span = span * step, span * step * shape[dim] + gap
    offset = draw(st.sampled_from([0, 0, 1, 3]))
    extent = offset + 1 + sum((size - 1) * stride for size, stride in zip(stored, strides, strict=True))
    storage = torch.full((extent,), math.nan if dtype.is_floating_point else 100, device=device).to(dtype)
    values = torch.rand(stored, generator=torch.Generator().manual_seed(draw(st.integers(0, 99)))) * 2 + 0.25
    storage.as_strided(stored, strides, offset).copy_(values > 1 if dtype is torch.bool else values)
    return storage.as_strided(shape, strides, offset)


def torchs_negative_binomial(*inputs, dim=None):
    """For large inputs, on which the reference takes seconds."""
    mean, concentration, exposure, y = (x.double() for x in inputs)
    return -negative_binomial(mean * exposure, concentration, y).mean(dim).to(inputs[0].dtype)


def check(kernel, loss, inputs, written_out=None):
    """Against the reference, and bit for bit among two passes, a wrong and a right guess, and forward."""
    with kernel.passes(2):
        found = loss_and_gradients(loss, *inputs)
    expected = on_reference(written_out or loss, *inputs)
    assert [x.dtype for x in found] == [x.dtype for x in expected]
    assert_near(found, expected, compute=torch.float32)
    with kernel.passes(1):
        assert_same_bits(loss_and_gradients(loss, *inputs), found)
        assert_same_bits(loss_and_gradients(loss, *inputs), found)
    assert_same_bits([loss(*inputs)], found[:1])


# Targets lie far above the predictions, so that no sum cancels and a lost or doubled element stands out.
def far_targets(y):
    with torch.no_grad():
        y.as_strided((y.untyped_storage().nbytes() // y.itemsize,), (1,), 0).add_(20)
    return y


@given(st.data())
def test_drop_ins(kernel, data):
    shape = data.draw(shapes)
    x = data.draw(tensors(shape, FLOATS, kernel.device))
    y = far_targets(data.draw(tensors(shape, [*FLOATS, torch.int64, torch.uint8], kernel.device)))
    reduction = data.draw(st.sampled_from(["mean", "none"]))
    if data.draw(st.booleans()):
        log_input = data.draw(st.booleans())
        check(kernel, lambda x, y: fn.poisson_nll_loss(x, y, log_input, reduction=reduction), (x, y))
    else:
        var = data.draw(tensors(x.shape, FLOATS, kernel.device))
        var = var[(None,) * (x.ndim - var.ndim)]
        check(kernel, lambda *xs: fn.gaussian_nll_loss(*xs, reduction=reduction), (x, y, var))


@given(st.data())
def test_nll(kernel, data):
    shape = data.draw(shapes)
    family = data.draw(st.sampled_from(["poisson", "normal_std", "negative_binomial"]))
    parameters = [data.draw(tensors(shape, FLOATS, kernel.device)) for _ in FAMILIES[family].parameters]
    y = far_targets(data.draw(tensors(shape, [*FLOATS, torch.int32], kernel.device, may_broadcast=False)))
    options = {
        "mask": data.draw(st.none() | tensors(shape, [torch.bool], kernel.device)),
        "weight": data.draw(st.none() | tensors(shape, FLOATS, kernel.device)),
        "reduction": data.draw(st.sampled_from(["mean", "mean", "none"])),
    }
    if shape and options["reduction"] != "none":
        options["dim"] = data.draw(st.none() | st.sets(st.integers(0, len(shape) - 1), min_size=1).map(tuple))
    check(
        kernel,
        loss_of(family, data.draw(st.sampled_from(["identity", "softplus"])), **options),
        (*parameters, y),
    )


def around(*sizes):
    return sorted({size + step for size in sizes for step in (-1, 0, 1)})


# Vectors and packs, tiles, the first second block or thread, and releasing the GIL.
@pytest.mark.parametrize("size", around(2, 4, 8, 16, 64, 512, 1024, 8192, 16384, 32768))
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_sizes(kernel, size, dtype):
    x, y, var = (
        torch.rand(3, size, device=kernel.device) + torch.tensor([[0], [5], [1]]).to(kernel.device)
    ).to(dtype)
    inputs = [each.clone() for each in (x, y, var)]
    found = loss_and_gradients(fn.gaussian_nll_loss, *inputs, upstream=1.0)
    assert_near(found, on_reference(fn.gaussian_nll_loss, *inputs, upstream=1.0))


@pytest.mark.parametrize("step", [-1, 0])
def test_both_sides_of_the_one_pass_threshold(kernel, step):
    x = torch.randn(max(kernel.native.one_pass_from + step, 1), device=kernel.device)
    if kernel.emulated and kernel.name == "triton" and len(x) > 2**17:
        pytest.skip("too slow in the interpreter; other tests move the threshold instead")
    y = torch.full_like(x, 9, dtype=torch.uint8)
    assert_near(*[run(fn.poisson_nll_loss, x, y, upstream=1.0) for run in (loss_and_gradients, on_reference)])


@pytest.mark.parametrize("shape", [(2, 30_000), (30_000, 2), (150, 301), (11, 4500)], ids=str)
@pytest.mark.parametrize("dim", [0, 1])
def test_row_and_column_sums_across_blocks(kernel, shape, dim):
    rows, columns = shape
    sizes = [shape, (columns,), (rows, 1), shape]
    *parameters, y = (torch.rand(size, device=kernel.device) + 0.5 for size in sizes)
    inputs = *parameters, far_targets(y).int()
    check(kernel, loss_of("negative_binomial", dim=dim), inputs, partial(torchs_negative_binomial, dim=dim))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize(("length", "step"), [(2, 1), (3, 1), (5, 1), (2, 2), (3, 2)])
def test_many_short_runs(kernel, dtype, length, step):
    def loss(head, per_row, y):
        parts = fn.chunk(head, 2, -1) if step == 1 else fn.unbind(head, -1)
        return fn.nll(fn.StudentT(per_row, *parts), y[:, :length], reduction="none")

    shapes = [(701, 2 * length) if step == 1 else (701, length, 2), (701, 1), (701, length + 1)]
    check(kernel, loss, [(torch.rand(shape, device=kernel.device) + 0.5).to(dtype) for shape in shapes])


def seen_as(x, order):
    """The same values, with `order` from the outermost dimension in memory."""
    return x.permute(order).contiguous().permute([order.index(dim) for dim in range(x.ndim)])


# Bands and strips with ragged edges, a last strip narrower than a square, and a third dimension in between.
TRANSPOSED_SHAPES = [
    (16, 70),
    (45, 37),
    (300, 41),
    (1030, 19),
    (2100, 33),
    (20, 60, 17),
    (40, 3, 35),
    (5, 9, 50),
]


@pytest.mark.parametrize("shape", TRANSPOSED_SHAPES, ids=str)
@pytest.mark.parametrize("dims", ["none", None, (0,), (-1,), (1,)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_operands_transposed_against_each_other(kernel, shape, dims, dtype):
    if kernel.emulated and (math.prod(shape) > 5000 or dtype is not torch.float32):
        pytest.skip("slow when emulated, and only the CPU kernels treat these apart")
    loc, std, y, weight = torch.rand(4, *shape, device=kernel.device) + 0.5
    options = {"reduction": "none"} if dims == "none" else {"dim": dims}
    loss = loss_of("normal_std", mask=weight < 1.3, weight=weight.half(), **options)
    backwards = list(reversed(range(len(shape))))
    check(kernel, loss, (seen_as(loc.to(dtype), backwards), std.to(dtype), (9 * y + 20).long()))


@pytest.mark.parametrize("link", ["identity", "exp", "softplus"])
@pytest.mark.parametrize("family", LIKELIHOODS)
@pytest.mark.parametrize(
    ("shape", "shared"),
    [
        ((9, 301), ()),
        ((150, 17), (17,)),
        ((5, 2500), (2500,)),
        ((90, 19), (90, 1)),
        ((3, 1500), (3, 1)),
        ((3, 200, 21), (3, 1, 21)),
        ((20, 4, 50), (4, 1)),
    ],
    ids=str,
)
def test_a_broadcast_parameter_gives_the_bits_of_a_full_one(cpu_kernel, family, link, shape, shared):
    """The CPU kernels compute a shared value's terms once."""
    y, mask = within(family, "target", torch.rand(shape) * 3), torch.rand(shape) < 0.8
    count, loss = len(FAMILIES[family].parameters), loss_of(family, link, mask=mask, reduction="none")
    for which in range(count):
        parameters = [
            within(family, name, torch.rand(shared if i == which else shape) + 0.5)
            for i, name in enumerate(FAMILIES[family].parameters)
        ]
        found = loss_and_gradients(loss, *parameters, y)
        full = loss_and_gradients(loss, *[x.expand(shape).contiguous() for x in parameters], y)
        summed, expected = found.pop(1 + which), full.pop(1 + which)
        assert_same_bits(found, full)
        error = (summed - expected.double().sum_to_size(shared)).abs()
        assert (error <= 1e-6 * expected.abs().sum_to_size(shared)).all()


@pytest.mark.parametrize("bad", [-1.0, math.nan])
@pytest.mark.parametrize("columns", [5, 70, 1100])
@pytest.mark.parametrize("shared", ["all", "row", "column"])
@pytest.mark.parametrize("drop", ["mask", "weight", "ignore_nan"])
def test_a_bad_broadcast_value_may_be_dropped(backend, bad, columns, shared, drop):
    std = torch.ones({"all": (1, 1), "row": (3, 1), "column": (1, columns)}[shared], device=backend.device)
    std[-1, -1] = bad
    keep = (std == 1).expand(3, columns).contiguous()
    option = {drop: {"mask": keep, "weight": keep.float(), "ignore_nan": True}[drop]}
    y = torch.where(keep, 2.0, math.nan)
    loss = loss_of("normal_std", constant="drop", reduction="sum", **option)
    value, _, std_gradient, _ = loss_and_gradients(loss, torch.zeros_like(y), std, y, upstream=1.0)
    fn.check_errors()
    assert value == 2 * keep.sum()
    assert torch.equal(std_gradient, -3.0 * keep.sum_to_size(std.shape))


def test_many_dense_dimensions_stay_on_the_kernels(kernel):
    x = torch.rand([2] * 11, device=kernel.device, requires_grad=True)
    assert "FusedLoss" in type(fn.poisson_nll_loss(x, x.detach()).grad_fn).__name__
    check(kernel, fn.poisson_nll_loss, (x, x + 5))


@pytest.mark.slow
def test_a_thread_with_a_small_stack():
    script = """
import threading, torch, fusednll as fn
threading.stack_size(128 * 1024)

def losses():
    for shape in (4, 3, 9), (1, 1, 2**19):  # Whole rows, and passes.
        head = torch.zeros(shape, dtype=torch.float64, requires_grad=True)
        counts = fn.NegativeBinomial(fn.Softmax(head), fn.Exp(head[:, :1, :1]))
        fn.nll(fn.ZeroInflated(counts, head), torch.ones(shape), dim=(1, 2)).sum().backward()
    x = torch.ones(9, dtype=torch.float64)
    print(fn.poisson_nll_loss(x - 1, x).item())

threading.Thread(target=losses).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1.0\n"


def test_every_thread_flushes_subnormals_if_the_caller_does():
    x = torch.full((100_000,), -90.0)
    assert fn.poisson_nll_loss(x, torch.zeros(()), reduction="none").gt(0).all()  # Starts the threads.
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush subnormals")
    try:
        flushed = fn.poisson_nll_loss(x, torch.zeros(()), reduction="none")
    finally:
        torch.set_flush_denormal(False)
    assert flushed.eq(0).all()


def test_more_dimensions_than_the_kernels_take(backend):
    for shape in ([2] * 10, [1] * 19 + [3]):
        x = torch.rand(shape, device=backend.device).permute(*reversed(range(len(shape))))
        y = torch.rand(x.shape, device=backend.device)
        torch.testing.assert_close(fn.poisson_nll_loss(x, y), torch.nn.functional.poisson_nll_loss(x, y))


# Each is large enough for prefetching, and has a reader that keeps what it holds from block to block.
LARGE_LAYOUTS = {
    "long_rows": lambda rand: (rand(110, 2500), rand(2500), rand(()), rand(110, 2500)),
    "short_rows": lambda rand: (rand(9000, 60)[:, :30], rand(30), rand(9000, 1), rand(9000, 30, 2)[..., 1]),
    "transposed": lambda rand: (rand(900, 300).t(), rand(300, 900), rand(()), rand(300, 900)),
    "transposed_strips": lambda rand: (rand(130, 2100).t(), rand(2100, 1), rand(130), rand(2100, 130)),
}


@pytest.mark.parametrize("layout", LARGE_LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_bits_do_not_depend_on_the_thread_count(cpu_kernel, dtype, layout):
    *parameters, y = LARGE_LAYOUTS[layout](lambda *shape: torch.rand(*shape, dtype=dtype) + 0.5)
    inputs, loss = (*parameters, far_targets(y)), loss_of("negative_binomial")
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 2, 5):
            torch.set_num_threads(count)
            results.append(loss_and_gradients(loss, *inputs))
    finally:
        torch.set_num_threads(threads)
    assert_near(results[0], loss_and_gradients(torchs_negative_binomial, *inputs), compute=torch.float32)
    for other in results[1:]:
        assert_same_bits(other, results[0])
