"""Reads and writes a tile of any dtype and strides, in place."""

from typing import NamedTuple

import triton.language as tl

from fusednll.backends.triton.arguments import Axes, View
from fusednll.backends.triton.language import INTERPRETED, device_function


class Tile(NamedTuple):
    row: tl.tensor  # Of shape (tile rows, 1).
    column: tl.tensor  # Of shape (1, tile columns).
    row_end: tl.tensor
    column_end: tl.tensor


@device_function
def inside(tile: Tile) -> tl.tensor:
    return (tile.row < tile.row_end) & (tile.column < tile.column_end)


@device_function
def decode(stored: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    if INTERPRETED and stored.dtype == tl.bfloat16:  # The interpreter's own conversion loses subnormals.
        stored = (stored.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    return stored.to(dtype)


@device_function
def _encode(value: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    if dtype != tl.float64:
        value = value.to(tl.float32)
    if INTERPRETED and dtype == tl.bfloat16:  # The interpreter's own conversion truncates.
        bits = value.to(tl.uint32, bitcast=True).to(tl.int64)
        nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        value = tl.where(value == value, nearest_even, 0x7FC0).to(tl.uint16).to(dtype, bitcast=True)
    return value.to(dtype)


@device_function
def _offset(axes: Axes, index: tl.tensor) -> tl.tensor:
    offset = 0
    for axis in tl.static_range(len(axes.sizes)):
        offset += index % axes.sizes[axis] * axes.strides[axis]
        index = index // axes.sizes[axis]
    return offset + index * axes.strides[len(axes.sizes)]


@device_function
def _locate(view: View, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    pointer = view.data
    if len(view.rows.strides) > 0:
        pointer = pointer + _offset(view.rows, row)
    if len(view.columns.strides) > 0:
        pointer = pointer + _offset(view.columns, column)
    return pointer


@device_function
def load(view: View, tile: Tile, dtype: tl.constexpr, masked: tl.constexpr) -> tl.tensor:
    """The result broadcasts to the tile. Places outside the matrix hold 1, which no formula minds."""
    pointer = _locate(view, tile.row, tile.column)
    if not masked or len(view.rows.strides) + len(view.columns.strides) == 0:
        value = decode(tl.load(pointer), dtype)
    else:
        if len(view.rows.strides) == 0:
            mask = tile.column < tile.column_end
        elif len(view.columns.strides) == 0:
            mask = tile.row < tile.row_end
        else:
            mask = inside(tile)
        value = tl.where(mask, decode(tl.load(pointer, mask), dtype), 1.0)
    return value


@device_function
def store(view: View, row: tl.tensor, column: tl.tensor, value: tl.tensor, mask: tl.tensor) -> None:
    """`mask` may be None."""
    pointer = tl.broadcast_to(_locate(view, row, column), value.shape)
    tl.store(pointer, _encode(value, view.data.dtype.element_ty), mask)
