"""Where the cuda backend's kernels come from: nvcc at install, NVRTC at first use, and the disk cache."""

import os
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
import torch

import fusednll as fn
from fusednll import _native
from fusednll.backends import disk_cache
from fusednll.backends.cuda import kernels, nvrtc
from fusednll.backends.gpu.driver import Driver, DriverError
from fusednll.families import FAMILIES, LIKELIHOODS
from tests.simulator import simulated, simulated_driver
from tests.support.backends import needs_simulator
from tests.support.compare import assert_near, assert_same_bits, loss_and_gradients, on_reference
from tests.support.families import inputs_for, loss_of
from tests.support.programs import BY_NAME
from tests.support.stand_in import UnrunKernels, standing_in_for_the_gpu

needs_precompiled = pytest.mark.skipif(
    90 not in kernels.precompiled_architectures(), reason="the build precompiled nothing for sm_90"
)


@pytest.fixture
def compiled(cache):
    with mock.patch.object(nvrtc, "_compile", wraps=nvrtc._compile) as watched:
        yield watched


def drop_in_steps(parameters=torch.float32, target=torch.float32):
    x, var, y = torch.rand(3, 5, 104) + 0.5
    y = y.to(target)
    with simulated_driver():
        return [
            *loss_and_gradients(lambda x: fn.poisson_nll_loss(x, y), x.to(parameters)),
            *loss_and_gradients(
                lambda x, var: fn.gaussian_nll_loss(x, y, var), x.to(parameters), var.to(parameters)
            ),
        ]


@needs_simulator
@needs_precompiled
@pytest.mark.parametrize("parameters", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_the_usual_drop_ins_compile_nothing(compiled, parameters):
    drop_in_steps(parameters, parameters)
    drop_in_steps(parameters, torch.float32)
    assert compiled.call_count == 0


@needs_simulator
@needs_precompiled
def test_nvrtc_steps_in_for_a_module_that_the_driver_refuses(compiled):
    load = Driver.load_module

    def refusing(driver, cubin):
        if cubin.count(b".text.fusednll_") > 10:
            raise DriverError("too new")
        return load(driver, cubin)

    expected = drop_in_steps()
    torch.manual_seed(0)
    with mock.patch.object(Driver, "load_module", refusing):
        assert_same_bits(drop_in_steps(), expected)
    assert compiled.call_count == 6


@needs_simulator
def test_a_later_process_finds_its_kernels_on_disk(compiled):
    inputs, loss = inputs_for("exponential", (50,), "cpu"), loss_of("exponential")
    for _ in range(2):
        with simulated_driver():
            found = loss_and_gradients(loss, *inputs)
        assert_near(found, on_reference(loss, *inputs))
        assert compiled.call_count == 3


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:-1] + b"?"], ids=["empty", "cut", "changed"]
)
def test_a_damaged_entry_is_built_again(cache, damage):
    disk_cache.cached("key", lambda: b"code")
    (entry,) = cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert disk_cache.cached("key", lambda: b"again") == b"again"
    assert disk_cache.cached("key", lambda: b"never") == b"again"


def test_a_cache_that_cannot_be_written_only_costs_time(cache):
    cache.touch()  # Permissions would not stop root.
    assert [disk_cache.cached("key", lambda each=each: each) for each in (b"a", b"b")] == [b"a", b"b"]


def test_ranks_that_start_together_leave_one_whole_entry(cache):
    content = os.urandom(1 << 20)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: disk_cache.cached("key", lambda: content), range(32))) == {content}
    assert len(list(cache.iterdir())) == 1


