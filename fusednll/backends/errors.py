"""Values outside a family's domain: raised at once on the CPU, and by the next call on a GPU."""

import itertools

import torch

from fusednll import _native
from fusednll.backends.host_memory import HostBuffer
from fusednll.core.call import source_names
from fusednll.families import FAMILIES

# Kernels write the first cell, and only when they find something. The reference must rewrite a cell whatever
# it finds, so it takes the others in turn lest a good verdict on another stream erase a bad one.
_CELLS = 64
_flags = HostBuffer(_CELLS, 0, torch.int32)
_reference_cells = itertools.cycle(range(1, _CELLS))
_views: dict[str, memoryview] = {}
_CLEAR = bytes(4 * _CELLS)


def code(family: str, name: str) -> int:
    """As `error_code` in csrc/core/formula.h."""
    return 1 + _native.families.index(family) * _native.MAX_SLOTS + source_names(family).index(name)


def describe(error_code: int) -> str:
    family, source = divmod(error_code - 1, _native.MAX_SLOTS)
    name = source_names(_native.families[family])[source]
    return FAMILIES[_native.families[family]].domains[name].complaint(name)


def flag(device: torch.device) -> torch.Tensor | None:
    """Host memory whose first int32 a kernel sets to an error code."""
    cells = _flags.get(device)
    if cells is not None and device.type not in _views:
        _views[device.type] = cells.numpy().data
    return cells


def report(culprit: torch.Tensor, family: str, names: list[str]) -> None:
    """Takes the reference's verdict: a scalar that is 0, or counts back to the name at fault."""
    raise_pending()
    if not culprit.is_cuda:
        if found := int(culprit.item()):
            raise ValueError(describe(code(family, names[-found])))
    elif (cells := flag(culprit.device)) is not None:
        # The device reads the cell and keeps what it holds, because a replayed graph always has the same one.
        cell = cells.narrow(0, next(_reference_cells), 1)
        value = cell.to(culprit.device, non_blocking=True)
        for number, name in enumerate(reversed(names), 1):
            value.masked_fill_(culprit == number, code(family, name))
        cell.copy_(value, non_blocking=True)


def take_pending() -> int:
    """An error code that a kernel has left, or 0. Clears it."""
    for view in _views.values():
        if view.tobytes() != _CLEAR:
            found = max(view)
            view.cast("B")[:] = _CLEAR
            return found
    return 0


def raise_pending() -> None:
    if _views and (found := take_pending()):
        raise ValueError(
            f"{describe(found)}. This stems from an earlier fusednll call on the GPU, whose loss is NaN."
        )


def check_errors() -> None:
    """Waits for the GPUs in use, then raises the `ValueError` that an earlier call has left, if any."""
    if torch.cuda.is_initialized():
        for device in range(torch.cuda.device_count()):
            if torch._C._cuda_hasPrimaryContext(device):  # type: ignore[attr-defined]
                torch.cuda.synchronize(device)
    raise_pending()
