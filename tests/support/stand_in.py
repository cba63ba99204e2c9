"""Makes the cuda backend take CPU tensors, with something else in the GPU's place."""

import contextlib
from unittest import mock

import torch

from fusednll import _native
from fusednll.backends import cuda, selection
from fusednll.backends.gpu.kernels import Kernels


class UnrunKernels(Kernels):
    """Notes the kinds that the CUDA kernel would be compiled for, and its launches."""

    def __init__(self, driver=None):
        super().__init__(torch.device("cpu"), driver)
        self.kinds, self.launch = [], mock.Mock()

    def load(self, kinds):
        self.kinds += kinds
        return [self.launch] * len(kinds)


@contextlib.contextmanager
def standing_in_for_the_gpu(kernels):
    """For the whole process, since backward may run on another thread. CPU tensors take it by default."""
    backend = _native.GpuBackend(kernels)
    with (
        mock.patch.multiple(cuda, obstacle=lambda device: "", open=lambda device: backend),
        mock.patch.dict(selection.PREFERRED, cpu=("cuda",)),
    ):
        selection.forget()
        try:
            yield backend
        finally:
            selection.forget()
