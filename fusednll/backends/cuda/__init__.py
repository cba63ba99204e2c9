"""The CUDA C++ kernels, each compiled for its kind of call, on the tensors' device and its current stream."""

import torch

from fusednll import _native
from fusednll.backends.cuda.kernels import CudaKernels
from fusednll.backends.gpu.driver import Driver


def _kernels(device: torch.device) -> CudaKernels:
    return CudaKernels(device, Driver(device.index))


def obstacle(device: torch.device) -> str:
    if device.type != "cuda":
        return f"the tensors are on {device}"
    if torch.version.hip:
        return "this torch is built for ROCm"
    try:
        _kernels(device)
    except (ImportError, OSError, RuntimeError) as error:
        return f"it needs NVIDIA's driver, NVRTC and the cuda-bindings package ({error})"
    return ""


def open(device: torch.device) -> _native.Backend:
    return _native.GpuBackend(_kernels(device))
