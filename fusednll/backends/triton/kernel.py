"""The one Triton kernel, which is compiled for each kind of call. csrc/cuda/kernel.cuh is its counterpart."""

import triton
import triton.language as tl

from fusednll.backends.triton.access import Tile, read
from fusednll.backends.triton.arithmetic import anywhere
from fusednll.backends.triton.block import run_block
from fusednll.backends.triton.language import device_function, known
from fusednll.backends.triton.whole_rows import run_whole_rows
from fusednll.backends.triton.words import number, place, pointer, size


@device_function
def _run(words: tl.tuple, kind: tl.constexpr, block: tl.tensor) -> None:
    if kind.walk == "whole rows":
        run_whole_rows(words, kind, block)
    else:
        run_block(words, kind, block)


@device_function
def _read_upstreams(words: tl.tuple, kind: tl.constexpr, index: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    return read(words, known(kind.upstream_values), Tile(index, index, wanted), tl.float64)


@device_function
def _common_upstream(words: tl.tuple, kind: tl.constexpr, program: tl.tensor) -> tl.tensor:
    """The value of all the upstream gradients that concern this program, or NaN if they differ."""
    own = size(words, kind, "upstreams_each")
    begin = program * own
    upstream = _read_upstreams(words, kind, begin, True)
    if kind.upstream_values.column_axes > 0:
        end = size(words, kind, "upstreams")
        end = tl.where(own > 0, tl.minimum(begin + own, end), end)
        differs = tl.full((kind.threads,), False, tl.int1)
        while begin < end:
            index = begin + tl.arange(0, kind.threads).to(kind.index)
            differs |= (index < end) & (_read_upstreams(words, kind, index, index < end) != upstream)
            begin += kind.threads
        upstream = tl.where(anywhere(differs), float("nan"), upstream)
    return upstream


@device_function
def _recheck(words: tl.tuple, kind: tl.constexpr, program: tl.tensor) -> None:
    """Forward may have guessed the upstream gradient, and then this usually has nothing to do.

    So it is started as few programs, which each stand for several blocks.
    """
    block = program * size(words, kind, "blocks_each")
    blocks = size(words, kind, "row_blocks") * size(words, kind, "column_blocks")
    end = tl.minimum(block + size(words, kind, "blocks_each"), blocks)
    guess = number(words[place("guess")], tl.float64)
    if (guess == guess) | (program == 0):  # With no guess, the first only takes a look for the next one.
        upstream = _common_upstream(words, kind, program)
        seen = words[place("seen")]
        tl.store(pointer(seen, tl.float64), upstream, (program == 0) & (seen != 0))
        end = tl.where(upstream == guess, block, end)
    while block < end:
        _run(words, kind, block)
        block += 1


@triton.jit
def fusednll_kernel(words: tl.tuple, kind: tl.constexpr) -> None:
    if kind.upstream_values.data == 0:
        _run(words, kind, tl.program_id(0).to(kind.index))
    else:
        _recheck(words, kind, tl.program_id(0).to(kind.index))
