"""What a kernel is compiled for: csrc/gpu/kind.h, which explains the fields, as constants for Triton.

These are not tuples, which Triton would take apart. Its cache on disk goes by their `repr`.
"""

from dataclasses import dataclass

import triton.language as tl

from fusednll import _native
from fusednll.backends.gpu.kernels import family_of
from fusednll.backends.triton.passes import Pass, bits, describe_passes

ANY_SPACING = tl.constexpr(-1)


@dataclass(frozen=True)
class Access:
    data: int
    is_number: bool
    is_position: bool
    dtype: tl.dtype
    read_as: tl.dtype  # The compute type, except for a total weight that may not fit it.
    row_axes: int
    row_word: int
    column_axes: int
    column_word: int
    spacing: int
    run: int
    alignment: int  # Of a run, in bytes.
    part: int
    parts: tuple[int, ...]  # The slots or outputs that move together, if it is an interleaved head that does.
    sum: str
    partials: int
    read_each: str  # How often a source is read: for each "block", "row" or "step".
    values: int  # In a source's register: one for each of a tile's elements, or else for each thread.


@dataclass(frozen=True)
class Kind:
    passes: tuple[Pass, ...]
    options: int  # How many.
    small_floors: tuple[bool, ...]  # For each parameter.
    maxima: tuple[bool, ...]  # For each output, whether its "sum" is the maximum.
    dtype: tl.dtype  # The compute type.
    index: tl.dtype
    walk: str
    threads: int
    pack: int
    piece: int
    tile: int  # How many elements a block takes in one step.
    row_threads: int
    holds_row: bool
    across: bool
    words: int
    upstream_values: Access
    sources: tuple[Access, ...]
    outputs: tuple[Access, ...]


def describe_kind(kind: _native.KernelKind) -> Kind:
    return Kind(
        passes=describe_passes(kind),
        options=len(family_of(kind.family).options),
        small_floors=bits(kind.formula.small_floors, kind.formula.parameters),
        maxima=bits(kind.formula.maxima, len(kind.outputs)),
        dtype=tl.float64 if kind.in_double else tl.float32,
        index=tl.uint64 if kind.wide_indices else tl.uint32,
        walk=kind.walk,
        threads=kind.threads,
        pack=kind.pack,
        piece=kind.piece,
        tile=kind.threads * kind.pack,
        row_threads=kind.row_threads,
        holds_row=bool(kind.holds_row),
        across=bool(kind.across),
        words=kind.words,
        upstream_values=_describe_access(kind.upstream_values, kind),
        sources=tuple(_describe_access(access, kind) for access in kind.sources),
        outputs=tuple(_describe_access(access, kind) for access in kind.outputs),
    )


def _describe_access(access: _native.Access, kind: _native.KernelKind) -> Access:
    keeps_its_columns = access.column_axes == 0 or kind.walk == "down columns" or kind.holds_row
    moves_together = access.spacing > 1 and access.run > 1
    return Access(
        data=access.data,
        is_number=bool(access.is_number),
        is_position=bool(access.is_position),
        dtype=tl.uint8 if access.dtype == "bool" else getattr(tl, access.dtype),
        read_as=tl.float64 if kind.in_double or access.dtype == "float64" else tl.float32,
        row_axes=access.row_axes,
        row_word=access.axes,
        column_axes=access.column_axes,
        column_word=access.axes + max(3 * access.row_axes - 2, 0),
        spacing=access.spacing,
        run=access.run,
        alignment=min(access.run * access.size, 16),
        part=access.part,
        parts=tuple(access.parts.to_bytes(4, "little")[: access.spacing]) if moves_together else (),
        sum=access.sum,
        partials=access.partials,
        read_each=(
            "block"
            if keeps_its_columns and access.row_axes == 0
            else "row"
            if access.column_axes == 0
            else "step"
        ),
        values=kind.threads
        if kind.walk == "whole rows" and access.column_axes == 0
        else kind.threads * kind.pack,
    )
