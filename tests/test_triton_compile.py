"""Compiles the Triton kernels for GPUs that need not be there, and reads the machine code.

Triton either interprets or compiles, for the life of a process, so the compiling is done by this file run as
a script. It makes real calls on CPU tensors and compiles each launch in place of starting it.
"""

import importlib.util
import json
import math
import os
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import fusednll as fn
from fusednll.core.call import Call, fill_slots
from fusednll.engine.route import compute_loss
from fusednll.families import FAMILIES

pytestmark = pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="Triton is not installed")

TARGETS = {"sm_90": ("cuda", 90, 32), "sm_80": ("cuda", 80, 32), "gfx942": ("hip", "gfx942", 64)}
ODD = 100_003


def ones(*shape, dtype=torch.float32, grad=True):
    return torch.ones(shape, dtype=dtype, requires_grad=grad)


def poisson_drop_in(dtype=torch.float32, size=ODD, **options):
    return fn.poisson_nll_loss(ones(size, dtype=dtype), ones(size, dtype=dtype, grad=False), **options)


def gaussian_drop_in(dtype=torch.float32, size=ODD, **options):
    x, var = ones(size, dtype=dtype), ones(size, dtype=dtype)
    return fn.gaussian_nll_loss(x, ones(size, dtype=dtype, grad=False), var, **options)


def family_with_every_gradient(name, dtype, constant):
    """Bounded parameters take the links in turn."""
    family = FAMILIES[name]
    links = tuple(
        ("softplus", "exp")[slot % 2] if parameter in family.domains else "identity"
        for slot, parameter in enumerate(family.parameters)
    )
    call = Call(name, dtype, "mean", constant, links=links, floors=(0.0,) * len(links))
    return compute_loss(call, fill_slots(name, tuple(ones(ODD, dtype=dtype) for _ in family.inputs)))


def row_and_column_sums():
    """The loss and the exposure's gradient are summed along rows, and the rate's gradient along columns."""
    counts = torch.ones(300, 2000, dtype=torch.int64)
    return fn.nll(fn.Poisson(fn.Exp(ones(2000)), ones(300, 1)), counts, dim=-1, constant="drop")


def packed_and_weighted():
    loc, raw = ones(64, 96, 17, 2, dtype=torch.float16).unbind(-1)
    normal = fn.Normal(loc, std=fn.Softplus(raw, floor=0.2))
    mask, weight = torch.ones(96, 1, dtype=torch.bool), torch.ones(64, 1, 17)
    return fn.nll(normal, torch.ones(64, 96, 17), mask=mask, weight=weight, ignore_nan=True, beta=0.5)


def beyond_32_bits():
    return fn.gaussian_nll_loss(ones(1 << 16, 1), torch.ones(1 << 17), 0.1)


def with_backward(loss):
    loss.backward(torch.ones_like(loss))


CONTIGUOUS_DROP_INS = {
    "poisson_nll_log_input": lambda: with_backward(poisson_drop_in()),
    "poisson_nll_log_input bfloat16": lambda: poisson_drop_in(torch.bfloat16),
    "poisson_nll_log_input stirling": lambda: poisson_drop_in(full=True),
    "poisson_nll_log_input unreduced": lambda: with_backward(poisson_drop_in(reduction="none")),
    "poisson_nll_rate_input": lambda: poisson_drop_in(log_input=False),
    "gaussian_nll": gaussian_drop_in,
    "gaussian_nll bfloat16": lambda: gaussian_drop_in(torch.bfloat16),
    "gaussian_nll float64": lambda: gaussian_drop_in(torch.float64),
}
LIKELIHOODS = [name for name, family in FAMILIES.items() if not family.drop_in]
IN_DOUBLE = {
    f"{name} float64 {constant}": partial(family_with_every_gradient, name, torch.float64, constant)
    for name, constant in [
        *[(name, "exact") for name in ("normal_std", "laplace", "gamma", "von_mises", "student_t")],
        *[(name, "drop") for name in ("poisson", "negative_binomial")],
    ]
}
CALLS = {
    **CONTIGUOUS_DROP_INS,
    **{name: partial(family_with_every_gradient, name, torch.float32, "exact") for name in LIKELIHOODS},
    **IN_DOUBLE,
    "row and column sums": row_and_column_sums,
    "packed and weighted": packed_and_weighted,
    "beyond 32 bits": beyond_32_bits,
    "log rate": lambda: fn.nll(fn.Poisson(fn.Exp(ones(ODD))), torch.ones(ODD, dtype=torch.uint8)),
    "one element": lambda: gaussian_drop_in(size=1),
}
CASES = [
    *[("sm_90", name) for name in CALLS],
    *[
        (target, name)
        for target in ("sm_80", "gfx942")
        for name in ("gaussian_nll bfloat16", "row and column sums")
    ],
]
RESIZED = "gaussian_nll at other sizes and eps"


