"""What the kernels are told: the counterparts of csrc/core/formula.h and launch.h."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import triton.language as tl

from fusednll import _native

# Sources are numbered as in the plan: a family's inputs from 0, and then these.
MASK, WEIGHT, TOTAL_WEIGHT, UPSTREAM = map(tl.constexpr, range(_native.MASK, _native.SOURCE_COUNT))


class Axes(NamedTuple):
    """Maps an index to an offset, innermost axis first. With no axes, every index has offset 0."""

    sizes: tuple[int, ...]  # Without the outermost, which no offset depends on.
    strides: tuple[int, ...]


class View(NamedTuple):
    """A tensor as a matrix."""

    data: Any  # A tensor, which a kernel sees as a pointer.
    rows: Axes
    columns: Axes


# Kernels are compiled for each value of the next two, so neither holds a size or a float.
# They are not tuples, which Triton would take apart.
@dataclass(frozen=True)
class Formula:
    """What is computed for each element."""

    parameters: int
    constant: str
    has_scalar: bool
    links: tuple[str, ...]
    has_floor: tuple[bool, ...]
    ignore_nan: bool
    given: tuple[bool, ...]  # For each source.
    error_codes: tuple[int, ...]  # What a negative value in each source reports, or 0 where it is allowed.
    drop_in: bool
    finite_inputs: bool


@dataclass(frozen=True)
class Layout:
    """How the elements are walked, and what becomes of each output."""

    tile_rows: int
    tile_columns: int
    sums: tuple[str | None, ...]  # "none", "row", "column" or "total". None for an output that is not wanted.
    in_double: bool
    wide: bool  # Offsets take 64 bits.
