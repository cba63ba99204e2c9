"""Turns the plan's schedule into the kernels' arguments."""

import functools
import math
from typing import Any, NamedTuple

from torch import Tensor

from fusednll import _native
from fusednll.backends.interface import Recheck, allocate_partials
from fusednll.backends.triton.arguments import Axes, Layout, View
from fusednll.backends.triton.formula import describe, terms_function
from fusednll.backends.triton.kernels import add_partials_kernel, elements_kernel
from fusednll.backends.triton.language import INTERPRETED
from fusednll.backends.triton.sums import PACK
from fusednll.core.call import Call, Gradients, Operands
from fusednll.families import FAMILIES

_WARPS = 4
# Implicit contraction would depend on which outputs are wanted, and so would the bits.
OPTIONS = {"num_warps": _WARPS, "enable_fp_fusion": False}

# Half of int32's range leaves room for the last block's overhang. The interpreter checks every 32-bit
# operation for overflow, so 64 bits are faster there.
_WIDE_FROM = 0 if INTERPRETED else 1 << 30

_PARTIALS_TILE = 1024
_MAX_PARAMETERS = _native.MASK - 1
_UNIT_STRIDE = Axes((), (1,))


class Launch(NamedTuple):
    kernel: Any
    blocks: int
    arguments: tuple[Any, ...]


def launches(
    call: Call,
    plan: _native.Plan,
    loss: Tensor | None,
    gradients: Gradients,
    recheck: Recheck | None,
    flag: Tensor | None,
) -> list[Launch]:
    """Everything that fills the wanted outputs, in order. `flag` receives an error code."""
    inputs = len(FAMILIES[call.family].parameters) + 1
    sources = _number_sources(plan, inputs)
    filled = tuple(x is not None for x in (*sources[:inputs], *sources[_native.MASK :]))
    floors = (*call.floors, *[0.0] * (_MAX_PARAMETERS - len(call.floors)))
    numbers = [1.0 if x is None or isinstance(x, Tensor) else x for x in sources]
    witness, guess, seen = recheck or (None, math.nan, None)
    outputs = (loss, *gradients)
    has_halves = 2 in [x.itemsize for x in sources[:inputs] if isinstance(x, Tensor)]
    tile, tiling = _tiling(call.family, plan.in_double, has_halves)

    queue = []
    for launch in plan.schedule(loss, gradients, tiling):
        rows, columns, block_rows, block_columns, row_blocks, column_blocks, tile_columns = launch.grid()
        reach = plan.elements

        source_views: list[View | None] = [None] * _native.SOURCE_COUNT
        for source, tensor in enumerate(sources):
            if isinstance(tensor, Tensor):
                row_axes, column_axes, extent = _split(launch.source(source), columns)
                source_views[source] = View(tensor, row_axes, column_axes)
                reach = max(reach, extent)

        output_views: list[View | None] = [None] * (1 + inputs)
        sums: list[str | None] = [None] * (1 + inputs)
        loss_scale = 1.0
        second_steps = []
        for output, tensor in enumerate(outputs):
            if tensor is None or (described := launch.output(output)) is None:
                continue
            axes, sums[output], results, parts, scale = described
            # A sum is a matrix with a column for each result, and a row for each block that adds to it.
            row_axes, column_axes, extent = _split(axes, results or columns)
            view = output_views[output] = View(tensor, row_axes, column_axes)
            reach = max(reach, extent)
            if parts > 1:
                workspace = allocate_partials(parts * results, plan.device)
                partials = output_views[output] = View(workspace, Axes((), (results,)), _UNIT_STRIDE)
                second_steps.append(_add_partials(partials, view, parts, results, scale, witness, guess))
            elif output == 0:
                loss_scale = scale

        layout = _layout(tile // tile_columns, tile_columns, tuple(sums), plan.in_double, reach >= _WIDE_FROM)
        wanted = tuple(each is not None for each in sums)
        formula = describe(
            call.family,
            call.constant,
            call.links,
            call.floors,
            (call.scalar,),
            call.ignore_nan,
            filled,
            wanted,
        )
        arguments = (
            *(terms_function(formula), formula, layout, tuple(source_views), tuple(output_views)),
            *(rows, columns, block_rows, block_columns, column_blocks),
            *(flag, witness, seen, guess, loss_scale, launch.gradient_scale, call.scalar, *floors, *numbers),
        )
        queue += [Launch(elements_kernel, row_blocks * column_blocks, arguments), *second_steps]
    return queue


@functools.cache
def _tiling(family: str, in_double: bool, has_halves: bool) -> tuple[int, _native.Tiling]:
    """The elements in a tile, and how the plan should cut the work."""
    if INTERPRETED:  # Its time goes by operations and hardly by elements, so it gets few, large tiles.
        tile, strip, max_blocks = 8192, 1024, 4
    else:
        # A thread takes 16 bytes of the narrowest input. The long formulas, which are those that a compiler
        # may not trace, have no registers for 8 elements and are bound by arithmetic anyway.
        per_thread = 2 if in_double else 8 if has_halves and FAMILIES[family].traceable else 4
        tile, strip, max_blocks = 32 * _WARPS * per_thread, 256, 8192
    return tile, _native.Tiling(PACK.value, tile, strip, grain=4096, max_blocks=max_blocks)


def _number_sources(plan: _native.Plan, inputs: int) -> Operands:
    """The operands and the upstream gradient, in the kernels' numbering."""
    operands = plan.operands
    weighting = operands[inputs:] or (None, None, None)
    return (*operands[:inputs], *(None,) * (_native.MASK - inputs), *weighting, plan.upstream)


_layout = functools.cache(Layout)


@functools.lru_cache(maxsize=1024)
def _split(axes: tuple[tuple[int, ...], tuple[int, ...]], columns: int) -> tuple[Axes, Axes, int]:
    """A view's axes over rows and over columns, and its largest offset.

    Rows and columns are then located apart, and the compiler can see when a row is contiguous.
    """
    inner, outer = [], []
    for size, stride in zip(*axes, strict=True):
        within = min(size, columns)
        columns //= within
        if within > 1:
            inner.append((within, stride))
        if size > within:
            outer.append((size // within, stride * within))
    return _axes(outer), _axes(inner), sum((size - 1) * stride for size, stride in inner + outer)


def _axes(pairs: list[tuple[int, int]]) -> Axes:
    if not any(stride for _, stride in pairs):
        return Axes((), ())
    sizes, strides = zip(*pairs, strict=True)
    return Axes(sizes[:-1], strides)


def _add_partials(
    partials: View, output: View, parts: int, results: int, scale: float, witness: Tensor | None, guess: float
) -> Launch:
    # Narrow tiles spread few results over many blocks. The shape depends on `parts` and `results` alone.
    tile_results = 1 if results == 1 else 16 if parts > 16 else 256
    tile_parts = _PARTIALS_TILE // tile_results
    arguments = (partials, output, parts, results, scale, witness, guess, tile_parts, tile_results)
    return Launch(add_partials_kernel, (results - 1) // tile_results + 1, arguments)
