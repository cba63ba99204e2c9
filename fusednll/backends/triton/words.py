"""Reads a kernel's arguments, which are all 64-bit words. csrc/gpu/kind.h says what each holds."""

import triton
import triton.language as tl

from fusednll import _native
from fusednll.backends.triton.language import device_function, known

_PLACES = tl.constexpr(_native.WORDS)


@triton.constexpr_function
def place(name: str) -> int:
    """Of one of the words that every kernel has."""
    return _PLACES.value[name]


@device_function
def size(words: tl.tuple, kind: tl.constexpr, name: tl.constexpr) -> tl.tensor:
    return words[place(name)].to(kind.index)


@device_function
def pointer(word: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    return word.to(tl.int64).to(tl.pointer_type(dtype))


@device_function
def number(word: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    return word.to(tl.int64 if dtype == tl.float64 else tl.int32).to(dtype, bitcast=True)


@device_function
def options_and_floors(words: tl.tuple, kind: tl.constexpr) -> tuple[tl.tuple, tl.tuple]:
    """As float64, which formulas take them in."""
    options: tl.tuple = ()
    for option in tl.static_range(known(kind.options)):
        options += (number(words[place("options") + option], kind.dtype).to(tl.float64),)
    floors: tl.tuple = ()
    for slot in tl.static_range(len(kind.small_floors)):
        word = words[place("floors") + slot]
        floors += (number(word, tl.float64 if kind.small_floors[slot] else kind.dtype).to(tl.float64),)
    return options, floors
