"""The vectorised C++ kernels, on torch's threads."""

import os

import torch

from fusednll import _native
from fusednll.backends import errors
from fusednll.backends.interface import Recheck, allocate_partials
from fusednll.core.call import Call, Gradients

ONE_PASS_FROM = 0  # Even at one element, checking a guess is quicker than planning a second pass.
IS_ASYNCHRONOUS = False


def _choose_instruction_set() -> int:
    name = os.environ.get("FUSEDNLL_CPU_ISA") or _native.instruction_sets[0]
    if name not in _native.instruction_sets:
        raise ValueError(
            f"FUSEDNLL_CPU_ISA is {name!r}, but this processor has only {_native.instruction_sets}"
        )
    return _native.instruction_sets.index(name)


instruction_set = _choose_instruction_set()  # An index into _native.instruction_sets.


def obstacle(device: torch.device) -> str:
    return "" if device.type == "cpu" else f"the tensors are on {device}"


def run(
    call: Call,
    plan: _native.Plan,
    loss: torch.Tensor | None,
    gradients: Gradients,
    recheck: Recheck | None = None,
) -> None:
    # A new thread does not inherit torch's thread count, so it is passed every time.
    code = _native.run_cpu(plan, loss, gradients, allocate_partials, instruction_set, torch.get_num_threads())
    if code and loss is not None and not call.quiet:
        raise ValueError(errors.describe(code))
