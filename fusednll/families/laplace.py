"""The Laplace distribution."""

from fusednll.families.declaration import NON_NEGATIVE, family
from fusednll.formulas import (
    LOG_2,
    TINY,
    Constant,
    Parameter,
    Terms,
    Value,
    branch,
    rarely,
    select,
)
from fusednll.formulas.mathematics.ranges import overflows
from fusednll.formulas.mathematics.wide import ONE, Wide, narrow, wide


@family({"scale": NON_NEGATIVE}, is_short=True)
def laplace(loc: Parameter, scale: Parameter, y: Value, constant: Constant) -> Terms:
    """log(2 scale) + |y - loc| / scale"""
    error = y - loc.value
    pull = select(error == 0, 0, select(error < 0, -scale.inverse, scale.inverse))
    ratio = abs(error) * scale.inverse
    usual = ratio, -pull * loc.slope, (1 - ratio) * scale.log_slope, pull
    overflowed = overflows(ratio + scale.value)
    # An underflowed location would put a target of 0 on the kink.
    extreme = branch(loc.is_linked, overflowed | (loc.value < TINY), overflowed)
    distance, *gradients = rarely(extreme, _out_of_range(loc, scale, y), usual)

    loss = scale.log + distance
    return Terms(branch(constant.is_exact, loss + LOG_2, loss), tuple(gradients))


def _out_of_range(loc: Parameter, scale: Parameter, y: Value) -> tuple[Value, ...]:
    error = wide(y) - loc.wide.value
    sign = select(error.factor == 0, 0, select(error.factor < 0, -1, 1))
    pull = Wide(sign, 0) / scale.wide.value
    ratio = error * pull
    scale_gradient = narrow((ONE - ratio) * scale.wide.log_slope)
    return narrow(ratio), -narrow(pull * loc.wide.slope), scale_gradient, narrow(pull)
