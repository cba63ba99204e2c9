"""Guesses the upstream gradient from the last two that backward saw. A guess affects speed, never results."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor

from fusednll import _native
from fusednll.backends.host_memory import HostBuffer
from fusednll.backends.interface import Recheck
from fusednll.core.call import Call

_KINDS = 128
_table = HostBuffer(2 * _KINDS, 1.0, torch.float64)
_rows = itertools.cycle(range(_KINDS))


class Forecast:
    """Two cells of the table, which backward fills in turn."""

    def __init__(self, table: Tensor) -> None:
        row = table.view(_KINDS, 2)[next(_rows)].fill_(1.0)
        self._cells = row.unbind()
        self._values: Any = row.numpy().data  # A memoryview, which is the quickest to index.
        self._observations = 0

    def guess(self) -> float:
        """NaN if the values disagree. Zero is no guess either: 0.0 == -0.0, but their products differ."""
        value = self._values[0]
        return value if value != 0 and (self._observations < 2 or value == self._values[1]) else math.nan

    def holds(self, upstream: Tensor, guess: float) -> bool:
        """Records the upstream gradient and compares it with the guess, on the host."""
        if not _native.is_readable(upstream):
            return False
        if upstream.ndim == 0:
            value = upstream.item()
        else:
            low, high = upstream.aminmax()
            value = low.item() if low.item() == high.item() else math.nan
        self._values[self._next_cell()] = value
        return value == guess

    def recheck(self, upstream: Tensor, guess: float) -> Recheck:
        """Leaves the same to the device."""
        if upstream.ndim > 0:
            low, high = upstream.aminmax()
            upstream = torch.where(low == high, low, math.nan)
        return Recheck(upstream, guess, self._cells[self._next_cell()])

    def _next_cell(self) -> int:
        self._observations += 1
        return (self._observations - 1) % 2


_forecasts: dict[object, Forecast] = {}


def forecast(call: Call, device: torch.device) -> Forecast | None:
    """The forecast for this kind of loss, whatever its shapes and its numeric options."""
    kind = call.family, call.reduction, call.dims, call.links, device
    found = _forecasts.get(kind)
    if found is None and (table := _table.get(device)) is not None:
        if len(_forecasts) >= _KINDS:
            _forecasts.clear()
        found = _forecasts[kind] = Forecast(table)
    return found
