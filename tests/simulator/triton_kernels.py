"""Runs the Triton kernels' sm_90 machine code on CPU tensors, in a process that does not interpret Triton."""

import contextlib
import functools
import struct

import torch
from triton.backends.compiler import GPUTarget

from fusednll.backends.gpu.driver import Driver
from fusednll.backends.triton.kernels import TiledKernels, compile_kernel
from fusednll.backends.triton.kind import describe_kind
from tests.simulator.driver import SimulatedLibrary
from tests.simulator.machine import Kernel
from tests.support.stand_in import standing_in_for_the_gpu


@functools.cache
def _machine_code(kind):
    compiled = compile_kernel(kind, GPUTarget("cuda", 90, 32))
    kernel = Kernel(compiled.asm["cubin"], compiled.name)
    kernel.shared_bytes += compiled.metadata.shared
    return kernel


class _SimulatedKernels(TiledKernels):
    """Compiles only what is launched."""

    def __init__(self, library):
        super().__init__(torch.device("cpu"), Driver(0, library))
        self._library = library

    def load(self, kinds):
        return [functools.partial(self._launch, describe_kind(kind)) for kind in kinds]

    def _launch(self, kind, blocks, stream, words):
        parameters = struct.pack(f"{len(words)}q16x", *words)  # Triton adds two pointers, which are unused.
        self._library._run(_machine_code(kind), blocks, kind.threads, parameters)


@contextlib.contextmanager
def simulated_triton(sample=False):
    """As `tests.simulator.simulated`, with Triton's kernels in place of the CUDA ones."""
    library = SimulatedLibrary(sample)
    with standing_in_for_the_gpu(_SimulatedKernels(library)):
        yield library.launches
