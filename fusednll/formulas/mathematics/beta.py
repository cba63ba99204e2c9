"""The careful steps of the beta family. Both concentrations take them, so they are kept out of line."""

from fusednll.formulas.expression import Record, Value
from fusednll.formulas.functions import function
from fusednll.formulas.mathematics.ranges import overflows
from fusednll.formulas.mathematics.stirling import scaled_digamma_remainder, stirling_remainder
from fusednll.formulas.mathematics.wide import ONE, Wide, narrow, select_wide, wide, wide_log1p


class WideBetaSide(Record):
    """The terms in one concentration. families/beta.py explains them."""

    misfit: Value
    factor: Wide
    gradient: Value


@function(seldom=True)
def wide_beta_side(
    a: Wide, less_one: Value, log_slope: Wide, b: Wide, share: Value, rest: Value
) -> WideBetaSide:
    is_small, a1 = less_one < -0.5, a + ONE
    n1 = a1 + b
    inverse_a1 = narrow(ONE / a1)
    digammas = (
        wide(scaled_digamma_remainder(inverse_a1)) / a1
        - wide(scaled_digamma_remainder(narrow(ONE / n1))) / n1
    )
    log_gradient = a * digammas - b / (a + b)
    u = wide(share) * b / a1 - wide(rest)
    logarithm = wide_log1p(u, wide(share) * n1 / a1)
    gradient = narrow((log_gradient - a * logarithm.value) * log_slope)
    power = select_wide(is_small | overflows(less_one), a, wide(less_one))
    misfit = narrow(power * logarithm.shortfall + select_wide(is_small, u, u + u)) + stirling_remainder(
        inverse_a1
    )
    return WideBetaSide(misfit, select_wide(is_small, wide(share), a1 / n1) / a, gradient)
