"""Where a tile's elements are in each operand, and the widest accesses that move them."""

from typing import NamedTuple

import triton.language as tl

from fusednll.backends.triton.kind import ANY_SPACING
from fusednll.backends.triton.language import INTERPRETED, device_function, known, log2
from fusednll.backends.triton.words import pointer


class Tile(NamedTuple):
    """Some elements, side by side in one dimension."""

    row: tl.tensor
    column: tl.tensor
    mask: tl.tensor  # Those to read or write.


@device_function
def decode(stored: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    if INTERPRETED and stored.dtype == tl.bfloat16:  # The interpreter's own conversion loses subnormals.
        stored = (stored.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    return stored.to(dtype)


@device_function
def encode(value: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    if dtype != tl.float64:
        value = value.to(tl.float32)
    if INTERPRETED and dtype == tl.bfloat16:  # The interpreter's own conversion truncates.
        bits = value.to(tl.uint32, bitcast=True).to(tl.int64)
        nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        value = tl.where(value == value, nearest_even, 0x7FC0).to(tl.uint16).to(dtype, bitcast=True)
    return value.to(dtype)


@device_function
def _offset(
    words: tl.tuple, word: tl.constexpr, axes: tl.constexpr, spacing: tl.constexpr, index: tl.tensor
) -> tl.tensor:
    """Terms may wrap around, but their sum does not."""
    offset = index * (words[word].to(index.dtype) if spacing == ANY_SPACING else spacing)
    for at in tl.static_range(word + 1, word + 3 * axes - 2, 3):
        index = tl.umulhi(index, words[at].to(index.dtype)) >> words[at + 1].to(index.dtype)
        offset += index * words[at + 2].to(index.dtype)
    return offset


@device_function
def _offsets(words: tl.tuple, access: tl.constexpr, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    offset = tl.full(column.shape, 0, column.dtype)
    if access.row_axes > 0:
        offset += _offset(words, access.row_word, access.row_axes, ANY_SPACING, row)
    if access.column_axes > 0:
        offset += _offset(words, access.column_word, access.column_axes, access.spacing, column)
    return offset


@device_function
def locate(words: tl.tuple, access: tl.constexpr, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    offset = _offsets(words, access, row, column)
    if access.spacing == 1 and access.run > 1:
        pointers = _in_runs(words, access, offset)
    else:
        pointers = pointer(words[access.data], access.dtype) + (offset + access.part)
    return pointers


@device_function
def _in_runs(words: tl.tuple, access: tl.constexpr, offset: tl.tensor) -> tl.tensor:
    """Triton drops a hint unless it is given in the function that computes the value."""
    pointers = pointer(words[access.data], access.dtype) + offset
    pointers = tl.max_contiguous(pointers, known(access.run))
    return tl.multiple_of(pointers, known(access.alignment))


@device_function
def _locate_stretch(words: tl.tuple, access: tl.constexpr, tile: Tile, stretch: tl.constexpr) -> tl.tensor:
    """A run of an interleaved head fills as many stretches of memory, each a run long, as it has parts."""
    within = (tl.arange(0, tile.column.shape[0]) % access.run).to(tile.column.dtype)
    offset = _offsets(words, access, tile.row, tile.column - within) + (within + stretch * access.run)
    return _in_runs(words, access, offset)


@device_function
def _unzip(x: tl.tensor, count: tl.constexpr) -> tl.tuple:
    """x[0::count], x[1::count] and so on. Within a thread's run, that only renames registers."""
    lanes: tl.tuple = (x,)
    for _ in tl.static_range(log2(count)):
        evens: tl.tuple = ()
        odds: tl.tuple = ()
        for lane in tl.static_range(len(lanes)):
            even, odd = tl.split(tl.reshape(lanes[lane], (lanes[lane].shape[0] // 2, 2)))
            evens += (even,)
            odds += (odd,)
        lanes = evens + odds
    return lanes


@device_function
def _zip(lanes: tl.tuple) -> tl.tensor:
    for _ in tl.static_range(log2(len(lanes))):
        joined: tl.tuple = ()
        for lane in tl.static_range(len(lanes) // 2):
            pairs = tl.join(lanes[lane], lanes[lane + len(lanes) // 2])
            joined += (tl.reshape(pairs, (2 * pairs.shape[0],)),)
        lanes = joined
    return lanes[0]


@device_function
def read(words: tl.tuple, access: tl.constexpr, tile: Tile, dtype: tl.constexpr) -> tl.tensor:
    """What the mask leaves out reads as 1, which no formula minds."""
    if access.is_position:
        value = _offsets(words, access, tile.row, tile.column).to(dtype)
    else:
        value = decode(tl.load(locate(words, access, tile.row, tile.column), tile.mask, 1), dtype)
    return value


@device_function
def write(words: tl.tuple, access: tl.constexpr, tile: Tile, value: tl.tensor) -> None:
    tl.store(locate(words, access, tile.row, tile.column), encode(value, access.dtype), tile.mask)


@device_function
def read_interleaved(words: tl.tuple, access: tl.constexpr, tile: Tile, dtype: tl.constexpr) -> tl.tensor:
    """The mask takes whole runs. Each part reads them all, and the compiler does that once."""
    stored: tl.tuple = ()
    for stretch in tl.static_range(known(access.spacing)):
        loaded = tl.load(_locate_stretch(words, access, tile, stretch), tile.mask, 1)
        stored += _unzip(decode(loaded, dtype), access.run)
    own: tl.tuple = ()
    for element in tl.static_range(known(access.run)):
        own += (stored[element * access.spacing + access.part],)
    return _zip(own)


@device_function
def write_interleaved(words: tl.tuple, access: tl.constexpr, tile: Tile, results: tl.tuple) -> None:
    """All of the head's parts. The mask takes whole runs."""
    parts: tl.tuple = ()
    for part in tl.static_range(known(access.spacing)):
        parts += (_unzip(results[access.parts[part]], access.run),)
    for stretch in tl.static_range(known(access.spacing)):
        stored: tl.tuple = ()
        for at in tl.static_range(stretch * access.run, (stretch + 1) * access.run):
            stored += (parts[at % access.spacing][at // access.spacing],)
        tl.store(_locate_stretch(words, access, tile, stretch), encode(_zip(stored), access.dtype), tile.mask)
