"""Reads all of a kernel's sources, each no more often than it changes, and writes its elementwise outputs."""

import triton.language as tl

from fusednll.backends.triton.access import Tile, decode, read, read_interleaved, write, write_interleaved
from fusednll.backends.triton.language import device_function, known
from fusednll.backends.triton.words import number, pointer


@device_function
def read_for_block(words: tl.tuple, kind: tl.constexpr, tile: Tile) -> tl.tuple:
    """The sources that are the same in every step, and 1 for the others."""
    values: tl.tuple = ()
    for slot in tl.static_range(len(kind.sources)):
        value = _read_fixed(words, kind, known(kind.sources[slot]), tile)
        values += (tl.broadcast_to(value, (kind.sources[slot].values,)),)
    return values


@device_function
def _read_fixed(words: tl.tuple, kind: tl.constexpr, access: tl.constexpr, tile: Tile) -> tl.tensor:
    if access.data == 0 or access.read_each != "block":
        value = tl.full((), 1, kind.dtype)
    elif access.is_position and access.column_axes == 0:
        value = tl.full((), 0, kind.dtype)
    elif access.is_number:
        value = number(words[access.data], kind.dtype)
    elif access.column_axes == 0:
        value = decode(tl.load(pointer(words[access.data], access.dtype)), access.read_as)
    else:
        value = read(words, access, tile, access.read_as)
    return value


@device_function
def read_again(
    words: tl.tuple, kind: tl.constexpr, each: tl.constexpr, tile: Tile, old: tl.tuple
) -> tl.tuple:
    """Registers behind the slots stay as they are."""
    values: tl.tuple = ()
    for slot in tl.static_range(len(old)):
        if slot >= len(kind.sources):  # noqa: SIM114 (Triton 3.6 evaluates both sides of an `or`)
            values += (old[slot],)
        elif kind.sources[slot].read_each != each:
            values += (old[slot],)
        elif len(kind.sources[slot].parts) > 0:
            values += (read_interleaved(words, known(kind.sources[slot]), tile, kind.dtype),)
        else:
            values += (read(words, known(kind.sources[slot]), tile, known(kind.sources[slot].read_as)),)
    return values


@device_function
def read_ends(words: tl.tuple, kind: tl.constexpr, ends: Tile, old: tl.tuple) -> tl.tuple:
    values: tl.tuple = ()
    for slot in tl.static_range(len(old)):
        if kind.sources[slot].read_each == "step":
            values += (
                tl.where(ends.mask, read(words, known(kind.sources[slot]), ends, old[slot].dtype), old[slot]),
            )
        else:
            values += (old[slot],)
    return values


@device_function
def write_elementwise(
    words: tl.tuple, kind: tl.constexpr, tile: Tile, results: tl.tuple, in_runs: tl.constexpr
) -> None:
    for output in tl.static_range(len(results)):
        if kind.outputs[output].data != 0 and kind.outputs[output].sum == "none":
            if not in_runs or len(kind.outputs[output].parts) == 0:
                write(words, known(kind.outputs[output]), tile, results[output])
            elif kind.outputs[output].part == 0:
                write_interleaved(words, known(kind.outputs[output]), tile, results)
