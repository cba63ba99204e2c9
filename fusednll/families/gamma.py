"""The gamma distribution."""

import math

from fusednll.families.declaration import NON_NEGATIVE, family
from fusednll.families.poisson import Stirling
from fusednll.formulas import (
    LOG_2PI,
    Parameter,
    Terms,
    Value,
    at_most,
    fma,
    log,
    rarely,
    select,
)
from fusednll.formulas.mathematics.ranges import far_apart
from fusednll.formulas.mathematics.stirling import (
    scaled_digamma_remainder,
    stirling_remainder,
)
from fusednll.formulas.mathematics.wide import ONE, narrow, select_wide, wide, wide_log, wide_log1p


@family({"concentration": NON_NEGATIVE, "rate": NON_NEGATIVE, "target": NON_NEGATIVE})
def gamma(concentration: Parameter, rate: Parameter, y: Value) -> Terms:
    """lgamma(a) - a log b - (a - 1) log y + b y, with concentration a and rate b.

    That is a Poisson loss for the "count" a at the "mean" b y, plus log(y / a), and so does not cancel at
    large a.
    """
    a, b = concentration.value, rate.value
    series = Stirling(a, is_exact=True)
    q = b * y * series.inverse_n
    log_q = log(q)
    usual = (
        series.loss(series.misfit(q, log_q)) + log(y * concentration.inverse),
        fma(concentration.slope, series.slope(log_q), -concentration.log_slope),
        fma(rate.slope, y, -a * rate.log_slope),
        b - (a - 1) / y,
    )
    extreme = far_apart(at_most(at_most(a, b), at_most(y, q)), (a + b) + (y + q))
    loss, *gradients = rarely(extreme, _out_of_range(concentration, rate, y), usual)
    return Terms(loss, tuple(gradients))


def _out_of_range(concentration: Parameter, rate: Parameter, y: Value) -> tuple[Value, ...]:
    """The same in wide numbers, and at y = 0."""
    a, b, outcome = concentration.wide.value, rate.wide.value, wide(y)
    # At y = 0 with a = 1 the term (a - 1) log y is 0, as it is at y = 1.
    at_origin = (y == 0) & (concentration.value == 1)
    mean, n = b * select_wide(at_origin, ONE, outcome), a + ONE
    excess, inverse_n = (mean - a - ONE) / n, narrow(ONE / n)
    log_q = wide_log1p(excess, mean / n)

    misfit = narrow(a * log_q.shortfall + excess)
    rest = fma(0.5, wide_log(n), LOG_2PI / 2) + stirling_remainder(inverse_n) + wide_log(outcome / a)
    at_zero = select(at_origin, -rate.log, (concentration.value - 1) * math.inf)
    slope = wide(scaled_digamma_remainder(inverse_n)) / n - log_q.value
    return (
        select(y == 0, at_zero, misfit + rest),
        narrow(concentration.wide.slope * slope - concentration.wide.log_slope),
        narrow(rate.wide.slope * outcome - a * rate.wide.log_slope),
        narrow(b - (a - ONE) / outcome),
    )
