"""The beta distribution."""

import math
from typing import NamedTuple

from fusednll.families.declaration import NON_NEGATIVE, UNIT, family
from fusednll.formulas import LOG_2PI, Parameter, Terms, Value, at_most, fma, quick_log, rarely, select
from fusednll.formulas.mathematics.beta import wide_beta_side
from fusednll.formulas.mathematics.logarithms import log1p
from fusednll.formulas.mathematics.ranges import far_apart
from fusednll.formulas.mathematics.stirling import (
    digamma_remainder,
    stirling_remainder,
)
from fusednll.formulas.mathematics.wide import ONE, narrow, wide, wide_log


@family({"concentration1": NON_NEGATIVE, "concentration0": NON_NEGATIVE, "target": UNIT})
def beta(concentration1: Parameter, concentration0: Parameter, y: Value) -> Terms:
    """With a = concentration1, b = concentration0 and n = a + b:
      lgamma(a) + lgamma(b) - lgamma(n) - (a - 1) log y - (b - 1) log(1 - y).

    The lgammas are taken one step up, by Stirling's series. Their leading terms fold into the last two,
    leaving -a log(1 + u) - b log(1 + v), where 1 + u = y (n + 1) / (a + 1), and v likewise for b and 1 - y.
    As (a + 1) u + (b + 1) v = -1, the terms that are linear in u and v cancel exactly, and are left out.
    """
    a, b, rest = concentration1.value, concentration0.value, 1 - y
    n = a + b
    inverse_n, inverse_n1 = 1 / n, 1 / (n + 1)
    at_n = digamma_remainder(inverse_n1)
    one = _side(concentration1, b, y, rest, inverse_n, inverse_n1, at_n)
    zero = _side(concentration0, a, rest, y, inverse_n, inverse_n1, at_n)

    roots = fma(0.5, quick_log((a + 1) * inverse_n1 * (b + 1)), LOG_2PI / 2 - stirling_remainder(inverse_n1))
    usual = (
        (one.misfit + zero.misfit) + (quick_log(one.factor * n * zero.factor) + roots),
        one.gradient,
        zero.gradient,
        concentration0.less_one / rest - concentration1.less_one / y,
    )
    extreme = far_apart(at_most(at_most(a, b), at_most(y, rest)), n + 1)
    loss, *gradients = rarely(extreme, _out_of_range(concentration1, concentration0, y), usual)
    return Terms(loss, tuple(gradients))


class _Side(NamedTuple):
    """The terms in one concentration and its share, which is y or 1 - y."""

    misfit: Value
    factor: Value  # The loss has the logarithm of n times both sides' factors.
    gradient: Value


def _side(
    own: Parameter, b: Value, share: Value, rest: Value, inverse_n: Value, inverse_n1: Value, at_n: Value
) -> _Side:
    a = own.value
    inverse_a1 = 1 / (a + 1)
    u = fma(share, b * inverse_a1, -rest)
    growth = fma(b, inverse_a1, 1)  # (n + 1) / (a + 1)
    logarithm = log1p(u, share * growth)
    # From a = 1/2 on, log(share) joins -a log(1 + u), which would cancel it at a = 1.
    is_small = a < 0.5
    misfit = fma(select(is_small, a, own.less_one), logarithm.shortfall, select(is_small, u, u + u))
    factor = select(is_small, share, (a + 1) * inverse_n1) * own.inverse
    # digamma(a + 1) - digamma(n + 1) - log(share). The step back down takes off 1 / a - 1 / n.
    slope = (digamma_remainder(inverse_a1) - at_n) - logarithm.value
    gradient = fma(own.slope, slope, -own.log_slope * (b * inverse_n))
    return _Side(misfit + stirling_remainder(inverse_a1), factor, gradient)


def _out_of_range(concentration1: Parameter, concentration0: Parameter, y: Value) -> tuple[Value, ...]:
    """The same in wide numbers, and at the ends of the interval. In this order a GPU has registers enough."""
    at_end = select(y == 0, _at_end(concentration1, concentration0), _at_end(concentration0, concentration1))
    a, b, rest = concentration1.wide.value, concentration0.wide.value, 1 - y
    y_gradient = narrow(concentration0.wide_less_one / wide(rest) - concentration1.wide_less_one / wide(y))
    n1 = a + b + ONE
    roots = fma(0.5, wide_log((a + ONE) * (b + ONE) / n1), LOG_2PI / 2 - stirling_remainder(narrow(ONE / n1)))
    one = wide_beta_side(a, concentration1.less_one, concentration1.wide.log_slope, b, y, rest)
    partial, factor = one.misfit + roots, one.factor * (a + b)
    zero = wide_beta_side(b, concentration0.less_one, concentration0.wide.log_slope, a, rest, y)
    inside = (partial + zero.misfit) + wide_log(factor * zero.factor)
    return select((y == 0) | (y == 1), at_end, inside), one.gradient, zero.gradient, y_gradient


def _at_end(own: Parameter, other: Parameter) -> Value:
    # Where the share is 0, the density is 0 or infinite unless its power is 0.
    return select(own.less_one == 0, -other.log, own.less_one * math.inf)
