"""The log-normal distribution."""

import math

from fusednll.families.declaration import NON_NEGATIVE, family
from fusednll.formulas import LOG_2PI, Constant, Parameter, Terms, Value, branch, fma, log, rarely, select
from fusednll.formulas.mathematics.ranges import overflows
from fusednll.formulas.mathematics.wide import HALF, ONE, narrow, wide, wide_log


@family({"scale": NON_NEGATIVE, "target": NON_NEGATIVE})
def log_normal(loc: Parameter, scale: Parameter, y: Value, constant: Constant) -> Terms:
    """log(2 pi) / 2 + log(scale y) + z^2 / 2, with z = (log y - loc) / scale."""
    log_y = log(y)
    z = (log_y - loc.value) * scale.inverse
    pull = z * scale.inverse
    usual = (
        fma(0.5 * z, z, scale.log + log_y),
        -pull * loc.slope,
        fma(-z, z, 1) * scale.log_slope,
        (1 + pull) / y,
    )
    # The logarithm of a scale that is far from 1 may cancel the target's.
    extreme = overflows(z * z) | (scale.value + scale.inverse > 1e5)
    plain, *gradients = rarely(extreme, _out_of_range(loc, scale, y, log_y), usual)
    return Terms(branch(constant.is_exact, plain + LOG_2PI / 2, plain), tuple(gradients))


def _out_of_range(loc: Parameter, scale: Parameter, y: Value, log_y: Value) -> tuple[Value, ...]:
    """The same in wide numbers, and at y = 0."""
    z = (wide(log_y) - loc.wide.value) / scale.wide.value
    pull = z / scale.wide.value
    return (
        select(y == 0, math.inf, narrow(HALF * z * z) + wide_log(scale.wide.value * wide(y))),
        -narrow(pull * loc.wide.slope),
        narrow((ONE - z * z) * scale.wide.log_slope),
        narrow((ONE + pull) / wide(y)),
    )
