"""Distributions that release 0.1 pickled name this class. Opening one turns it into parts of a head."""

from functools import partial
from typing import Any, NamedTuple


class Packing(NamedTuple):
    split: partial[Any]  # Of torch.chunk or torch.unbind.
    slots: dict[int, int]  # From each part's index to the parameter that it is.
