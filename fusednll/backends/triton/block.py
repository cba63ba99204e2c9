"""One block of the matrix: read a tile, evaluate it, write or sum it. csrc/cuda/block.cuh is its counterpart.

A tile has one dimension, in which its rows follow each other, `span` elements to each. That number is a
run-time value, so other sizes need no other kernel.
"""

from typing import NamedTuple

import triton.language as tl

from fusednll.backends.triton.access import Tile
from fusednll.backends.triton.language import device_function, known, log2
from fusednll.backends.triton.operands import read_again, read_ends, read_for_block, write_elementwise
from fusednll.backends.triton.steps import outputs_of, run_steps
from fusednll.backends.triton.sums import (
    accumulate,
    emit_columns_and_totals,
    emit_rows,
    empty_sum,
    finish_sums,
)
from fusednll.backends.triton.words import size


class Block(NamedTuple):
    number: tl.tensor
    row_block: tl.tensor
    column_block: tl.tensor
    row_begin: tl.tensor
    row_end: tl.tensor
    column_begin: tl.tensor
    columns: tl.tensor
    span: tl.tensor
    span_bits: tl.tensor


@device_function
def find_block(words: tl.tuple, kind: tl.constexpr, block: tl.tensor) -> Block:
    one = tl.full((), 1, kind.index)
    if kind.walk == "flat":
        row_block, row_begin, row_end = one - 1, one - 1, one
        span_bits = tl.full((), log2(kind.tile), kind.index)
    else:
        row_block = block // size(words, kind, "column_blocks")
        row_begin = row_block * size(words, kind, "block_rows")
        row_end = tl.minimum(row_begin + size(words, kind, "block_rows"), size(words, kind, "rows"))
        span_bits = size(words, kind, "width_bits") + log2(kind.pack)
    column_block = block - row_block * size(words, kind, "column_blocks")
    column_begin = column_block * size(words, kind, "block_columns")
    columns = tl.minimum(size(words, kind, "block_columns"), size(words, kind, "columns") - column_begin)
    return Block(
        block, row_block, column_block, row_begin, row_end, column_begin, columns, one << span_bits, span_bits
    )


@device_function
def _pieces(kind: tl.constexpr, block: Block, row: tl.tensor, past: tl.tensor, in_rows: tl.tensor) -> Tile:
    """The elements `past` the block's first column whose whole piece is in the block.

    Those before the block have wrapped around to huge numbers.
    """
    first = past - (tl.arange(0, kind.tile) % kind.piece).to(kind.index)
    whole = in_rows & (first < block.columns) & (first + kind.piece <= block.columns)
    return Tile(row, block.column_begin + past, tl.max_constancy(whole, known(kind.piece)))


@device_function
def _step(
    words: tl.tuple,
    kind: tl.constexpr,
    block: Block,
    row: tl.tensor,
    past: tl.tensor,
    has_ends: tl.tensor,
    values: tl.tuple,
    sums: tl.tuple,
) -> tl.tuple:
    """Whole pieces move in wide accesses. What is left at a row's ends goes one by one, in the same tile."""
    may_have_ends: tl.constexpr = kind.piece > 1 and kind.walk != "down columns"
    pieces = _pieces(kind, block, row, past, row < block.row_end)
    values = read_again(words, kind, "step", pieces, values)
    is_inside = pieces.mask
    if may_have_ends:  # noqa: SIM102 (one test is made at compile time, the other at run time)
        if has_ends:
            is_inside = (row < block.row_end) & (past < block.columns)
            values = read_ends(words, kind, Tile(row, pieces.column, is_inside & ~pieces.mask), values)

    registers = run_steps(words, kind, known(kind.passes[0].per_element), values, is_inside)
    results = outputs_of(kind, known(kind.passes[0]), registers, is_inside)

    write_elementwise(words, kind, pieces, results, True)
    if may_have_ends:  # noqa: SIM102
        if has_ends:
            write_elementwise(words, kind, Tile(row, pieces.column, is_inside & ~pieces.mask), results, False)
    return accumulate(kind, sums, results, is_inside)


@device_function
def run_block(words: tl.tuple, kind: tl.constexpr, block_number: tl.tensor) -> None:
    block = find_block(words, kind, block_number)
    position = tl.arange(0, kind.tile).to(kind.index)
    down, across = position >> block.span_bits, position & block.span - 1
    fixed = read_for_block(words, kind, _pieces(kind, block, down, across, tl.full((), True, tl.int1)))
    sums: tl.tuple = ()
    for output in tl.static_range(len(kind.outputs)):
        sums += (empty_sum(kind, output),)

    # Pieces start where the element's number, not its column, is a multiple of their length. So a contiguous
    # tensor keeps its wide accesses whatever the rows' length, and a row's first piece may start before it.
    excess = size(words, kind, "columns") % kind.piece
    reach = block.columns
    if kind.walk == "along rows":
        reach += tl.minimum(excess, 1) * (kind.piece - 1)

    top = block.row_begin
    while top < block.row_end:
        row = top + down
        of_rows = read_again(words, kind, "row", Tile(row, across, row < block.row_end), fixed)
        first = across - row * excess % kind.piece if kind.walk == "along rows" else across
        done = tl.full((), 0, kind.index)
        while done < reach:
            at_an_end = done + block.span > block.columns
            if kind.walk == "along rows":
                at_an_end |= done == 0
            sums = _step(words, kind, block, row, first + done, at_an_end & (excess != 0), of_rows, sums)
            done += block.span
        sums = emit_rows(words, kind, block, top, sums)
        top += tl.full((), kind.tile, kind.index) >> block.span_bits

    emit_columns_and_totals(words, kind, block, sums)
    finish_sums(words, kind, block)
