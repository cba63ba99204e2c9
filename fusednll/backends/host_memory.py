"""Small host buffers that kernels write and the host reads without synchronising."""

import itertools
import os

import torch


class HostBuffer:
    """One tensor for each device type, pinned for a GPU. Never freed: a CUDA graph may hold its address."""

    def __init__(self, size: int, value: float, dtype: torch.dtype) -> None:
        self._size, self._value, self._dtype = size, value, dtype
        self.tensors: dict[str, torch.Tensor] = {}
        self._inherited: list[torch.Tensor] = []
        os.register_at_fork(after_in_child=self._disown)

    def _disown(self) -> None:
        """In a forked child, pinned memory is not mapped, and freeing it would call the parent's driver."""
        self._inherited += self.tensors.values()
        self.tensors.clear()

    def get(self, device: torch.device) -> torch.Tensor | None:
        """None if it would have to be allocated during graph capture, which forbids that."""
        if device.type not in self.tensors:
            pinned = device.type == "cuda"
            if pinned and torch.cuda.is_current_stream_capturing():
                return None
            with torch.inference_mode(False):
                tensor = torch.full(
                    (self._size,), self._value, dtype=self._dtype, device="cpu", pin_memory=pinned
                )
            self.tensors.setdefault(device.type, tensor)
        return self.tensors[device.type]


_HISTORIES = 128  # More kinds of loss than this share cells, which only spoils their guesses.
_guesses = HostBuffer(2 * _HISTORIES, 1.0, torch.float64)
_rows = itertools.cycle(range(_HISTORIES))


def guess_cells(device: torch.device) -> int:
    """The address of two float64 ones, for kernels to record upstream gradients in. 0 if there are none."""
    table = _guesses.get(device)
    if table is None:
        return 0
    row = table.numpy().reshape(_HISTORIES, 2)[next(_rows)]
    row[:] = 1.0
    return row.ctypes.data
