"""The CUDA kernel's source under g++ and its sanitizers. `python -m tests.emulator` builds and runs it."""

import ctypes
import os

import torch

from fusednll.backends.gpu.kernels import Kernels

LIBRARY = os.environ.get("FUSEDNLL_TEST_EMULATOR")


class EmulatedKernels(Kernels):
    def __init__(self):
        super().__init__(torch.device("cpu"), None)
        self._emulate = ctypes.CDLL(LIBRARY).emulate

    def load(self, kinds):
        return [self._launcher(bytes(kind)) for kind in kinds]

    def _launcher(self, kind):
        def launch(blocks, stream, words):
            self._emulate(kind, ctypes.c_int64(blocks), (ctypes.c_int64 * len(words))(*words))

        return launch
