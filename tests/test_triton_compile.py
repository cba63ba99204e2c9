"""The Triton kernels as a GPU would get them: their machine code, its results, and the way to the driver.

Triton either interprets or compiles, for the life of a process, so these tests run in another one.
"""

import ctypes
import functools
import importlib.util
import math
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.distributions import constraints

import fusednll as fn
from fusednll.backends import selection
from fusednll.core.call import Call, fill_slots
from fusednll.engine.route import compute_loss
from fusednll.families import FAMILIES, LIKELIHOODS
from tests.simulator.machine import Kernel
from tests.support import stub_driver
from tests.support.programs import BY_NAME
from tests.support.stand_in import standing_in_for_the_gpu

pytestmark = pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="Triton is not installed")

TARGETS = {"sm_90": ("cuda", 90, 32), "sm_80": ("cuda", 80, 32), "gfx942": ("hip", "gfx942", 64)}
ODD = 5003
BFLOAT16 = torch.bfloat16

_process = _stub = None


def _start_compiling(directory):
    global _stub
    os.environ.pop("TRITON_INTERPRET", None)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    _stub = stub_driver.install(directory)


@pytest.fixture(scope="module", autouse=True)
def compiling_process(tmp_path_factory):
    global _process
    context, directory = multiprocessing.get_context("spawn"), tmp_path_factory.mktemp("driver")
    with ProcessPoolExecutor(1, context, _start_compiling, (directory,)) as _process:
        yield


def _run_test(name, arguments):
    torch.manual_seed(0)
    globals()[name].__wrapped__(**arguments)


def in_the_compiling_process(test):
    @functools.wraps(test)
    def delegate(**arguments):
        _process.submit(_run_test, test.__name__, arguments).result()

    return delegate


def data(*shape, dtype=torch.float32):
    return (torch.rand(shape) * 3 + 1).to(dtype)


def leaf(*shape, dtype=torch.float32):
    return data(*shape, dtype=dtype).requires_grad_()


# Each of these gives a loss and its leaves.
def poisson(dtype=torch.float32, **options):
    x = leaf(ODD, dtype=dtype)
    return fn.poisson_nll_loss(x, data(ODD, dtype=dtype), **options), x


def gaussian(dtype=torch.float32, size=ODD, **options):
    x, var = leaf(size, dtype=dtype), leaf(size, dtype=dtype)
    return fn.gaussian_nll_loss(x, data(size, dtype=dtype), var, **options), x, var


def laplace(loc, raw, target, *leaves, **options):
    return fn.nll(fn.Laplace(loc, fn.Exp(raw)), target, **options), *(leaves or (loc, raw))


def odd_rows():
    x = leaf(40, 1001, dtype=BFLOAT16)
    return fn.nll(fn.Poisson(fn.Exp(x)), data(40, 1001), dim=-1, constant="drop"), x


def interleaved():
    head = leaf(ODD, 2, dtype=torch.float16)
    return laplace(*fn.unbind(head), data(ODD), head, reduction="sum")


def three_parts():
    head = leaf(ODD, 3)
    return fn.nll(fn.StudentT(*fn.unbind(head)), data(ODD), reduction="sum"), head


def program(name, shape, dim=-1, dtype=torch.float32):
    *leaves, target = BY_NAME[name].inputs(shape, dtype=dtype, dim=dim)
    return BY_NAME[name].loss(dim, reduction="sum")(*[x.requires_grad_() for x in leaves], target), *leaves


def every_gradient(name, dtype, constant):
    """Bounded parameters take the links in turn."""
    family = FAMILIES[name]
    links = tuple(
        ("softplus", "exp")[slot % 2] if parameter in family.domains else "identity"
        for slot, parameter in enumerate(family.parameters)
    )
    call = Call(name, dtype, "mean", constant, links=links, floors=(0.0,) * len(links))
    leaves = tuple(leaf(ODD, dtype=dtype) for _ in family.inputs)
    return compute_loss(call, fill_slots(name, leaves)), *leaves