@needs_simulator
@pytest.mark.parametrize("family", LIKELIHOODS)
def test_each_familys_machine_code_is_right_and_compiles_for_other_architectures(family):
    inputs = inputs_for(family, (3, 24), "cpu", torch.bfloat16)
    inputs[0], inputs[-1] = inputs[0][0], inputs[-1].half()
    loss = loss_of(family, "softplus", reduction="none")
    with mock.patch.object(nvrtc, "cubin", wraps=nvrtc.cubin) as cubin, simulated():
        found = loss_and_gradients(loss, *inputs)
    assert_near(found, on_reference(loss, *inputs))
    # Each family takes one in turn. They differ only in their conversions, which all families share.
    architecture = (75, 80, 100)[sorted(FAMILIES).index(family) % 3]
    assert nvrtc.cubin(cubin.call_args.args[0], architecture).startswith(b"\x7fELF")


def first_source(loss, *inputs):
    with standing_in_for_the_gpu(unrun := UnrunKernels()):
        loss(*[x.requires_grad_(x.is_floating_point()) for x in inputs])
    return kernels.source_of(unrun.kinds[0])


@needs_simulator
@pytest.mark.parametrize(
    ("name", "shape", "dim", "architecture"),
    [("mixture", (9, 3), -1, 75), ("profile", (600, 8), -2, 80), ("categorical", (3, 3000), -1, 100)],
    ids=str,
)
def test_programs_compile_for_other_architectures(name, shape, dim, architecture):
    case = BY_NAME[name]
    source = first_source(case.loss(dim), *case.inputs(shape, dtype=torch.bfloat16, dim=dim))
    assert nvrtc.cubin(source, architecture).startswith(b"\x7fELF")


def number_and_source_of_a_program():
    def loss(x):
        return fn.nll(fn.Affine(fn.Affine(fn.Affine(fn.Laplace(x, 1.0)))), torch.ones(8))

    source = first_source(loss, torch.ones(8))
    return _native.family_number("affine.affine.affine.laplace"), source


@pytest.mark.slow
def test_a_programs_source_does_not_depend_on_what_a_process_composed_before():
    assert FAMILIES["affine.laplace"].parameters[-1] == "outer_scale"
    number, source = number_and_source_of_a_program()
    script = f"import {__name__} as tests; print(*tests.number_and_source_of_a_program(), end='')"
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[1], text=True
    )
    other_number, _, other_source = printed.partition(" ")
    assert int(other_number) != number
    assert other_source == source


_OUTLIVING_THE_MAIN_THREAD = """
import threading, torch, fusednll as fn
from tests.simulator import simulated_driver

def train():
    threading.main_thread().join()
    with simulated_driver():
        print(fn.poisson_nll_loss(torch.zeros(9), torch.ones(9)).item())

threading.Thread(target=train).start()
"""


@needs_simulator
@pytest.mark.slow
def test_kernels_load_after_the_main_thread_has_ended():
    command = [sys.executable, "-c", _OUTLIVING_THE_MAIN_THREAD]
    ended = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert float(ended.stdout or "nan") == pytest.approx(1), ended.stderr


def test_a_gpu_that_is_too_old_for_the_kernel_is_refused_before_any_loss():
    with pytest.raises(RuntimeError, match="sm_61 is older than sm_70"):
        kernels.CudaKernels(torch.device("cpu"), mock.Mock(architecture=61))


@pytest.mark.parametrize(
    ("gpu", "chosen"), [(80, 80), (89, 86), (90, 90), (103, 100), (70, None), (120, None)]
)
def test_machine_code_stays_within_its_generation(gpu, chosen):
    assert kernels.best_fit([75, 80, 86, 90, 100], gpu) == chosen


@pytest.mark.parametrize(
    ("listed", "built"),
    [("7.0 8.0", ["80"]), ("8.0;9.0a+PTX", ["80", "90"]), ("Volta;Hopper", ["90"]), ("5.2", [])],
)
def test_the_build_leaves_out_architectures_that_nvcc_does_not_know(listed, built):
    setup = runpy.run_path(str(Path(__file__).parents[1] / "setup.py"))
    assert setup["architectures"](listed, ["sm_75", "sm_80", "sm_90"]) == built
