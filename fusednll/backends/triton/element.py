"""Everything that happens to one tile of elements, as in csrc/core/element.h: mask, weight, domain check,
the family's formula, and the upstream gradient."""

import triton
import triton.language as tl

from fusednll.backends.triton.arithmetic import anywhere, divide, fma, huge
from fusednll.backends.triton.formula import Formula
from fusednll.backends.triton.language import device_function


@triton.constexpr_function
def _is_weighted(formula: Formula) -> bool:
    return formula.ignore_nan or True in formula.filled[formula.parameters + 1 : formula.parameters + 4]


@device_function
def _drop(formula: tl.constexpr, values: tl.tuple) -> tuple[tl.tuple, tl.tensor]:
    """Gives dropped elements weight 0 and harmless inputs, which raise no error and take no slow path."""
    target: tl.constexpr = formula.parameters
    mask: tl.constexpr = target + 1
    weight: tl.constexpr = target + 2
    kept = tl.full(values[0].shape, True, tl.int1)
    if formula.filled[weight]:
        kept &= values[weight] != 0
    if formula.filled[mask]:
        kept &= values[mask] != 0
    if formula.ignore_nan:
        kept &= values[target] == values[target]
    cleaned: tl.tuple = ()
    for slot in tl.static_range(len(values)):
        if slot <= target and formula.filled[slot]:
            cleaned += (tl.where(kept, values[slot], tl.full((), formula.stand_ins[slot], values[0].dtype)),)
        elif slot == weight and formula.filled[slot]:
            cleaned += (tl.where(kept, values[slot], 0.0),)
        else:
            cleaned += (values[slot],)
    return cleaned, kept


@device_function
def _is_outside(formula: tl.constexpr, values: tl.tuple, bound: tl.constexpr) -> tl.tensor:
    value = values[formula.bounds[bound][0]]
    outside = tl.full(value.shape, False, tl.int1)
    if formula.bounds[bound][1] != float("-inf"):
        outside |= value < tl.full((), formula.bounds[bound][1], value.dtype)
    if formula.bounds[bound][2] != float("inf"):
        outside |= value > tl.full((), formula.bounds[bound][2], value.dtype)
    return outside


@device_function
def _check_domains(
    formula: tl.constexpr, values: tl.tuple, factor: tl.tensor, is_inside: tl.tensor, flag: tl.tensor
) -> tl.tensor:
    """Turns `factor` into NaN where a value is outside its domain, and reports it in `flag`."""
    outside = tl.full(factor.shape, False, tl.int1)
    for bound in tl.static_range(len(formula.bounds)):
        outside |= _is_outside(formula, values, bound)
    if anywhere(outside):
        factor = tl.where(outside, float("nan"), factor)
        if flag is not None:
            _report(formula, values, is_inside, flag)
    return factor


@device_function
def _report(formula: tl.constexpr, values: tl.tuple, is_inside: tl.tensor, flag: tl.tensor) -> None:
    codes = tl.full(values[0].shape, 0, tl.int32)
    for bound in tl.static_range(len(formula.bounds)):
        outside = _is_outside(formula, values, bound)
        # Outside the drop-ins an infinity is an overflow like any other, which a gradient scaler must see.
        if not formula.drop_in:
            outside &= tl.abs(values[formula.bounds[bound][0]]) <= huge(values[0].dtype)
        codes = tl.where(outside, formula.bounds[bound][3], codes)
    code = tl.max(tl.where(is_inside, codes, 0))
    tl.store(flag, code, code != 0)


@device_function
def _share(weight: tl.tensor, total: tl.tensor) -> tl.tensor:
    if total.dtype != weight.dtype:  # Weights whose total overflows are scaled down together with it.
        lift = tl.where(total > huge(weight.dtype), 2.0**-64, 1.0).to(weight.dtype)
        return divide(weight * lift, (total * lift).to(weight.dtype))
    else:
        return divide(weight, total)


@device_function
def evaluate_tile(
    formula: tl.constexpr,
    terms_function: tl.constexpr,
    values: tl.tuple,
    options: tl.tuple,
    floors: tl.tuple,
    gradient_scale: tl.tensor,
    is_inside: tl.tensor,
    flag: tl.tensor,
) -> tl.tuple:
    """From a tile for each of the family's slots to one for the loss, and for each input's gradient.

    `formula` and `terms_function` come from formula.py. The tiles have one shape and the compute type, as has
    the scalar `gradient_scale`; that of an empty slot holds 1. `options` and `floors` are float64 scalars,
    and the denominator may be float64 too. `flag` may be None, or else receives an error code for the
    elements where `is_inside` holds.
    """
    inputs: tl.constexpr = formula.parameters + 1
    weight: tl.constexpr = inputs + 1
    denominator: tl.constexpr = inputs + 2
    upstream: tl.constexpr = inputs + 3

    # `factor` is the element's share of the result, or NaN if it holds a value that must not pass unnoticed.
    kept = tl.full(values[0].shape, True, tl.int1)
    if _is_weighted(formula):
        values, kept = _drop(formula, values)
    factor = values[weight]
    if formula.filled[denominator]:
        factor = _share(factor, values[denominator])
    if formula.finite_inputs:
        for slot in tl.static_range(inputs):
            if formula.filled[slot]:
                factor = fma(values[slot], 0.0, factor)  # NaN if the input is not finite.
    if len(formula.bounds) > 0:
        factor = _check_domains(formula, values, factor, is_inside, flag)

    terms = terms_function(values[:inputs], options, floors)

    results: tl.tuple = (tl.where(kept, terms[0] * factor, 0.0),)
    factor *= values[upstream] * gradient_scale
    if not formula.drop_in:
        # An element that nothing depends on adds exactly 0, even where its gradient is not finite.
        kept &= values[upstream] != 0
    for output in tl.static_range(1, len(terms)):
        results += (tl.where(kept, terms[output] * factor, 0.0),)
    return results
