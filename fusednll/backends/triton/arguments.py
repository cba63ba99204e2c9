"""What the kernels are told: the counterparts of csrc/core/formula.h and launch.h."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import triton.language as tl

from fusednll import _native

# A family's inputs are padded to this many sources. Its other slots follow.
PADDED_INPUTS = tl.constexpr(_native.MASK)


class Axes(NamedTuple):
    """Maps an index to an offset, innermost axis first. With no axes, every index has offset 0."""

    sizes: tuple[int, ...]  # Without the outermost, which no offset depends on.
    strides: tuple[int, ...]


class View(NamedTuple):
    """A tensor as a matrix."""

    data: Any  # A tensor, which a kernel sees as a pointer.
    rows: Axes
    columns: Axes


# Kernels are compiled for each value of this. It is not a tuple, which Triton would take apart.
@dataclass(frozen=True)
class Layout:
    """How the elements are walked, and what becomes of each output."""

    tile_rows: int
    tile_columns: int
    sums: tuple[str | None, ...]  # "none", "row", "column" or "total". None for an output that is not wanted.
    in_double: bool
    wide: bool  # Offsets take 64 bits.
