"""What only the Triton backend has. The shared suite checks its results."""

import functools
import importlib
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

import fusednll as fn
from tests.support.backends import KERNELS

TRITON = next(kernel for kernel in KERNELS if kernel.name == "triton")


@pytest.fixture
def launches():
    with TRITON.active():
        yield importlib.import_module("fusednll.backends.triton.launches")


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
def test_a_gpus_tiles_and_32_bit_offsets(launches, shape, scale_shape, dim):
    """The interpreter otherwise takes larger tiles and 64-bit offsets, which are faster there."""
    head = torch.randn(*shape, 2, device=TRITON.device, requires_grad=True)
    raw_scale = torch.randn(scale_shape, device=TRITON.device, requires_grad=True)
    y = torch.randn(shape, device=TRITON.device)

    def loss_and_gradients():
        loss = fn.nll(fn.Laplace(head[..., 1], fn.Exp(raw_scale)), y, dim=dim)
        return loss, *torch.autograd.grad(loss.sum(), (head, raw_scale))

    fresh_tiling = functools.cache(launches._tiling.__wrapped__)
    with mock.patch.multiple(launches, INTERPRETED=False, _WIDE_FROM=1 << 30, _tiling=fresh_tiling):
        got = loss_and_gradients()
    with fn.backend("reference"):
        torch.testing.assert_close(got, loss_and_gradients())