def describe(kernel):
    from triton import knobs

    description = {"name": kernel.name, "hash": kernel.hash, "ir": kernel.asm["ttir"]}
    if "ptx" in kernel.asm:
        with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
            Path(cubin.name).write_bytes(kernel.asm["cubin"])
            command = [knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin.name]
            usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        description |= {"ptx": kernel.asm["ptx"], "stack": int(re.search(r"STACK:(\d+)", usage)[1])}
    return description


def compile_launches(target, make_call):
    import triton
    from triton.backends.compiler import GPUTarget

    from fusednll.backends import triton as backend
    from fusednll.backends.triton import runtime

    kernels = []

    def compile_instead(queue):
        for kernel, blocks, arguments in queue:
            kernels.append(describe(kernel.warmup(*arguments, grid=(blocks,), **runtime.OPTIONS)))

    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget(*TARGETS[target]),
        get_current_device=lambda: target,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)
    with (
        mock.patch.multiple(runtime, _start=compile_instead, obstacle=lambda device: ""),
        mock.patch.object(backend, "ONE_PASS_FROM", 0),
        fn.backend("triton"),
    ):
        make_call()
    return kernels


def compile_everything():
    def resized():
        for step in range(20):
            gaussian_drop_in(size=ODD + 2018 * step, eps=0.1 / (1 + step))

    found = {f"{target} {name}": compile_launches(target, CALLS[name]) for target, name in CASES}
    return found | {RESIZED: compile_launches("sm_90", resized)}


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    report = tmp_path_factory.mktemp("triton") / "kernels.json"
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.test_triton_compile", report]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[1], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(report.read_text())


def over_elements(kernels):
    found = [kernel for kernel in kernels if kernel["name"] == "elements_kernel"]
    assert found
    return found


@pytest.mark.parametrize(("target", "name"), CASES)
def test_compiles_to_reproducible_arithmetic(compiled, target, name):
    assert over_elements(compiled[f"{target} {name}"])
    for kernel in compiled[f"{target} {name}"]:
        assert "tt.atomic" not in kernel["ir"]
        # Only a sum of two is the same in every register layout.
        summed = re.findall(r"\}\) : \(tensor<([\dx]+)xf\d+>\) ->", kernel["ir"])
        assert all(shape.endswith("x2") for shape in summed)
        assert summed or kernel["name"] == "elements_kernel"
        assert not re.search(r"\.approx|\.ftz|div\.full", kernel.get("ptx", ""))


@pytest.mark.parametrize(
    ("target", "name"), [case for case in CASES if case[0] != "gfx942" and case[1] in CONTIGUOUS_DROP_INS]
)
def test_contiguous_drop_ins_move_128_bits_and_do_not_spill(compiled, target, name):
    for kernel in over_elements(compiled[f"{target} {name}"]):
        assert kernel["stack"] == 0
        # Only the last tile's accesses are masked. The others are of whole tiles, or of a single value.
        for instruction, tile_access in (
            ("ld", r"tt\.load %\S+ : tensor"),
            ("st", r"tt\.store %\S+, %\S+ : tensor"),
        ):
            tiles = re.findall(tile_access + r"<1x(\d\d+)x!tt\.ptr<b?f(\d+)>>", kernel["ir"])
            wide = re.findall(instruction + r"\.global\.(?:v4\.b32|v2\.b64)", kernel["ptx"])
            bits_per_thread = sum(int(size) * int(bits) for size, bits in tiles) // 128
            assert 128 * len(wide) == bits_per_thread > 0


@pytest.mark.parametrize("name", [*IN_DOUBLE, "gaussian_nll float64"])
def test_float64_kernels_round_no_float_to_float32(compiled, name):
    """Triton does that to any Python float that it is not told the type of, but its interpreter does not."""
    for kernel in over_elements(compiled[f"sm_90 {name}"]):
        assert not re.search(r"%\w+: f32|arith\.truncf", kernel["ir"])
        constants = re.findall(
            r"arith\.constant (?:dense<)?(-?\d\.\d+(?:[eE][-+]\d+)?)>? : \S*f64", kernel["ir"]
        )
        assert constants
        for constant in map(float, constants):
            odd_part = math.frexp(constant)[0].as_integer_ratio()[0]
            assert not 16 < odd_part.bit_length() <= 24, constant


def test_offsets_take_64_bits_only_where_needed(compiled):
    for name, expected in (("beyond 32 bits", True), ("gaussian_nll", False)):
        for kernel in over_elements(compiled[f"sm_90 {name}"]):
            assert bool(re.search(r"tt\.addptr .*xi64>", kernel["ir"])) == expected


def test_other_sizes_and_floats_reuse_the_kernels(compiled):
    assert {kernel["hash"] for kernel in compiled[RESIZED]} == {
        kernel["hash"] for kernel in compiled["sm_90 gaussian_nll"]
    }


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(compile_everything()))
