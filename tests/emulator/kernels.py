"""The CUDA kernel's source under g++ and its sanitizers. `python -m tests.emulator` builds and runs it."""

import ctypes
import os

import pytest
import torch

from fusednll import _native
from fusednll.backends.gpu.kernels import Kernels

LIBRARY = os.environ.get("FUSEDNLL_TEST_EMULATOR")


class EmulatedKernels(Kernels):
    def __init__(self):
        super().__init__(torch.device("cpu"), None)
        self._emulate = ctypes.CDLL(LIBRARY).emulate

    def load(self, kinds):
        return [self._launcher(kind) for kind in kinds]

    def _launcher(self, kind):
        passes = kind.passes
        if not {name for each in passes for name in each.names} <= {*_native.families, *_native.stages}:
            pytest.skip("the emulator has only the families that are built in")
        described = bytes(kind), b"".join(map(bytes, passes)), len(passes)

        def launch(blocks, stream, words):
            self._emulate(*described, ctypes.c_int64(blocks), (ctypes.c_int64 * len(words))(*words))

        return launch
