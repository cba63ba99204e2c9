"""Everything that happens to one tile of elements, as in csrc/core/element.h: mask, weight, domain check,
links, the family's formula, and the upstream gradient."""

from typing import NamedTuple

import triton
import triton.language as tl

from fusednll.backends.triton.access import Tile, inside
from fusednll.backends.triton.arguments import MASK, TOTAL_WEIGHT, UPSTREAM, WEIGHT, Formula
from fusednll.backends.triton.arithmetic import anywhere, divide, fma, huge
from fusednll.backends.triton.language import device_function
from fusednll.backends.triton.parameter import apply_link


class Options(NamedTuple):
    """A call's floats, in the compute type."""

    scalar: tl.tensor
    floors: tl.tuple
    gradient_scale: tl.tensor


@triton.constexpr_function
def _is_weighted(formula: Formula) -> bool:
    return formula.ignore_nan or True in formula.given[MASK:UPSTREAM]


@triton.constexpr_function
def _has_domain(formula: Formula) -> bool:
    return max(formula.error_codes) > 0


@device_function
def _drop(values: tl.tuple, formula: tl.constexpr) -> tuple[tl.tuple, tl.tensor]:
    """Gives dropped elements weight 0 and harmless inputs, so that they add exactly 0."""
    kept = values[WEIGHT] != 0
    if formula.given[MASK]:
        kept &= values[MASK] != 0
    if formula.ignore_nan:
        kept &= values[formula.parameters] == values[formula.parameters]
    cleaned: tl.tuple = ()
    for source in tl.static_range(len(values)):
        if source <= formula.parameters:
            cleaned += (tl.where(kept, values[source], 1.0),)
        elif source == WEIGHT:
            cleaned += (tl.where(kept, values[source], 0.0),)
        else:
            cleaned += (values[source],)
    return cleaned, kept


@device_function
def _check_domain(
    values: tl.tuple, factor: tl.tensor, formula: tl.constexpr, tile: Tile, flag: tl.tensor
) -> tl.tensor:
    """Turns `factor` into NaN where a value is negative that may not be, and reports it in `flag`."""
    negative = tl.full(factor.shape, False, tl.int1)
    for source in tl.static_range(UPSTREAM):
        if formula.error_codes[source]:
            negative |= values[source] < 0
    if anywhere(negative):
        factor = tl.where(negative, float("nan"), factor)
        if flag is not None:
            _report(values, formula, tile, flag)
    return factor


@device_function
def _report(values: tl.tuple, formula: tl.constexpr, tile: Tile, flag: tl.tensor) -> None:
    # Outside the drop-ins -inf is an overflow like any other, which a gradient scaler must get to see.
    lowest: tl.constexpr = float("-inf") if formula.drop_in else -huge(values[0].dtype)
    codes = tl.full(values[0].shape, 0, tl.int32)
    for source in tl.static_range(UPSTREAM):
        if formula.error_codes[source]:
            negative = (values[source] < 0) & (values[source] >= lowest)
            codes = tl.where(negative, formula.error_codes[source], codes)
    code = tl.max(tl.where(inside(tile), codes, 0))
    tl.store(flag, code, code != 0)


@device_function
def evaluate(
    family: tl.constexpr,
    formula: tl.constexpr,
    values: tl.tuple,
    options: Options,
    tile: Tile,
    flag: tl.tensor,
) -> tl.tuple:
    """From a tile of each source to one of each output. The compiler drops the outputs that nobody uses."""
    target: tl.constexpr = formula.parameters
    # `factor` is the element's share of the result, or NaN if it holds a value that must not pass unnoticed.
    if _is_weighted(formula):
        values, kept = _drop(values, formula)
        factor = values[WEIGHT]
        if formula.given[TOTAL_WEIGHT]:
            factor = tl.where(kept, divide(factor, values[TOTAL_WEIGHT]), 0.0)
    else:
        factor = tl.full(values[0].shape, 1, values[0].dtype)
    if formula.finite_inputs:
        for source in tl.static_range(target + 1):
            if formula.given[source]:
                factor = fma(values[source], 0.0, factor)  # NaN if the input is not finite.
    if _has_domain(formula):
        factor = _check_domain(values, factor, formula, tile, flag)

    # Not with +=, under which Triton 3.6 forgets the names of the fields.
    parameters = [
        apply_link(values[slot], options.floors[slot], formula, slot) for slot in (0, 1, 2)[:target]
    ]
    terms = family(parameters, values[target], options.scalar, formula)

    results: tl.tuple = (terms[0] * factor,)
    factor *= values[UPSTREAM] * options.gradient_scale
    if _is_weighted(formula):
        factor = tl.where(kept, factor, 0.0)  # The upstream gradient may be infinite there.
    for output in tl.static_range(1, len(terms)):
        results += (factor * terms[output],)
    return results
