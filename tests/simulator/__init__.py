"""Runs the cuda backend's real sm_90 machine code on CPU tensors.

Everything is as on a GPU, from the kind of call through NVRTC and the disk cache to the driver's launch. Only
the driver is a stand-in, which hands the code to an interpreter.
"""

import contextlib
import ctypes

import numpy as np
import torch

from fusednll.backends.cuda.kernels import CudaKernels
from fusednll.backends.gpu.driver import Driver
from tests.simulator.cubin import nvdisasm
from tests.simulator.driver import SimulatedLibrary
from tests.support.stand_in import standing_in_for_the_gpu


def obstacle():
    """Why it cannot run here, or ""."""
    if torch.version.cuda is None or nvdisasm() is None:
        return "the simulator needs the NVRTC and the Triton that a CUDA build of torch brings"
    return ""


class _SampledKernels(CudaKernels):
    def allocate(self, doubles, zeroed):
        """Statistics that no sampled block writes must not send a later launch on a detour."""
        workspace = super().allocate(doubles, zeroed)
        floats = (ctypes.c_float * (2 * doubles)).from_address(workspace.data_ptr())
        np.frombuffer(floats, np.float32)[2 * zeroed :] = 1  # Not by torch, whose launches some tests count.
        return workspace


@contextlib.contextmanager
def simulated_driver(sample=False):
    """As `simulated`, for a test that also watches or steers the driver."""
    library = SimulatedLibrary(sample)
    kernels = (_SampledKernels if sample else CudaKernels)(torch.device("cpu"), Driver(0, library))
    with library.watching(), standing_in_for_the_gpu(kernels):
        yield library


@contextlib.contextmanager
def simulated(sample=False):
    """CPU tensors take the cuda backend. Yields the list of launches, which grows.

    With `sample`, a few blocks of each run, their counts are scaled to the grid, and results are undefined.
    """
    with simulated_driver(sample) as library:
        yield library.launches
