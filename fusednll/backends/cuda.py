"""The CUDA C++ kernels, on the tensors' device and its current stream."""

import math

import torch

from fusednll import _native
from fusednll.backends import errors
from fusednll.backends.interface import GPU_ONE_PASS_FROM, Recheck, allocate_partials
from fusednll.core.call import Call, Gradients

ONE_PASS_FROM = GPU_ONE_PASS_FROM
IS_ASYNCHRONOUS = True


def obstacle(device: torch.device) -> str:
    if not _native.cuda_architectures:
        return "the CUDA kernels were not built, because nvcc was not found at install"
    if device.type != _native.cuda_device_type:
        return f"the tensors are on {device}"
    if torch.version.hip:
        return "this torch is built for ROCm"
    index = _index(device)
    with torch.cuda.device(index):
        reason = _native.cuda_obstacle(index)
    return reason and f"{reason} (built for {_native.cuda_architectures})"


def _index(device: torch.device) -> int:
    """-1, which torch's device guard ignores, for the emulator's CPU tensors."""
    return -1 if device.index is None else device.index


def run(
    call: Call,
    plan: _native.Plan,
    loss: torch.Tensor | None,
    gradients: Gradients,
    recheck: Recheck | None = None,
) -> None:
    index = _index(plan.device)
    with torch.cuda.device(index):
        flag = None if loss is None or call.quiet else errors.flag(plan.device)
        _native.run_cuda(
            plan,
            loss,
            gradients,
            allocate_partials,
            index,
            torch._C._cuda_getCurrentRawStream(index) if index >= 0 else 0,
            0 if flag is None else flag.data_ptr(),
            *((recheck.upstream, recheck.guess, recheck.seen.data_ptr()) if recheck else (None, math.nan, 0)),
        )
