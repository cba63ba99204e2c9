"""What the wrappers ask of their bases. fusednll/families/wrappers.py has what they make of the answers."""

import math

from fusednll.formulas import Parameter, Value, at_most, fma, rarely, select
from fusednll.formulas.mathematics.ranges import out_of_range, overflows, xmul
from fusednll.formulas.mathematics.wide import narrow, wide
from fusednll.formulas.stages import stage


@stage("z")
def standardised(loc: Parameter, scale: Parameter, y: Value) -> Value:
    """(y - loc) / scale. It is NaN where a raw value is not finite, though the quotient might be."""
    usual = (y - loc.value) / scale.value
    extreme = out_of_range(abs(scale.value)) | overflows(abs(usual))
    z = rarely(extreme, narrow((wide(y) - loc.wide.value) / scale.wide.value), usual)
    return fma(loc.raw, 0, fma(scale.raw, 0, z))


@stage("turned")
def turned_side(scale: Parameter, side: Value) -> Value:
    """A negative scale swaps the tails."""
    return select(scale.value < 0, -side, side)


@stage("asked")
def past_hurdle(kept: Value, y: Value) -> Value:
    """The mask of a base that never gives 0."""
    return select(y == 0, 0, kept)


@stage("asked")
def past_hurdle_or_bound(lower: Parameter, upper: Parameter, kept: Value, y: Value) -> Value:
    """The mask of a censored base, which gives 0 where that is a bound."""
    return select((y != 0) | (lower.value == 0) | (upper.value == 0), kept, 0)


@stage("loss")
def impossible_unless(asked: Value, base_loss: Value) -> Value:
    return select(asked == 0, math.inf, base_loss)


@stage("seen", "hidden", "side", "point", "width")
def censoring(lower: Parameter, upper: Parameter, kept: Value, y: Value) -> tuple[Value, ...]:
    """Masks for the density and for the tails, which tail, and the point at which to take either.

    With one point for both, a compiler finds the terms that they have in common.
    """
    is_low = y <= lower.value
    is_hidden = is_low | (y >= upper.value)
    seen, hidden = select(is_hidden, 0, kept), select(is_hidden, kept, 0)
    point = select(kept == 0, 1, select(is_low, lower.value, at_most(y, upper.value)))
    return seen, hidden, select(is_low, -1, 1), point, upper.value - lower.value


@stage("lower_gradient", "upper_gradient")
def bound_gradients(
    lower: Parameter, upper: Parameter, side: Value, share: Value, tail_slope: Value
) -> tuple[Value, ...]:
    pull = xmul(share, tail_slope)
    return xmul(select(side < 0, pull, 0), lower.slope), xmul(select(side < 0, 0, pull), upper.slope)
