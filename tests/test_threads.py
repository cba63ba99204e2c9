"""The CPU kernels run on torch's threads, and bring none of their own."""

import ctypes.util
import os
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

import fusednll as fn
from fusednll import _native
from fusednll.core import internals


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def loss_and_callers_share():
    """The share is of the process's processor time, which other work on the machine does not change."""
    x = torch.linspace(1, 2, 1 << 21, dtype=torch.float64)
    with fn.backend("cpu"):
        fn.nll(fn.Gamma(x, x), x)
        own, everyones = time.thread_time(), time.process_time()
        loss = fn.nll(fn.Gamma(x, x), x)
    return loss, (time.thread_time() - own) / (time.process_time() - everyones)


def test_work_is_shared_if_there_is_a_runtime_and_has_the_same_bits_if_not(two_threads):
    shared, share = loss_and_callers_share()
    assert share < 0.8
    try:
        assert _native.share_threads_of(os.fsencode(np.random.mtrand.__file__)) == b""
        assert loss_and_callers_share()[0] == shared
    finally:
        _native.share_threads_of(os.fsencode(internals.NATIVE_LIBRARY))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("preloaded", [None, "omp"])
def test_no_runtime_or_thread_is_added_to_torchs(preloaded):
    environment = dict(os.environ)
    if preloaded:
        if not (library := ctypes.util.find_library(preloaded)):
            pytest.skip("needs LLVM's OpenMP runtime")
        environment["LD_PRELOAD"] = f"{environment.get('LD_PRELOAD', '')} {library}"
    script = r"""
import os, re, numpy, scipy.special, torch

def state():
    runtimes = set(re.findall(r"\S*/lib[gi]?omp[^/\s]*$", open("/proc/self/maps").read(), re.MULTILINE))
    return runtimes, set(os.listdir("/proc/self/task"))

torch.set_num_threads(2)
x = torch.rand(1 << 18).exp()
before = state()
import fusednll as fn
assert os.path.realpath(fn.core.threads.OPENMP_RUNTIME) in before[0]
fn.poisson_nll_loss(x, x)
assert state() == before, (before, state())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
