"""Values outside a family's domain: raised at once on the CPU, and by the next call on a GPU."""

import itertools
import os

import torch

from fusednll import _native
from fusednll.backends.host_memory import HostBuffer
from fusednll.core import internals
from fusednll.families import FAMILIES

# Kernels write the first cell, and only when they find something. The reference must rewrite a cell whatever
# it finds, so it takes the others in turn lest a good verdict on another stream erase a bad one.
_CELLS = 64
_flags = HostBuffer(_CELLS, 0, torch.int32)
_reference_cells = itertools.cycle(range(1, _CELLS))
cells_by_device: dict[torch.device, memoryview] = {}  # The native engine reads it too.
_CLEAR = bytes(4 * _CELLS)

# A forked child has none of its parent's pinned memory, and none of its errors.
os.register_at_fork(after_in_child=cells_by_device.clear)


class DomainError(ValueError):
    """A value outside its domain. `argument` names the slot, for callers who know it by another name."""

    argument = ""

    def renamed(self, name: str) -> "DomainError":
        if name == self.argument:
            return self
        error = DomainError(str(self).replace(self.argument, name, 1))
        error.argument = name
        return error


def code(family: str, name: str) -> int:
    """As `error_code` in csrc/core/formula.h."""
    return 1 + _native.family_number(family) * _native.MAX_SLOTS + FAMILIES[family].slots.index(name)


def _error(error_code: int) -> DomainError:
    index, slot = divmod(error_code - 1, _native.MAX_SLOTS)
    family = FAMILIES[_native.family_name(index)]
    # "given" has no domains, and lends its slots to Categorical's probabilities and classes.
    name = "probs" if (family.name, slot) == ("given", 0) else family.slots[slot]
    error = DomainError(family.complaint(name))
    error.argument = name
    return error


def raise_error(error_code: int) -> None:
    raise _error(error_code)


def flag(device: torch.device) -> torch.Tensor | None:
    """Host memory whose first int32 a kernel sets to an error code."""
    cells = _flags.get(device)
    if cells is not None and device not in cells_by_device:
        cells_by_device[device] = cells.numpy().data
    return cells


def report(culprit: torch.Tensor, family: str, names: list[str]) -> None:
    """Takes the reference's verdict: a scalar that is 0, or counts back to the name at fault."""
    raise_pending()
    if not culprit.is_cuda:
        if found := int(culprit.item()):
            raise_error(code(family, names[-found]))
    elif (cells := flag(culprit.device)) is not None:
        # The device reads the cell and keeps what it holds, because a replayed graph always has the same one.
        cell = cells.narrow(0, next(_reference_cells), 1)
        value = cell.to(culprit.device, non_blocking=True)
        for number, name in enumerate(reversed(names), 1):
            value.masked_fill_(culprit == number, code(family, name))
        cell.copy_(value, non_blocking=True)


def take_pending() -> int:
    """An error code that a kernel has left, or 0. Clears it."""
    for view in list(cells_by_device.values()):  # Another thread may add a device.
        if view.tobytes() != _CLEAR:
            found = max(view)
            view.cast("B")[:] = _CLEAR
            return found
    return 0


def raise_pending() -> None:
    if found := take_pending():
        raise ValueError(
            f"{_error(found)}. This stems from an earlier fusednll call on the GPU, whose loss is NaN."
        )


def check_errors() -> None:
    """Waits for the GPUs in use, then raises the `ValueError` that an earlier call has left, if any."""
    if torch.cuda.is_initialized():
        for device in range(torch.cuda.device_count()):
            if internals.has_cuda_context(device):
                torch.cuda.synchronize(device)
    raise_pending()
