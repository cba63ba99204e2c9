"""A block that takes a row program's rows through all their passes. csrc/gpu/rows.h says when it does.

A tile's elements are ordered by piece, then thread, then place in the piece, which is how Triton deals out a
tile that it reads in such pieces. All of a thread's are in one row. So what is the same along a row has just
one value for each thread, and a row's sum crosses threads only in its last few additions.
"""

import triton
import triton.language as tl

from fusednll.backends.triton.access import Tile
from fusednll.backends.triton.block import Block, find_block
from fusednll.backends.triton.kind import Kind
from fusednll.backends.triton.language import device_function, known, log2
from fusednll.backends.triton.operands import read_again, read_for_block, write_elementwise
from fusednll.backends.triton.passes import NO_REGISTER, Pass
from fusednll.backends.triton.steps import outputs_of, run_steps
from fusednll.backends.triton.sums import (
    add,
    add_pairs,
    emit_columns_and_totals,
    finish_sums,
    nothing,
    terms_inside,
    write_result,
)


@triton.constexpr_function
def _is_summed(kind: Kind, own: Pass, output: int) -> bool:
    return own.outputs[output] != NO_REGISTER.value and (
        not own.is_last or kind.outputs[output].sum != "none"
    )


@device_function
def _row_and_lane(kind: tl.constexpr, thread: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Which of a tile's rows a thread takes, and which of that row's threads it is."""
    rows: tl.constexpr = kind.threads // kind.row_threads
    if kind.across:
        row, lane = thread % rows, thread // rows
    else:
        row, lane = thread // kind.row_threads, thread % kind.row_threads
    return row, lane


@device_function
def _pieces(kind: tl.constexpr, block: Block, top: tl.tensor, done: tl.tensor) -> Tile:
    """Of the rows from `top`, after `done` columns. A row is whole pieces long."""
    position = tl.arange(0, kind.tile).to(kind.index)
    piece = position // kind.piece
    down, lane = _row_and_lane(kind, piece % kind.threads)
    first = done + (piece // kind.threads * kind.row_threads + lane) * kind.piece
    is_inside = (top + down < block.row_end) & (first < block.columns)
    return Tile(top + down, first + position % kind.piece, tl.max_constancy(is_inside, known(kind.piece)))


@device_function
def _add_packs(kind: tl.constexpr, output: tl.constexpr, x: tl.tensor, is_inside: tl.tensor) -> tl.tensor:
    """Each thread's share of its row's sum."""
    x = terms_inside(kind, output, x, is_inside)
    for _ in tl.static_range(log2(kind.piece)):
        x = add_pairs(kind, output, tl.reshape(x, (x.shape[0] // 2, 2)), 1)
    for _ in tl.static_range(log2(kind.pack // kind.piece)):
        x = add_pairs(kind, output, tl.reshape(x, (2, x.shape[0] // 2)), 0)
    return x


@device_function
def _add_neighbour(
    kind: tl.constexpr, output: tl.constexpr, x: tl.tensor, distance: tl.constexpr
) -> tl.tensor:
    pairs = tl.reshape(x, (kind.threads // distance // 2, 2, distance))
    sums = add_pairs(kind, output, pairs, 1)
    return tl.reshape(tl.broadcast_to(sums[:, None, :], pairs.shape), x.shape)


@device_function
def _add_threads(kind: tl.constexpr, output: tl.constexpr, shares: tl.tensor) -> tl.tensor:
    """Gives each thread its row's sum."""
    nearest: tl.constexpr = kind.threads // kind.row_threads if kind.across else 1
    for bit in tl.static_range(log2(kind.row_threads)):
        shares = _add_neighbour(kind, output, shares, nearest << bit)
    return shares


@device_function
def _step(
    words: tl.tuple, kind: tl.constexpr, own: tl.constexpr, tile: Tile, registers: tl.tuple
) -> tuple[tl.tuple, tl.tuple]:
    """The registers after it, and for each output the threads' shares of its sum, or a placeholder."""
    registers = run_steps(words, kind, known(own.per_element), registers, tile.mask)
    results = outputs_of(kind, own, registers, tile.mask)
    if own.is_last:
        write_elementwise(words, kind, tile, results, True)
    shares: tl.tuple = ()
    for output in tl.static_range(len(results)):
        if _is_summed(kind, own, output):
            shares += (_add_packs(kind, output, results[output], tile.mask),)
        else:
            shares += (tl.full((), 0, tl.float64),)
    return registers, shares


@device_function
def _no_shares(kind: tl.constexpr) -> tl.tuple:
    shares: tl.tuple = ()
    for output in tl.static_range(len(kind.outputs)):
        shares += (nothing(kind, output, known(kind.threads)),)
    return shares


@device_function
def _add_shares(kind: tl.constexpr, own: tl.constexpr, old: tl.tuple, new: tl.tuple) -> tl.tuple:
    shares: tl.tuple = ()
    for output in tl.static_range(len(old)):
        if _is_summed(kind, own, output):
            shares += (add(kind, output, old[output], new[output].to(tl.float64)),)
        else:
            shares += (old[output],)
    return shares


@device_function
def _sweep(
    words: tl.tuple, kind: tl.constexpr, own: tl.constexpr, block: Block, top: tl.tensor, registers: tl.tuple
) -> tl.tuple:
    """Takes rows that are too long to hold through one pass. The later ones find them in the cache."""
    shares = _no_shares(kind)
    done = tl.full((), 0, kind.index)
    while done < block.columns:
        tile = _pieces(kind, block, top, done)
        stepped = _step(words, kind, own, tile, read_again(words, kind, "step", tile, registers))
        shares = _add_shares(kind, own, shares, stepped[1])
        done += kind.row_threads * kind.pack
    return shares


@device_function
def _statistics(kind: tl.constexpr, own: tl.constexpr, shares: tl.tuple) -> tl.tuple:
    statistics: tl.tuple = ()
    for output in tl.static_range(len(shares)):
        if _is_summed(kind, own, output):
            statistics += (_add_threads(kind, output, shares[output]).to(kind.dtype),)
    return statistics


@device_function
def _deliver(words: tl.tuple, kind: tl.constexpr, at: Tile, shares: tl.tuple, totals: tl.tuple) -> tl.tuple:
    """Writes the rows' sums, and returns the running totals."""
    updated: tl.tuple = ()
    for output in tl.static_range(len(totals)):
        total = totals[output]
        if kind.outputs[output].sum == "row":
            write_result(words, kind, output, at, _add_threads(kind, output, shares[output].to(tl.float64)))
        elif kind.outputs[output].sum == "total":
            total = add(kind, output, total, shares[output].to(tl.float64))
        updated += (total,)
    return updated


@device_function
def _take_rows(
    words: tl.tuple, kind: tl.constexpr, block: Block, top: tl.tensor, fixed: tl.tuple, totals: tl.tuple
) -> tl.tuple:
    down, lane = _row_and_lane(kind, tl.arange(0, kind.threads).to(kind.index))
    row = top + down
    has_row = row < block.row_end
    registers = read_again(words, kind, "row", Tile(row, lane, has_row), fixed)
    if kind.holds_row:
        tile = _pieces(kind, block, top, tl.full((), 0, kind.index))
        registers = read_again(words, kind, "step", tile, registers)

    for index in tl.static_range(len(kind.passes)):
        registers = run_steps(words, kind, known(kind.passes[index].per_row), registers, has_row)
        if kind.holds_row:
            registers, shares = _step(words, kind, known(kind.passes[index]), tile, registers)
        else:
            shares = _sweep(words, kind, known(kind.passes[index]), block, top, registers)
        if not kind.passes[index].is_last:
            registers += _statistics(kind, known(kind.passes[index]), shares)
    return _deliver(words, kind, Tile(row, row, has_row & (lane == 0)), shares, totals)


@device_function
def run_whole_rows(words: tl.tuple, kind: tl.constexpr, block_number: tl.tensor) -> None:
    block = find_block(words, kind, block_number)
    top = block.row_begin
    fixed = read_for_block(words, kind, _pieces(kind, block, top, tl.full((), 0, kind.index)))
    totals = _no_shares(kind)
    while top < block.row_end:
        totals = _take_rows(words, kind, block, top, fixed, totals)
        top += kind.threads // kind.row_threads
    emit_columns_and_totals(words, kind, block, totals)
    finish_sums(words, kind, block)
