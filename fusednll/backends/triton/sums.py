"""Sums within a block and across blocks, in float64, in a fixed order and with no floating-point atomics.

`tl.sum` adds in the order of its operand's register layout, which the compiler picks anew for each set of
wanted outputs. A sum of two has only one order, so longer ones are built from those.

Where an output asks for it, "adding" takes the maximum, which passes over NaN.
"""

import triton
import triton.language as tl

from fusednll.backends.triton.access import Tile, write
from fusednll.backends.triton.kind import Kind
from fusednll.backends.triton.language import INTERPRETED, device_function, known, log2, sum_along
from fusednll.backends.triton.words import number, place, pointer, size


@triton.constexpr_function
def _has_sum(kind: Kind, way: str) -> bool:
    return way in [output.sum for output in kind.outputs]


@triton.constexpr_function
def _neutral(kind: Kind, output: int) -> float:
    return float("-inf") if kind.maxima[output] else 0.0


@device_function
def nothing(kind: tl.constexpr, output: tl.constexpr, length: tl.constexpr) -> tl.tensor:
    """Sums of no terms."""
    return tl.full((length,), _neutral(kind, output), tl.float64)


@device_function
def terms_inside(kind: tl.constexpr, output: tl.constexpr, x: tl.tensor, is_inside: tl.tensor) -> tl.tensor:
    if INTERPRETED and kind.maxima[output]:  # The interpreter's maximum keeps a NaN, or warns of it.
        is_inside &= x == x
    return tl.where(is_inside, x, _neutral(kind, output))


