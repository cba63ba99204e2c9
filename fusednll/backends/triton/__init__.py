"""The Triton kernels, on the tensors' device and its current stream. Triton is imported on first use."""

import functools
from types import ModuleType

import torch

from fusednll._native import Plan
from fusednll.backends.interface import GPU_ONE_PASS_FROM, Recheck
from fusednll.core.call import Call, Gradients

ONE_PASS_FROM = GPU_ONE_PASS_FROM
IS_ASYNCHRONOUS = True


@functools.cache
def _runtime() -> ModuleType:
    from fusednll.backends.triton import runtime

    return runtime


def obstacle(device: torch.device) -> str:
    if device.type not in ("cuda", "cpu"):
        return f"the tensors are on {device}"
    try:
        import triton  # noqa: F401
    except ImportError as error:
        return f"Triton is not installed ({error})"
    return _runtime().obstacle(device)


def run(
    call: Call, plan: Plan, loss: torch.Tensor | None, gradients: Gradients, recheck: Recheck | None = None
) -> None:
    _runtime().run(call, plan, loss, gradients, recheck)
