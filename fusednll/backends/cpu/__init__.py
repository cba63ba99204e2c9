"""The vectorised C++ kernels, on torch's threads."""

import os

import torch

from fusednll import _native
from fusednll.backends.cpu import joined
from fusednll.custom import cpu_loops


def _choose_instruction_set() -> int:
    name = os.environ.get("FUSEDNLL_CPU_ISA") or _native.instruction_sets[0]
    if name not in _native.instruction_sets:
        raise ValueError(
            f"FUSEDNLL_CPU_ISA is {name!r}, but this processor has only {_native.instruction_sets}"
        )
    return _native.instruction_sets.index(name)


instruction_set = _choose_instruction_set()  # An index into _native.instruction_sets.
# So many elements take about as long as compiling a joined loop does, so a short run never waits for one.
join_from = 1 << 30


def obstacle(device: torch.device) -> str:
    return "" if device.type == "cpu" else f"the tensors are on {device}"


def open(device: torch.device) -> _native.CpuBackend:
    backend = _native.CpuBackend(device, cpu_loops.load, joined.load)
    backend.instruction_set, backend.join_from = instruction_set, join_from
    return backend
