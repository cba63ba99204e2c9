"""The two kernels: one over the elements, for every family and layout, and one over blocks' partial sums."""

import triton
import triton.language as tl

from fusednll.backends.triton.access import Tile, decode, inside, load, store
from fusednll.backends.triton.arguments import PADDED_INPUTS, View
from fusednll.backends.triton.element import evaluate_tile
from fusednll.backends.triton.language import device_function
from fusednll.backends.triton.sums import accumulate, emit_columns, emit_rows, emit_total, empty_sum


@device_function
def _already_written(witness: tl.tensor, guess: tl.tensor, seen: tl.tensor) -> tl.tensor:
    """Whether forward guessed the upstream gradient at `witness`. Leaves that in `seen`, if there is one."""
    upstream = decode(tl.load(witness), tl.float64)
    if seen is not None:
        tl.store(seen, upstream, tl.program_id(0) == 0)
    return upstream == tl.full((), guess, tl.float64)


@device_function
def _read(
    sources: tl.tuple, numbers: tl.tuple, tile: Tile, dtype: tl.constexpr, masked: tl.constexpr
) -> tl.tuple:
    values: tl.tuple = ()
    for source in tl.static_range(len(numbers)):
        if sources[source] is None:
            value = tl.full((tile.row.shape[0], tile.column.shape[1]), numbers[source], dtype)
        else:
            value = load(sources[source], tile, dtype, masked)
            value = tl.broadcast_to(value, (tile.row.shape[0], tile.column.shape[1]))
        values += (value,)
    return values


@device_function
def _write(outputs: tl.tuple, values: tl.tuple, tile: Tile, mask: tl.tensor, layout: tl.constexpr) -> None:
    for output in tl.static_range(len(layout.sums)):
        if layout.sums[output] == "none":
            store(outputs[output], tile.row, tile.column, values[output], mask)


# Floats are parameters of their own, because only an annotation keeps Triton from rounding them to float32.
@triton.jit(
    do_not_specialize=["rows", "block_rows", "block_columns", "column_blocks", "flag", "witness", "seen"]
)
def elements_kernel(
    family: tl.constexpr,
    formula: tl.constexpr,
    layout: tl.constexpr,
    sources: tl.tuple,  # Of views. Where one is None, its number stands in.
    outputs: tl.tuple,  # Of views: the loss, then each input's gradient.
    rows: tl.tensor,
    columns: tl.tensor,
    block_rows: tl.tensor,
    block_columns: tl.tensor,
    column_blocks: tl.tensor,
    flag: tl.tensor,  # This pointer and the next two may be None.
    witness: tl.tensor,
    seen: tl.tensor,
    guess: tl.float64,
    loss_scale: tl.float64,
    gradient_scale: tl.float64,
    scalar: tl.float64,
    floor_0: tl.float64,
    floor_1: tl.float64,
    floor_2: tl.float64,
    input_0: tl.float64,
    input_1: tl.float64,
    input_2: tl.float64,
    input_3: tl.float64,
    mask: tl.float64,
    weight: tl.float64,
    total_weight: tl.float64,
    upstream: tl.float64,
) -> None:
    if witness is not None:  # noqa: SIM102 (one test is made at compile time, the other at run time)
        if _already_written(witness, guess, seen):
            return

    dtype: tl.constexpr = tl.float64 if layout.in_double else tl.float32
    numbers = (input_0, input_1, input_2, input_3, mask, weight, total_weight, upstream)
    options = (tl.full((), scalar, tl.float64),)
    floors = (
        tl.full((), floor_0, tl.float64),
        tl.full((), floor_1, tl.float64),
        tl.full((), floor_2, tl.float64),
    )
    upstream_scale = tl.full((), gradient_scale, dtype)
    scales: tl.tuple = (tl.full((), loss_scale, tl.float64),)
    sums: tl.tuple = ()
    for output in tl.static_range(len(layout.sums)):
        scales += (1.0,)
        sums += (empty_sum(layout, output),)

    block = tl.program_id(0).to(tl.int64 if layout.wide else tl.int32)
    row_block, column_block = block // column_blocks, block % column_blocks
    top = row_block * block_rows
    row_end = tl.minimum(top + block_rows, rows)
    column_end = tl.minimum((column_block + 1) * block_columns, columns)
    # Counting in tiles lets the compiler see that each one starts on an aligned column.
    first_step = column_block * block_columns // layout.tile_columns
    down = tl.arange(0, layout.tile_rows)[:, None]
    across = tl.arange(0, layout.tile_columns)[None, :]

    while top < row_end:
        step = first_step
        while step * layout.tile_columns < column_end:
            tile = Tile(top + down, step * layout.tile_columns + across, row_end, columns)
            # Masked accesses are scalar unless the size is known to be even enough, so full tiles have none.
            is_full = (top + layout.tile_rows <= row_end) & ((step + 1) * layout.tile_columns <= columns)
            if is_full:
                values = _read(sources, numbers, tile, dtype, False)
            else:
                values = _read(sources, numbers, tile, dtype, True)
            by_slot = values[: formula.parameters + 1] + values[PADDED_INPUTS:]
            results = evaluate_tile(
                formula, family, by_slot, options, floors, upstream_scale, inside(tile), flag
            )
            if is_full:
                _write(outputs, results, tile, None, layout)
            else:
                _write(outputs, results, tile, inside(tile), layout)
            updated: tl.tuple = ()
            for output in tl.static_range(len(layout.sums)):
                updated += (accumulate(sums[output], results[output], tile, is_full, layout, output),)
            sums = updated
            step += 1

        band = Tile(top + down, across, row_end, columns)
        unfinished: tl.tuple = ()
        for output in tl.static_range(len(layout.sums)):
            if layout.sums[output] == "row":
                emit_rows(outputs[output], sums[output], scales[output], band, column_block)
                unfinished += (empty_sum(layout, output),)
            else:
                unfinished += (sums[output],)
        sums = unfinished
        top += layout.tile_rows

    # A block that sums columns is one tile wide.
    strip = Tile(down, first_step * layout.tile_columns + across, row_end, columns)
    for output in tl.static_range(len(layout.sums)):
        if layout.sums[output] == "column":
            emit_columns(outputs[output], sums[output], scales[output], strip, row_block)
        elif layout.sums[output] == "total":
            emit_total(outputs[output], sums[output], scales[output], block)


@triton.jit(do_not_specialize=["parts", "results", "witness"])
def add_partials_kernel(
    partials: View,
    output: View,
    parts: tl.tensor,
    results: tl.tensor,
    scale: tl.float64,
    witness: tl.tensor,
    guess: tl.float64,
    tile_parts: tl.constexpr,
    tile_results: tl.constexpr,
) -> None:
    """A launch of its own, so that the stream orders it after every block's partial sum."""
    if witness is not None:  # noqa: SIM102
        if _already_written(witness, guess, None):
            return

    down = tl.arange(0, tile_parts)[:, None]
    result = tl.program_id(0).to(tl.int64) * tile_results + tl.arange(0, tile_results)[None, :]
    running = tl.full((tile_parts, tile_results), 0, tl.float64)
    top = tl.full((), 0, tl.int64)
    while top < parts:
        tile = Tile(top + down, result, parts, results)
        running += tl.where(inside(tile), load(partials, tile, tl.float64, True), 0.0)
        top += tile_parts
    emit_columns(output, running, tl.full((), scale, tl.float64), Tile(down, result, parts, results), 0)
