"""Everything that happens to one tile of elements, as in csrc/core/element.h: mask, weight, domain check,
the family's formula, and the upstream gradient."""

import triton
import triton.language as tl

from fusednll import _native
from fusednll.backends.triton.arithmetic import anywhere, divide, fma, huge
from fusednll.backends.triton.language import device_function
from fusednll.backends.triton.passes import OWN_FAMILY, Rules
from fusednll.backends.triton.words import number, place, pointer

_MAX_SLOTS = tl.constexpr(_native.MAX_SLOTS)


@triton.constexpr_function
def _is_weighted(rules: Rules) -> bool:
    return rules.ignore_nan or True in rules.filled[rules.parameters + 1 : rules.parameters + 4]


@device_function
def _drop(rules: tl.constexpr, values: tl.tuple) -> tuple[tl.tuple, tl.tensor]:
    """Gives dropped elements weight 0 and harmless inputs, which raise no error and take no slow path."""
    target: tl.constexpr = rules.parameters
    mask: tl.constexpr = target + 1
    weight: tl.constexpr = target + 2
    kept = tl.full(values[0].shape, True, tl.int1)
    if rules.filled[weight]:
        kept &= values[weight] != 0
    if rules.filled[mask]:
        kept &= values[mask] != 0
    if rules.ignore_nan:
        kept &= values[target] == values[target]
    cleaned: tl.tuple = ()
    for slot in tl.static_range(len(values)):
        if slot <= target and rules.filled[slot]:
            cleaned += (tl.where(kept, values[slot], tl.full((), rules.stand_ins[slot], values[0].dtype)),)
        elif slot == weight and rules.filled[slot]:
            cleaned += (tl.where(kept, values[slot], 0.0),)
        else:
            cleaned += (values[slot],)
    return cleaned, kept


@device_function
def _is_outside(rules: tl.constexpr, values: tl.tuple, bound: tl.constexpr) -> tl.tensor:
    value = values[rules.bounds[bound][0]]
    outside = tl.full(value.shape, False, tl.int1)
    if rules.bounds[bound][1] != float("-inf"):
        outside |= value < tl.full((), rules.bounds[bound][1], value.dtype)
    if rules.bounds[bound][2] != float("inf"):
        outside |= value > tl.full((), rules.bounds[bound][2], value.dtype)
    return outside


@device_function
def _check_domains(
    words: tl.tuple, rules: tl.constexpr, values: tl.tuple, factor: tl.tensor, is_inside: tl.tensor
) -> tl.tensor:
    """Turns `factor` into NaN where a value is outside its domain, and reports it."""
    outside = tl.full(factor.shape, False, tl.int1)
    for bound in tl.static_range(len(rules.bounds)):
        outside |= _is_outside(rules, values, bound)
    if anywhere(outside):
        factor = tl.where(outside, float("nan"), factor)
        _report(words, rules, values, is_inside)
    return factor


@device_function
def _report(words: tl.tuple, rules: tl.constexpr, values: tl.tuple, is_inside: tl.tensor) -> None:
    """With the `error_code` of csrc/core/formula.h."""
    slots = tl.full(values[0].shape, -1, tl.int32)
    for bound in tl.static_range(len(rules.bounds)):
        outside = _is_outside(rules, values, bound)
        # Outside the drop-ins an infinity is an overflow like any other, which a gradient scaler must see.
        if not rules.drop_in:
            outside &= tl.abs(values[rules.bounds[bound][0]]) <= huge(values[0].dtype)
        slots = tl.where(outside, rules.bounds[bound][0], slots)
    slot = tl.max(tl.where(is_inside, slots, -1))
    family = words[place("own_family")].to(tl.int32) if rules.family == OWN_FAMILY else rules.family
    flag = words[place("error")]
    tl.store(pointer(flag, tl.int32), slot + (1 + family * _MAX_SLOTS), (slot >= 0) & (flag != 0))


@device_function
def _share(weight: tl.tensor, total: tl.tensor) -> tl.tensor:
    if total.dtype != weight.dtype:  # Weights whose total overflows are scaled down together with it.
        lift = tl.where(total > huge(weight.dtype), 2.0**-64, 1.0).to(weight.dtype)
        return divide(weight * lift, (total * lift).to(weight.dtype))
    else:
        return divide(weight, total)


@device_function
def evaluate_tile(
    words: tl.tuple,
    rules: tl.constexpr,
    terms_function: tl.constexpr,
    values: tl.tuple,
    options: tl.tuple,
    floors: tl.tuple,
    is_inside: tl.tensor,
) -> tl.tuple:
    """From a tile for each of the family's slots to one for the loss, and for each input's gradient.

    The tiles have one shape and the compute type, and that of an empty slot holds 1. `options` and `floors`
    are float64 scalars, and the denominator may be float64 too. Errors count only where `is_inside` holds.
    """
    inputs: tl.constexpr = rules.parameters + 1
    weight: tl.constexpr = inputs + 1
    denominator: tl.constexpr = inputs + 2
    upstream: tl.constexpr = inputs + 3

    # `factor` is the element's share of the result, or NaN if it holds a value that must not pass unnoticed.
    kept = tl.full(values[0].shape, True, tl.int1)
    if _is_weighted(rules):
        values, kept = _drop(rules, values)
    factor = values[weight]
    if rules.filled[denominator]:
        factor = _share(factor, values[denominator])
    if rules.finite_inputs:
        for slot in tl.static_range(inputs):
            if rules.filled[slot]:
                factor = fma(values[slot], 0.0, factor)  # NaN if the input is not finite.
    if len(rules.bounds) > 0:
        factor = _check_domains(words, rules, values, factor, is_inside)

    terms = terms_function(values[:inputs], options, floors)

    results: tl.tuple = (tl.where(kept, terms[0] * factor, 0.0),)
    if rules.is_outermost:
        factor *= values[upstream] * number(words[place("gradient_scale")], factor.dtype)
    if not rules.drop_in:
        # An element that nothing depends on adds exactly 0, even where its gradient is not finite.
        kept &= values[upstream] != 0
    for output in tl.static_range(1, len(terms)):
        results += (tl.where(kept, terms[output] * factor, 0.0),)
    return results