DROP_INS = {
    "poisson": poisson,
    "poisson of a rate, bfloat16": partial(poisson, BFLOAT16, log_input=False, full=True),
    "gaussian": gaussian,
    "gaussian bfloat16": partial(gaussian, BFLOAT16),
    "gaussian float64": partial(gaussian, torch.float64),
}
# With how many 128-bit loads and stores a thread has for the elements.
LAYOUTS = {
    "odd rows, 16 bits beside 32": (odd_rows, 3, 1),
    "interleaved": (interleaved, 4, 2),
    "three parts": (three_parts, 4, 3),
    "masked": (lambda: laplace(leaf(ODD), leaf(ODD), data(ODD), mask=data(ODD) > 2, reduction="sum"), 3, 2),
    "per row": (lambda: laplace(leaf(3, 9001), leaf(3, 1), data(3, 9001)), 2, 1),
    "per column": (lambda: laplace(leaf(150, 200), leaf(200), data(150, 200), dim=-1), 3, 1),
    "wrapped": (partial(program, "zero_inflated", (ODD,)), 3, 2),
    # A thread holds 16 logits, and reads each once.
    "held rows": (partial(program, "categorical", (5, 1000)), 4, 4),
    # It takes 8 at a time, in each of three passes.
    "swept rows": (partial(program, "categorical", (3, 2200)), 6, 2),
    "a wide block": (partial(program, "categorical", (132, 16_384)), 6, 2),
    "rows across": (partial(program, "mixture", (11, 40), -2), 0, 0),
}
SIMULATED = {
    "gaussian": partial(gaussian, size=12291),
    **{
        name: LAYOUTS[name][0]
        for name in (
            "odd rows, 16 bits beside 32",
            "interleaved",
            "per row",
            "per column",
            "held rows",
            "rows across",
        )
    },
    "a launch for each pass": partial(program, "categorical", (1, 12291)),
}


def launched_kinds(make_loss):
    """Those of a forward in one pass."""
    from fusednll.backends.triton.kernels import TiledKernels
    from fusednll.backends.triton.kind import describe_kind

    launched = []

    class Recorder(TiledKernels):
        def load(self, kinds):
            return [lambda *_, kind=kind: launched.append(describe_kind(kind)) for kind in kinds]

    with standing_in_for_the_gpu(Recorder(torch.device("cpu"), None)) as backend:
        backend.one_pass_from = 0
        make_loss()
    return launched


def one_pass_kernel(make_loss, target="sm_90"):
    from triton.backends.compiler import GPUTarget

    from fusednll.backends.triton.kernels import compile_kernel

    (kind,) = launched_kinds(make_loss)
    kernel = compile_kernel(kind, GPUTarget(*TARGETS[target]))
    assert_reproducible(kernel)
    return kernel


def assert_reproducible(kernel):
    ir = kernel.asm["ttir"]
    assert set(re.findall(r"tt\.atomic.*-> (\w+)", ir)) <= {"i32"}
    # Only a sum of two is the same in every register layout.
    reductions = re.findall(
        r'"tt\.reduce".*?axis = (\d).*?\}\) : \(tensor<([\dx]+)x([a-z])\d+>', ir, re.DOTALL
    )
    assert len(reductions) == ir.count('"tt.reduce"')
    assert all(shape.split("x")[int(axis)] == "2" for axis, shape, letter in reductions if letter == "f")
    assert not re.search(r"\.approx|\.ftz|div\.full", kernel.asm.get("ptx", ""))


def wide_accesses(kernel):
    if "amdgcn" in kernel.asm:
        patterns, code = (
            [rf"(?:global|buffer)_{way}_dwordx4" for way in ("load", "store")],
            kernel.asm["amdgcn"],
        )
    else:
        patterns, code = [rf"{way}\.global\.(?:v4\.b32|v2\.b64)" for way in ("ld", "st")], kernel.asm["ptx"]
    return tuple(len(re.findall(pattern, code)) for pattern in patterns)


@pytest.mark.parametrize("name", DROP_INS)
@in_the_compiling_process
def test_drop_ins_move_128_bits_and_do_not_spill(name):
    kernel = one_pass_kernel(DROP_INS[name])
    assert wide_accesses(kernel) == ((3, 2) if "gaussian" in name else (2, 1)), wide_accesses(kernel)
    assert Kernel(kernel.asm["cubin"], kernel.name).stack_bytes == 0


@pytest.mark.parametrize(
    ("target", "name"),
    [
        *[("sm_90", name) for name in LAYOUTS],
        *[
            (target, name)
            for target in ("sm_80", "gfx942")
            for name in ("interleaved", "per column", "held rows")
        ],
        ("sm_80", "wrapped"),
        ("gfx942", "swept rows"),
    ],
)
@in_the_compiling_process
def test_usual_layouts_move_128_bits(target, name):
    make_loss, *expected = LAYOUTS[name]
    found = wide_accesses(one_pass_kernel(make_loss, target))
    assert list(found) == expected, found


@in_the_compiling_process
def test_only_what_does_not_spill_takes_a_wide_block():
    kernel = one_pass_kernel(LAYOUTS["a wide block"][0])
    assert (kernel.metadata.num_warps, Kernel(kernel.asm["cubin"], kernel.name).stack_bytes) == (16, 0)
    assert {kind.threads for kind in launched_kinds(partial(program, "profile", (256, 16_384)))} == {128}