@device_function
def add(kind: tl.constexpr, output: tl.constexpr, x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.maximum(x, y) if kind.maxima[output] else x + y


@device_function
def add_pairs(kind: tl.constexpr, output: tl.constexpr, pairs: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return tl.max(pairs, axis) if kind.maxima[output] else sum_along(pairs, axis)


@device_function
def empty_sum(kind: tl.constexpr, output: tl.constexpr) -> tl.tensor:
    """An output's running sums: one for each column or else each piece of the tile, or a placeholder."""
    way: tl.constexpr = kind.outputs[output].sum
    return nothing(
        kind, output, 1 if way == "none" else kind.tile if way == "column" else kind.tile // kind.piece
    )


@device_function
def accumulate(kind: tl.constexpr, sums: tl.tuple, results: tl.tuple, is_inside: tl.tensor) -> tl.tuple:
    updated: tl.tuple = ()
    for output in tl.static_range(len(sums)):
        running = sums[output]
        if kind.outputs[output].sum != "none":
            terms = terms_inside(kind, output, results[output], is_inside)
            # A piece is added in the compute type, because float64 is slow on most GPUs.
            for _ in tl.static_range(log2(kind.tile // running.shape[0])):
                terms = add_pairs(kind, output, tl.reshape(terms, (terms.shape[0] // 2, 2)), 1)
            running = add(kind, output, running, terms.to(tl.float64))
        updated += (running,)
    return updated


@device_function
def _add_across(
    kind: tl.constexpr, output: tl.constexpr, x: tl.tensor, nearest: tl.tensor, group: tl.tensor
) -> tl.tensor:
    """Each value plus those in its group that are a multiple of `nearest` away. Both are powers of two."""
    distance = tl.cast(nearest, tl.int32)
    while distance < tl.cast(group, tl.int32):
        x = add(kind, output, x, tl.gather(x, tl.arange(0, x.shape[0]) ^ distance, 0))
        distance *= 2
    return x


@device_function
def _parts_and_results(words: tl.tuple, kind: tl.constexpr, way: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """How many blocks add to each result, and how many results there are."""
    down, across = size(words, kind, "row_blocks"), size(words, kind, "column_blocks")
    if way == "row":
        parts, results = across, size(words, kind, "rows")
    elif way == "column":
        parts, results = down, size(words, kind, "columns")
    else:
        parts, results = down * across, tl.full((), 1, kind.index)
    return parts, results


@device_function
def write_result(
    words: tl.tuple, kind: tl.constexpr, output: tl.constexpr, at: Tile, sums: tl.tensor
) -> None:
    if output == 0:
        sums *= number(words[place("loss_scale")], tl.float64)
    write(words, known(kind.outputs[output]), at, sums)


@device_function
def _emit(words: tl.tuple, kind: tl.constexpr, output: tl.constexpr, at: Tile, sums: tl.tensor) -> None:
    """Delivers a block's share. Here and below, a tile's rows are parts and its columns are results."""
    parts, results = _parts_and_results(words, kind, known(kind.outputs[output].sum))
    if parts == 1:
        write_result(words, kind, output, at, sums)
    else:
        partials = pointer(words[kind.outputs[output].partials], tl.float64)
        tl.store(partials + (at.row * results + at.column), sums, at.mask)


@device_function
def emit_rows(
    words: tl.tuple, kind: tl.constexpr, block: tl.tuple, top: tl.tensor, sums: tl.tuple
) -> tl.tuple:
    """Of the tile's rows from `top`. Returns the running sums for the next rows."""
    unfinished: tl.tuple = ()
    for output in tl.static_range(len(sums)):
        if kind.outputs[output].sum == "row":
            first = tl.arange(0, kind.tile // kind.piece).to(kind.index) * kind.piece
            row = top + (first >> block.span_bits)
            at = Tile(block.column_block, row, (first & block.span - 1 == 0) & (row < block.row_end))
            _emit(
                words, kind, output, at, _add_across(kind, output, sums[output], 1, block.span // kind.piece)
            )
            unfinished += (empty_sum(kind, output),)
        else:
            unfinished += (sums[output],)
    return unfinished


@device_function
def emit_columns_and_totals(words: tl.tuple, kind: tl.constexpr, block: tl.tuple, sums: tl.tuple) -> None:
    for output in tl.static_range(len(sums)):
        position = tl.arange(0, sums[output].shape[0]).to(kind.index)
        if kind.outputs[output].sum == "column":  # The block is one step wide.
            at = Tile(block.row_block, block.column_begin + position, position < block.columns)
            _emit(words, kind, output, at, _add_across(kind, output, sums[output], block.span, kind.tile))
        elif kind.outputs[output].sum == "total":
            at = Tile(block.number, position, position == 0)
            _emit(words, kind, output, at, _add_across(kind, output, sums[output], 1, position.shape[0]))


@device_function
def _arrives_last(ticket: tl.tensor, arrivals: tl.tensor) -> tl.tensor:
    """True in the last block to get here, which then sees all that the others wrote before."""
    tl.debug_barrier()  # One thread takes the ticket, after all have written.
    is_last = tl.atomic_add(ticket, 1, sem="acq_rel", scope="gpu") == arrivals.to(tl.int32) - 1
    tl.store(ticket, 0, is_last)  # For the next launch.
    return is_last


@device_function
def _add_partials(
    words: tl.tuple, kind: tl.constexpr, output: tl.constexpr, begin: tl.tensor, end: tl.tensor
) -> None:
    """Of results [begin, end). Which block does so depends on timing, but the order of the terms does not."""
    parts, results = _parts_and_results(words, kind, known(kind.outputs[output].sum))
    partials = pointer(words[kind.outputs[output].partials], tl.float64)
    # A lone block may add thousands of parts, so each thread has several loads in flight.
    length: tl.constexpr = 2 * kind.threads
    position = tl.arange(0, length).to(kind.index)
    width_bits = tl.full((), 0, kind.index)
    while (end - begin - 1 >> width_bits > 0) & (width_bits < log2(length)):
        width_bits += 1
    width = tl.full((), 1, kind.index) << width_bits

    while begin < end:
        result = begin + (position & width - 1)
        sums = nothing(kind, output, length)
        top = tl.full((), 0, kind.index)
        while top < parts:
            part = top + (position >> width_bits)
            wanted = (part < parts) & (result < end)
            at = partials + (part * results + result)
            terms = tl.load(at, wanted, _neutral(kind, output), cache_modifier=".cg")  # Not from a stale L1.
            sums = add(kind, output, sums, terms)
            top += tl.full((), length, kind.index) >> width_bits
        first = Tile(top, result, (position < width) & (result < end))
        write_result(words, kind, output, first, _add_across(kind, output, sums, width, length))
        begin += width


@device_function
def _finish(
    words: tl.tuple,
    kind: tl.constexpr,
    way: tl.constexpr,
    ticket: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
) -> None:
    parts, _ = _parts_and_results(words, kind, way)
    if parts > 1:  # noqa: SIM102 (Triton evaluates both sides of an `and`)
        if _arrives_last(pointer(words[place("tickets")], tl.int32) + ticket, parts):
            for output in tl.static_range(len(kind.outputs)):
                if kind.outputs[output].sum == way:
                    _add_partials(words, kind, output, begin, end)


@device_function
def finish_sums(words: tl.tuple, kind: tl.constexpr, block: tl.tuple) -> None:
    """The last of the blocks that share some results adds them up, which saves a launch."""
    if _has_sum(kind, "total"):
        _finish(words, kind, "total", 0, tl.full((), 0, kind.index), tl.full((), 1, kind.index))
    if _has_sum(kind, "row") and kind.walk != "whole rows":
        _finish(words, kind, "row", 1 + block.row_block, block.row_begin, block.row_end)
    if _has_sum(kind, "column"):
        bands = tl.where(size(words, kind, "column_blocks") > 1, size(words, kind, "row_blocks"), 0)
        column_end = block.column_begin + block.columns
        _finish(words, kind, "column", 1 + bands + block.column_block, block.column_begin, column_end)
