"""What only the Triton backend has. The shared suite checks its results."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

import fusednll as fn
from fusednll.backends import selection
from fusednll.backends.gpu.kernels import Kernels
from tests.support.backends import KERNELS
from tests.support.interpreter import interpreted_blocks

TRITON = next(kernel for kernel in KERNELS if kernel.name == "triton")


@pytest.fixture
def gpu_sized():
    with TRITON.active(), interpreted_blocks(Kernels.threads, Kernels.steps):
        yield


def printed_without_the_interpreter(script):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-c", script]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[1], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_triton_is_imported_late_and_obstacles_say_why():
    pytest.importorskip("triton")
    imported, other_device, missing, compiled = printed_without_the_interpreter(
        """
import sys, torch
from fusednll.backends.triton import obstacle
print("triton" in sys.modules)
print(obstacle(torch.device("meta")))
sys.modules["triton"] = None
print(obstacle(torch.device("cpu")))
del sys.modules["triton"]
print(obstacle(torch.device("cpu")))
"""
    )
    assert imported == "False"
    assert other_device == "the tensors are on meta"
    assert "Triton is not installed" in missing
    assert "TRITON_INTERPRET=1" in compiled


def test_the_interpreter_refuses_memory_that_it_cannot_read():
    with TRITON.active():
        if not TRITON.emulated:
            pytest.skip("Triton compiles here")
        assert "only CPU tensors" in selection.obstacle("triton", torch.device("cuda", 0))


@pytest.mark.parametrize(
    ("shape", "scale_shape", "dim"),
    [
        ((9001,), (), None),
        ((33, 300), (300,), -1),
        ((700, 13), (700, 1), 0),
        ((2, 9001), (2, 1), -1),
        ((5, 7, 70), (5, 1, 70), (0, 2)),
    ],
    ids=str,
)
def test_a_gpus_tiles(gpu_sized, shape, scale_shape, dim):
    head = torch.randn(*shape, 2, device=TRITON.device, requires_grad=True)
    raw_scale = torch.randn(scale_shape, device=TRITON.device, requires_grad=True)
    y = torch.randn(shape, device=TRITON.device)

    def loss_and_gradients():
        loss = fn.nll(fn.Laplace(head[..., 1], fn.Exp(raw_scale)), y, dim=dim)
        return loss, *torch.autograd.grad(loss.sum(), (head, raw_scale))

    got = loss_and_gradients()
    with fn.backend("reference"):
        torch.testing.assert_close(got, loss_and_gradients())


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("masked", [False, True], ids=["plain", "masked"])
@pytest.mark.parametrize(("scale_shape", "dim"), [((90, 200), None), ((200,), -1), ((90, 1), 0)], ids=str)
def test_sums_of_many_blocks_take_no_launch_of_their_own(gpu_sized, passes, masked, scale_shape, dim):
    if not TRITON.emulated:
        pytest.skip("it counts the interpreter's launches")
    from fusednll.backends.triton.kernels import InterpretedKernels

    loc, scale = (torch.rand(shape, requires_grad=True) for shape in ((90, 200), scale_shape))
    mask = loc > 0.3 if masked else None
    with TRITON.passes(passes), mock.patch.object(InterpretedKernels, "_interpret") as launch:
        fn.nll(fn.Laplace(loc, scale), torch.rand(90, 200), mask=mask, dim=dim).sum().backward()
    assert launch.call_count == 2 + masked
    assert launch.call_args_list[masked].args[1] > 1  # Forward's blocks.
