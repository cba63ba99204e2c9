"""The Triton kernels, on the tensors' device and its current stream. Triton is imported on first use."""

import torch

from fusednll import _native


def obstacle(device: torch.device) -> str:
    if device.type not in ("cuda", "cpu"):
        return f"the tensors are on {device}"
    try:
        import triton
    except ImportError as error:
        return f"Triton is not installed ({error})"
    if tuple(map(int, triton.__version__.split(".")[:2])) < (3, 6):
        return f"it needs Triton 3.6 or newer, not {triton.__version__}"
    from fusednll.backends.triton.language import INTERPRETED

    if INTERPRETED:
        return "" if device.type == "cpu" else "Triton's interpreter takes only CPU tensors"
    if device.type == "cpu":
        return "the tensors are on the CPU, and TRITON_INTERPRET=1 was not set when Triton was imported"
    if not torch.version.hip and torch.cuda.get_device_capability(device) < (7, 0):
        return f"Triton does not support the {torch.cuda.get_device_name(device)}"
    try:
        triton.runtime.driver.active.get_current_target()
    except Exception as error:  # It builds its driver with the system's C compiler, which fails in many ways.
        return f"Triton cannot load its driver ({error})"
    return ""


def open(device: torch.device) -> _native.Backend:
    from fusednll.backends.gpu.driver import Driver
    from fusednll.backends.triton.kernels import InterpretedKernels, TritonKernels

    if device.type == "cpu":
        return _native.GpuBackend(InterpretedKernels())
    return _native.GpuBackend(TritonKernels(device, None if torch.version.hip else Driver(device.index)))
