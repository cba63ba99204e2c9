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


class _SimulatedKernels(CudaKernels):
    def __init__(self, library, sample, deferred):
        super().__init__(torch.device("cpu"), Driver(0, library))
        self._library, self._sample, self._deferred = library, sample, deferred

    def load(self, kinds):
        load = super().load
        if not self._deferred:
            return load(kinds)
        return [self._library.defer(lambda kind=kind: load([kind])[0]) for kind in kinds]

    def allocate(self, doubles, zeroed):
        """Statistics that no sampled block writes must not send a later launch on a detour."""
        workspace = super().allocate(doubles, zeroed)
        if self._sample:
            floats = (ctypes.c_float * (2 * doubles)).from_address(workspace.data_ptr())
            np.frombuffer(floats, np.float32)[2 * zeroed :] = 1  # Not by torch, whose launches tests count.
        return workspace


@contextlib.contextmanager
def simulated_driver(sample=False, deferred=False):
    """As `simulated`, for a test that watches or steers the driver. Kernels load when they would on a GPU."""
    library = SimulatedLibrary(sample)
    with standing_in_for_the_gpu(_SimulatedKernels(library, sample, deferred)):
        yield library


@contextlib.contextmanager
def simulated(sample=False):
    """CPU tensors take the cuda backend. Yields the list of launches, which grows.

    A kernel compiles only if it is launched, since each takes about a second.
    With `sample`, a few blocks of each run, their counts are scaled to the grid, and results are undefined.
    """
    with simulated_driver(sample, deferred=True) as library:
        yield library.launches
