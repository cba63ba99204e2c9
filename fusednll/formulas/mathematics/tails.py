"""Logarithms of tail probabilities, right where the probability underflows and where it rounds to 1."""

from fusednll.formulas.expression import Mask, Record, Value
from fusednll.formulas.functions import function
from fusednll.formulas.mathematics.logarithms import log1p
from fusednll.formulas.mathematics.ranges import xmul
from fusednll.formulas.mathematics.wide import Wide, narrow, select_wide, wide, wide_exp
from fusednll.formulas.operations import LOG_2, exp, nearest_integer, polynomial, rarely, select, sqrt


class HazardTail(Record):
    """Minus the logarithm of a tail, and its derivative in the logarithm of the cumulative hazard."""

    loss: Value
    log_slope: Value


@function()
def hazard_tail(is_upper: Mask, hazard: Value, log_hazard: Value) -> HazardTail:
    """The upper tail is exp(-hazard), and the lower one the rest."""
    survival, is_small = exp(-hazard), hazard < LOG_2 / 2
    # The lower tail is 1 - deficit, times the hazard where that is small.
    deficit = select(is_small, hazard * polynomial("Exp", -hazard), survival)
    rest = 1 - deficit
    lower_loss = -log1p(-deficit, rest).value - select(is_small, log_hazard, 0)
    fall = xmul(survival, select(is_small, 1, hazard)) / rest
    is_lower = ~is_upper
    # Survival data has no lower tails, and should not pay for them.
    loss, log_slope = rarely(is_lower, (lower_loss, -fall), (hazard, hazard), is_rare=False)
    return HazardTail(loss, log_slope)


class WideHazardTail(Record):
    loss: Value
    log_slope: Wide


@function(seldom=True)
def wide_hazard_tail(is_upper: Mask, hazard: Wide, log_hazard: Value) -> WideHazardTail:
    plain = narrow(hazard)
    tail = hazard_tail(is_upper, plain, log_hazard)
    # From 40 on, the lower tail is 1 even in float64.
    lower = select_wide(
        plain > 40, wide_exp(-plain) * Wide(-hazard.factor, hazard.exponent), wide(tail.log_slope)
    )
    return WideHazardTail(tail.loss, select_wide(is_upper, hazard, lower))


@function(seldom=True)
def wide_sqrt(x: Wide) -> Wide:
    half = nearest_integer(0.5 * x.exponent)
    return Wide(sqrt(narrow(Wide(x.factor, x.exponent - 2 * half))), half)
