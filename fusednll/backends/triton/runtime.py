"""Starts the kernels: on a GPU, or on the host under Triton's interpreter."""

import threading

import numpy as np
import torch
import triton

from fusednll._native import Plan
from fusednll.backends import errors
from fusednll.backends.interface import Recheck
from fusednll.backends.triton.language import INTERPRETED
from fusednll.backends.triton.launches import OPTIONS, Launch, launches
from fusednll.core.call import Call, Gradients

# The interpreter keeps the current block, and its patches to Triton, in globals.
_interpreter_lock = threading.Lock()


def obstacle(device: torch.device) -> str:
    if tuple(map(int, triton.__version__.split(".")[:2])) < (3, 6):
        return f"it needs Triton 3.6 or newer, not {triton.__version__}"
    if INTERPRETED:
        return ""
    if device.type == "cpu":
        return "the tensors are on the CPU, and TRITON_INTERPRET=1 was not set when Triton was imported"
    if not torch.version.hip and torch.cuda.get_device_capability(device) < (7, 0):
        return f"Triton does not support the {torch.cuda.get_device_name(device)}"
    try:
        triton.runtime.driver.active.get_current_target()
    except Exception as error:  # It builds its driver with the system's C compiler, which fails in many ways.
        return f"Triton cannot load its driver ({error})"
    return ""


def _start(queue: list[Launch]) -> None:
    for kernel, blocks, arguments in queue:
        kernel[(blocks,)](*arguments, **OPTIONS)


def run(
    call: Call, plan: Plan, loss: torch.Tensor | None, gradients: Gradients, recheck: Recheck | None
) -> None:
    device = plan.device
    with torch.cuda.device(-1 if device.index is None else device.index):
        flag = None if loss is None or call.quiet else errors.flag(device)
        queue = launches(call, plan, loss, gradients, recheck, flag)
        if not INTERPRETED:
            _start(queue)
            return
        with _interpreter_lock, np.errstate(all="ignore"):
            _start(queue)
            if flag is not None and (code := errors.take_pending()):
                raise ValueError(errors.describe(code))
