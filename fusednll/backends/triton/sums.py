"""Sums in a fixed order, in float64.

`tl.sum` adds in the order of its operand's register layout, which the compiler picks anew for each set of
wanted outputs. A sum of two has only one order, so longer ones are built from those.
"""

import triton
import triton.language as tl

from fusednll.backends.triton.access import Tile, inside, store
from fusednll.backends.triton.arguments import View
from fusednll.backends.triton.language import device_function, sum_along

# This many neighbours are added in the compute type first, because float64 is slow on most GPUs.
PACK = tl.constexpr(4)


@triton.constexpr_function
def _halvings(size: int, target: int) -> int:
    return (size // target).bit_length() - 1


@device_function
def _fold(x: tl.tensor, columns: tl.constexpr) -> tl.tensor:
    """Adds neighbouring columns until `columns` are left."""
    for _ in tl.static_range(_halvings(x.shape[1], columns)):
        x = sum_along(tl.reshape(x, (x.shape[0], x.shape[1] // 2, 2)), 2)
    return x


@device_function
def column_sums(x: tl.tensor) -> tl.tensor:
    return tl.trans(_fold(tl.trans(x), 1))


@device_function
def empty_sum(layout: tl.constexpr, output: tl.constexpr) -> tl.tensor:
    """An output's running sum. For one that is not summed it is a placeholder."""
    if layout.sums[output] == "column":
        running = tl.full((layout.tile_rows, layout.tile_columns), 0, tl.float64)
    else:
        running = tl.full((layout.tile_rows, layout.tile_columns // PACK), 0, tl.float64)
    return running


@device_function
def accumulate(
    running: tl.tensor,
    value: tl.tensor,
    tile: Tile,
    is_full: tl.tensor,
    layout: tl.constexpr,
    output: tl.constexpr,
) -> tl.tensor:
    if layout.sums[output] is not None and layout.sums[output] != "none":
        if not is_full:
            value = tl.where(inside(tile), value, 0.0)
        running += _fold(value, running.shape[1]).to(tl.float64)
    return running


@device_function
def emit_rows(view: View, running: tl.tensor, scale: tl.tensor, tile: Tile, part: tl.tensor) -> None:
    store(view, part, tile.row, _fold(running, 1) * scale, tile.row < tile.row_end)


@device_function
def emit_columns(view: View, running: tl.tensor, scale: tl.tensor, tile: Tile, part: tl.tensor) -> None:
    store(view, part, tile.column, column_sums(running) * scale, tile.column < tile.column_end)


@device_function
def emit_total(view: View, running: tl.tensor, scale: tl.tensor, part: tl.tensor) -> None:
    store(view, part, 0, column_sums(_fold(running, 1)) * scale, None)
