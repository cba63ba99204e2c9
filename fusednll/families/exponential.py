"""The exponential distribution."""

from fusednll.families.declaration import NON_NEGATIVE, family
from fusednll.formulas import (
    HUGE,
    Parameter,
    Terms,
    Value,
    fma,
    rarely,
)
from fusednll.formulas.mathematics.wide import narrow, wide


@family({"rate": NON_NEGATIVE, "target": NON_NEGATIVE}, is_short=True)
def exponential(rate: Parameter, y: Value) -> Terms:
    """rate y - log(rate)"""
    usual = fma(rate.value, y, -rate.log), fma(rate.slope, y, -rate.log_slope)
    events = narrow(wide(y) * rate.wide.value)
    careful = events - rate.log, (events - 1) * rate.log_slope
    overflowed = rate.value > HUGE
    loss, rate_gradient = rarely(overflowed, careful, usual)
    return Terms(loss, (rate_gradient, rate.value))
