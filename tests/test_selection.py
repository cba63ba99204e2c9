"""Choosing a backend, and the command line."""

import os
import subprocess
import sys
from unittest import mock

import pytest
import torch

import fusednll as fn
from fusednll.backends import cuda, selection, triton

X = torch.ones(3, requires_grad=True)


def python(*arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    return subprocess.run(
        [sys.executable, *arguments], env=inherited | environment, capture_output=True, text=True
    )


def uses_kernels():
    return "FusedLoss" in type(fn.poisson_nll_loss(X, X).grad_fn).__name__


def test_the_context_nests_and_restores():
    with fn.backend("reference"):
        with pytest.raises(KeyError), fn.backend("cpu"):
            assert uses_kernels()
            raise KeyError
        assert not uses_kernels()
    assert uses_kernels()


def test_unknown_backend():
    with pytest.raises(ValueError, match="backend must be one of"), fn.backend("opencl"):
        pass


def test_a_named_backend_says_why_it_cannot_run():
    reason = "the tensors are on cpu"
    with fn.backend("cuda"), pytest.raises(RuntimeError, match=f"the cuda backend cannot run: .*{reason}"):
        fn.poisson_nll_loss(X, X)


@pytest.mark.parametrize(
    ("cuda_obstacle", "triton_obstacle", "chosen"),
    [("", "", "cuda"), ("old driver", "", "triton"), ("old driver", "not installed", "reference")],
)
def test_default_for_a_graphics_card(cuda_obstacle, triton_obstacle, chosen):
    with (
        mock.patch.object(cuda, "obstacle", return_value=cuda_obstacle),
        mock.patch.object(triton, "obstacle", return_value=triton_obstacle),
    ):
        assert selection.default_name(torch.device("cuda", 0)) == chosen


def test_taking_triton_in_place_of_cuda_is_said_once_with_the_reason():
    with (
        mock.patch.object(cuda, "obstacle", return_value="the driver is from 2009"),
        mock.patch.multiple(triton, obstacle=lambda device: "", open=lambda device: "opened", create=True),
        pytest.warns(
            RuntimeWarning, match="triton backend, because cuda cannot run: the driver is from"
        ) as said,
    ):
        try:
            assert [selection.choose(torch.device("cuda", index)) for index in (0, 0, 1)] == ["opened"] * 3
        finally:
            selection.forget()
    assert len(said) == 1


@pytest.mark.slow
def test_info_follows_the_environment():
    result = python("-m", "fusednll", "info", FUSEDNLL_BACKEND="reference", FUSEDNLL_CPU_ISA="baseline")
    assert "CPU kernels: baseline" in result.stdout
    assert "cpu: uses reference" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["FUSEDNLL_BACKEND", "FUSEDNLL_CPU_ISA"])
def test_bad_environment_variable(variable):
    result = python("-m", "fusednll", "info", **{variable: "quantum"})
    assert result.returncode != 0
    assert variable in result.stderr.splitlines()[-1]


_SELF_CHECK = """
import runpy
from fusednll.cli import selfcheck
selfcheck.SIZES = 1, 1000, 2**15 + 3  # At its own largest size, the reference takes a minute.
runpy.run_module("fusednll", run_name="__main__")
"""


@pytest.mark.slow
def test_self_check():
    result = python("-c", _SELF_CHECK, "check")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "ok     cpu on cpu: nll of student_t" in result.stdout
