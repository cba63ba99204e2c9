"""Guesses the upstream gradient from the last two that backward saw. A guess affects speed, never results."""

import functools
import itertools
import math

import torch
from torch import Tensor

from fusednll.backends.host_memory import HostBuffer
from fusednll.backends.interface import Recheck
from fusednll.call import Call

_KINDS = 128
_table = HostBuffer(2 * _KINDS, 1.0, torch.float64)
_rows = itertools.cycle(range(_KINDS))


class Forecast:
    """Two cells of the table, which backward kernels fill in turn."""

    def __init__(self, table: Tensor) -> None:
        row = table.view(_KINDS, 2)[next(_rows)].fill_(1.0)
        self._cells = row.unbind()
        self._values = row.numpy().data
        self._observations = 0

    def guess(self) -> float:
        """NaN if the values disagree. Zero is no guess either: 0.0 == -0.0, but their products differ."""
        value = self._values[0]
        return value if value != 0 and (self._observations < 2 or value == self._values[1]) else math.nan

    def recheck(self, upstream: Tensor, guess: float) -> Recheck:
        if upstream.ndim > 0:
            low, high = upstream.aminmax()
            upstream = torch.where(low == high, low, math.nan)
        self._observations += 1
        return Recheck(upstream, guess, self._cells[(self._observations - 1) % 2])


@functools.lru_cache(maxsize=_KINDS)
def _forecast(kind: object, table: Tensor) -> Forecast:
    return Forecast(table)


def forecast(call: Call, device: torch.device) -> Forecast | None:
    """The forecast for this kind of loss, whatever its shapes and its numeric options."""
    table = _table.get(device)
    return None if table is None else _forecast((call.family, call.reduction, call.dims, call.links), table)
