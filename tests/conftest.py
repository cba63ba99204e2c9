"""One suite for every backend: a test that takes `backend` or `kernel` runs on each that this machine has."""

import importlib.util
import os
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# Another build of the native module, such as the sanitized one with the CUDA emulator.
if path := os.environ.get("FUSEDNLL_TEST_NATIVE"):
    spec = importlib.util.spec_from_file_location("fusednll._native", path)
    sys.modules["fusednll._native"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["fusednll._native"])

from tests.support.backends import CPU_KERNELS, KERNELS, REFERENCE
from tests.support.compilers import environment  # noqa: F401

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=KERNELS, ids=str)
def kernel(request):
    """Each backend with kernels, switched on. Put tensors on `kernel.device`."""
    with request.param.active():
        yield request.param


@pytest.fixture(params=[*KERNELS, REFERENCE], ids=str)
def backend(request):
    """The same, and the reference too."""
    with request.param.active():
        yield request.param


@pytest.fixture(params=CPU_KERNELS, ids=str)
def cpu_kernel(request):
    """The CPU backend, with each instruction set."""
    with request.param.active():
        yield request.param


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The folder of compiled kernels, which does not exist yet."""
    monkeypatch.setenv("FUSEDNLL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