@pytest.mark.parametrize("name", [*LIKELIHOODS, "given", "censored_affine", "profile"])
@in_the_compiling_process
def test_float64_kernels_round_no_float_to_float32(name):
    """Triton does that to any Python float that it is not told the type of, but its interpreter does not."""
    if name not in BY_NAME:
        constant = "drop" if name == "negative_binomial" else "exact"  # Its exact one is slow to compile.
        make_loss = partial(every_gradient, name, torch.float64, constant)
    else:
        make_loss = partial(program, name, (50, 2), dtype=torch.float64)
    ir = one_pass_kernel(make_loss).asm["ttir"]
    assert not re.search(r"arith\.truncf|arith\.constant (?:dense<)?-?\d\.\S* : \S*f32", ir)
    constants = re.findall(r"arith\.constant (?:dense<)?(-?\d\.\d+(?:[eE][-+]\d+)?)>? : \S*f64", ir)
    assert constants
    for constant in map(float, constants):
        odd_part = math.frexp(constant)[0].as_integer_ratio()[0]
        assert not 16 < odd_part.bit_length() <= 24, constant


@in_the_compiling_process
def test_indices_take_64_bits_only_where_needed():
    def beyond_32_bits():
        return fn.gaussian_nll_loss(leaf(1 << 16, 1), data(1 << 17), 0.1)

    for make_loss, expected in ((beyond_32_bits, True), (gaussian, False)):
        assert bool(re.search(r"arith\.cmpi ult.*xi64>", one_pass_kernel(make_loss).asm["ttir"])) == expected


@in_the_compiling_process
def test_the_cache_goes_by_an_own_familys_formula_and_not_by_its_number():
    def cache_key(formula):
        mixture = fn.Mixture(fn.family(formula, scale=constraints.positive)(leaf(9, 3)), leaf(9, 3))
        (kind,) = launched_kinds(lambda: fn.nll(mixture, data(9)))
        return repr(kind)

    def first(scale, y):
        return y / scale

    def second(scale, y):
        return y / scale

    def other(scale, y):
        return y * scale

    assert cache_key(first) == cache_key(second) != cache_key(other)


def step(make_loss, upstream=1.0):
    torch.manual_seed(0)
    loss, *leaves = make_loss()
    return loss, *torch.autograd.grad(loss, leaves, torch.full_like(loss, upstream))


@pytest.mark.parametrize("name", SIMULATED)
@in_the_compiling_process
def test_the_machine_code_is_right_and_gives_the_same_bits_in_one_pass_and_two(name):
    from tests.simulator.triton_kernels import simulated_triton

    make_loss = SIMULATED[name]
    with simulated_triton():
        backend = selection.choose(torch.device("cpu"))
        backend.one_pass_from = 2**62
        two_passes = step(make_loss)
        backend.one_pass_from = 0
        torch.testing.assert_close(step(make_loss), two_passes, rtol=0, atol=0)
        missed_guess = step(make_loss, 0.5)
    with fn.backend("reference"):
        torch.testing.assert_close((two_passes, missed_guess), (step(make_loss), step(make_loss, 0.5)))


def counted(name):
    return ctypes.c_uint64.in_dll(_stub, name)


@in_the_compiling_process
def test_tritons_launcher_hands_the_driver_the_words():
    x, target = data(12291), data(12291)
    counted("noted_words").value = 27
    with ThreadPoolExecutor(1) as pool:  # A new thread has no current context.
        loss = pool.submit(fn.backend("triton")(fn.poisson_nll_loss), x, target).result()
    counted("noted_words").value = 0
    words = list((ctypes.c_uint64 * 27).in_dll(_stub, "words"))
    assert (counted("blocks").value, counted("threads").value, words[:2]) == (3, 128, [1, 12291])
    assert {x.data_ptr(), target.data_ptr(), loss.data_ptr()} <= set(words)


@in_the_compiling_process
def test_the_first_forward_loads_all_that_other_sizes_numbers_and_passes_need():
    with fn.backend("triton"):
        selection.choose(torch.device("cpu")).one_pass_from = 1 << 16
        gaussian()
        loads = counted("loads").value
        assert loads > 0
        for number, size in enumerate([35, 4096, 100_003, 1 << 17], 1):
            launches = counted("launches").value
            step(partial(gaussian, size=size, eps=0.1 / number), upstream=number)
            assert counted("launches").value == launches + 2
    assert counted("loads").value == loads


@in_the_compiling_process
def test_the_machine_code_of_a_users_family():
    from tests.own.test_formulas import MEDLEY, assert_as_in_torch, through_nll
    from tests.simulator.triton_kernels import simulated_triton

    with simulated_triton():
        assert_as_in_torch(MEDLEY, through_nll(MEDLEY, torch.float32), torch.float32)
