"""A program in heavy use on the CPU is compiled as one loop, which must change nothing but its speed."""

import math
import platform
import warnings
from unittest import mock

import pytest
import torch

import fusednll as fn
from fusednll.backends import selection
from fusednll.backends.cpu import compiler, joined
from tests.support.backends import CPU_KERNELS, changed
from tests.support.compare import assert_same_bits, loss_and_gradients
from tests.support.compilers import needs_compiler
from tests.support.programs import BY_NAME, CASES, ROW_CASES
from tests.training.conftest import fresh_compiler  # noqa: F401

pytestmark = [pytest.mark.slow, needs_compiler]
SHAPE = (67, 301)


@pytest.fixture
def loads():
    """Spies on the compiler, for a backend that has joined nothing yet."""
    selection.forget()
    with mock.patch.object(compiler, "load", wraps=compiler.load) as spy:
        yield spy
    selection.forget()


def joining_from(elements):
    return changed(CPU_KERNELS[0].native, "join_from", elements)


def assert_joining_keeps_the_bits(loads, run):
    expected = run()
    assert not loads.called
    with joining_from(0), warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_same_bits(run(), expected)
    assert loads.called


@pytest.mark.parametrize("case", [x for x in CASES if not x.has_rows], ids=str)
def test_each_wrapper_with_each_instruction_set(loads, cpu_kernel, case):
    tensors, loss = case.inputs(SHAPE), case.loss(mask=torch.rand(SHAPE) < 0.7)
    assert_joining_keeps_the_bits(loads, lambda: loss_and_gradients(loss, *tensors, upstream=1))


@pytest.mark.parametrize("case", ROW_CASES, ids=str)
def test_rows_so_long_that_they_take_passes(loads, case):
    tensors = case.inputs((2, 2**18 + 5))
    assert_joining_keeps_the_bits(loads, lambda: loss_and_gradients(case.loss(), *tensors))


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("affine", torch.float32, {"reduction": "none"}),
        ("censored", torch.bfloat16, {"dim": -1, "reduction": "sum"}),
        ("censored_affine", torch.float64, {"weight": torch.arange(301.0) % 3}),
        ("hurdle", torch.float16, {"ignore_nan": True, "constant": "drop"}),
        ("hurdle", torch.float64, {"ignore_nan": True}),
    ],
)
def test_shared_parameters_dtypes_and_options(loads, cpu_kernel, name, dtype, options):
    first, second, third, *others = BY_NAME[name].inputs(SHAPE, dtype=dtype)
    tensors, loss = (first[:, :1], second[0], third[0, 0], *others), BY_NAME[name].loss(**options)
    assert_joining_keeps_the_bits(loads, lambda: loss_and_gradients(loss, *tensors))


@pytest.mark.parametrize("name", ["affine", "censored"])
def test_extreme_values_kept_and_dropped(loads, name):
    tensors = BY_NAME[name].inputs(SHAPE)
    values = torch.tensor([1e-44, 1e-30, 95, 1e30, 3e38, math.inf, math.nan])
    for x in (*tensors[:2], tensors[-1]):
        x.view(-1)[torch.randint(x.numel(), (len(values),))] = values
    loss = BY_NAME[name].loss(mask=torch.rand(SHAPE) < 0.7, reduction="none")
    assert_joining_keeps_the_bits(loads, lambda: loss_and_gradients(loss, *tensors))


@pytest.mark.parametrize("family", [fn.Weibull, fn.LogNormal])
def test_what_a_density_or_a_tail_is_not_asked_leaves_no_trace(loads, cpu_kernel, family):
    """Both get every element. Here one has targets outside its domain, and both have dropped NaN."""
    first, second, y = (torch.rand(SHAPE) + 0.5 for _ in range(3))
    upper = torch.tensor([math.inf, 1, 0, -1])[torch.randint(4, SHAPE)]
    upper[30:].masked_fill_(upper[30:] <= 0, 1)  # Those rows need no careful steps.
    mask = torch.rand(SHAPE) < 0.7
    tensors = [x.masked_fill(~mask, math.nan) for x in (first, second, y)]

    def loss(first, second, y):
        return fn.nll(fn.Censored(family(first, second), upper=upper), y, mask=mask, reduction="none")

    assert all(x.isfinite().all() for x in loss_and_gradients(loss, *tensors))
    assert_joining_keeps_the_bits(loads, lambda: loss_and_gradients(loss, *tensors))


def test_a_users_family_inside_a_wrapper(loads):
    Family = fn.family(lambda loc, y: (y - loc).abs() ** 1.5)
    tensors = torch.randn(SHAPE), torch.randn(SHAPE), torch.randn(SHAPE)

    def loss(loc, raw, y):
        return fn.nll(fn.Affine(Family(loc), 0.5, fn.Softplus(raw, floor=1e-25)), y)

    loss(*tensors)
    loads.reset_mock()
    assert_joining_keeps_the_bits(loads, lambda: loss_and_gradients(loss, *tensors))


def affine_loss(std):
    return fn.nll(fn.Affine(fn.Normal(0.0, std=std), 1.0, 2.0), torch.full(SHAPE, 7.0))


def test_a_bad_value_is_still_an_error(loads):
    std = torch.ones(SHAPE)
    std[40, 7] = -1
    with joining_from(0), pytest.raises(ValueError, match="std"):
        affine_loss(std)
    assert loads.called


def test_the_loop_takes_over_after_enough_elements_and_is_compiled_once(loads):
    """Another family is planted in it, so that its results show."""
    source, std = joined._source, torch.ones(SHAPE)
    with (
        mock.patch.object(joined, "_source", lambda *x: source(*x).replace("normal_std", "laplace")),
        joining_from(3 * std.numel()),
    ):
        losses = [affine_loss(std).item() for _ in range(4)]
    normal, laplace = 4.5 + math.log(2 * math.pi) / 2 + math.log(2), 3 + 2 * math.log(2)
    assert losses == pytest.approx([normal, normal, laplace, laplace])
    assert loads.call_count == 1


@pytest.mark.parametrize(("named", "warned"), [("no-such-compiler", 0), ('c++ "', 0), ("c++ -nostdinc", 1)])
def test_without_a_working_compiler_the_steps_stay_apart(loads, environment, named, warned):
    environment(CXX=named)
    stds = [torch.ones(SHAPE), torch.ones(SHAPE), torch.ones(SHAPE).double()]
    expected = [affine_loss(std) for std in stds]
    with joining_from(0), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_same_bits([affine_loss(std) for std in stds], expected)
    assert ["c++ failed with status 1" in str(x.message) for x in caught] == [True] * warned


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other processors have packs of one width")
def test_options_in_cxx_change_neither_width_nor_rounding(loads, environment, cpu_kernel):
    environment(CXX="c++ -march=native -ffast-math -funsafe-math-optimizations")
    tensors, loss = BY_NAME["affine"].inputs(SHAPE), BY_NAME["affine"].loss(reduction="none")
    assert_joining_keeps_the_bits(loads, lambda: loss_and_gradients(loss, *tensors))
    assert torch.tensor(1e-40) * 1 > 0  # Loading a library of fast maths would flush it to zero.


@pytest.mark.usefixtures("fresh_compiler")
def test_inside_torch_compile(loads):
    step, std = torch.compile(affine_loss, fullgraph=True), torch.rand(SHAPE) + 0.5
    assert_joining_keeps_the_bits(loads, lambda: loss_and_gradients(step, std))
