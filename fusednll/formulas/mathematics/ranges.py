"""Where numbers stop being ordinary: zeros, underflow and overflow."""

from fusednll.formulas.expression import Mask, Value
from fusednll.formulas.functions import function
from fusednll.formulas.operations import HUGE, TINY, fma, select


@function()
def xmul(x: Value, y: Value) -> Value:
    """x y, but 0 where x is 0 even if y is infinite, as in torch.xlogy."""
    return select(x == 0, 0, x * y)


@function()
def overflows(x: Value) -> Mask:
    """Where a non-negative value is infinite, or NaN as after 0 times infinity."""
    return ~(x <= HUGE)


@function()
def out_of_range(x: Value) -> Mask:
    """Where a non-negative value has left the range in which it keeps its precision."""
    return ~((x >= TINY) & (x <= HUGE))


@function()
def far_apart(least: Value, total: Value) -> Mask:
    """Where some non-negative values, or a ratio of two, may be out of range. Takes their least and sum."""
    return ~((least >= fma(total, 8 * TINY, 8 * TINY)) & (total <= HUGE / 8))
