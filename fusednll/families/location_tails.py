"""The tails of the families with a location and a scale, for `Censored`.

Each is -log P(Y >= y) where `side` is 1, and -log P(Y <= y) where it is -1.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from fusednll.families.declaration import NON_NEGATIVE, family
from fusednll.formulas import LOG_2, TINY, Parameter, Terms, Value, at_least, exp, log, rarely, select
from fusednll.formulas.mathematics.logarithms import log1p
from fusednll.formulas.mathematics.normal import LogCdf, log_ndtr, normal_log_density
from fusednll.formulas.mathematics.ranges import overflows
from fusednll.formulas.mathematics.tails import wide_sqrt
from fusednll.formulas.mathematics.wide import HALF, Wide, narrow, select_wide, wide, wide_exp
from fusednll.formulas.operations import sqrt


class _Standard(NamedTuple):
    """A distribution that is symmetric about 0."""

    log_cdf: Callable[[Value], LogCdf]
    log_density: Callable[[Value], Value]


def _laplace_log_density(z: Value) -> Value:
    return -abs(z) - LOG_2


def _laplace_log_cdf(z: Value) -> LogCdf:
    beyond = 0.5 * exp(-abs(z))  # P(Z > |z|), and the density too.
    within = 1 - beyond
    return LogCdf(select(z < 0, z - LOG_2, log1p(-beyond, within).value), select(z < 0, 1, beyond / within))


_NORMAL, _LAPLACE = _Standard(log_ndtr, normal_log_density), _Standard(_laplace_log_cdf, _laplace_log_density)


@family({"std": NON_NEGATIVE}, is_part=True, from_steps=("side", "target"))
def normal_std_tail(loc: Parameter, std: Parameter, side: Parameter, y: Value) -> Terms:
    """-log P(Z <= side (loc - y) / std), for a standard normal Z."""
    return _tail(_NORMAL, loc, std, side.value, y)


@family({"var": NON_NEGATIVE}, is_part=True, from_steps=("side", "target"))
def normal_var_tail(loc: Parameter, var: Parameter, side: Parameter, y: Value) -> Terms:
    """-log P(Z <= side (loc - y) / sqrt(var)), for a standard normal Z."""
    return _tail(_NORMAL, loc, var, side.value, y, is_variance=True)


@family({"scale": NON_NEGATIVE}, is_part=True, from_steps=("side", "target"))
def log_normal_tail(loc: Parameter, scale: Parameter, side: Parameter, y: Value) -> Terms:
    """-log P(Z <= side (loc - log y) / scale), for a standard normal Z. A y below 0 counts as 0."""
    return _tail(_NORMAL, loc, scale, side.value, y, of_log=True)


@family({"scale": NON_NEGATIVE}, is_part=True, from_steps=("side", "target"))
def laplace_tail(loc: Parameter, scale: Parameter, side: Parameter, y: Value) -> Terms:
    """-log P(Z <= side (loc - y) / scale), for a standard Laplace Z."""
    return _tail(_LAPLACE, loc, scale, side.value, y)


def _tail(
    standard: _Standard,
    loc: Parameter,
    spread: Parameter,
    side: Value,
    y: Value,
    is_variance: bool = False,
    of_log: bool = False,
) -> Terms:
    bound = log(y) if of_log else y
    rise = side * (sqrt(spread.inverse) if is_variance else spread.inverse)  # The slope of z in loc.
    z = (loc.value - bound) * rise
    tail = standard.log_cdf(z)
    pull = tail.slope * rise
    spread_gradient = tail.slope * spread.log_slope * (0.5 * z if is_variance else z)
    # The most that tail.slope is multiplied by. While that is in range, tail.slope may underflow unnoticed.
    lever = (abs(z) + 1) * spread.inverse
    y_gradient, far_bound = pull, bound
    if of_log:
        inverse_y = 1 / y
        y_gradient, lever = pull * inverse_y, lever * at_least(inverse_y, 1) + inverse_y
        far_bound = select(y < 0, -math.inf, bound)

    loss, loc_gradient, spread_gradient, y_gradient = rarely(
        overflows(lever + spread.value),
        _out_of_range(standard, loc, spread, side, far_bound, is_variance, wide(y) if of_log else None),
        (-tail.value, -pull * loc.slope, spread_gradient, y_gradient),
    )
    return Terms(loss, (loc_gradient, spread_gradient, 0, y_gradient))


def _out_of_range(
    standard: _Standard,
    loc: Parameter,
    spread: Parameter,
    side: Value,
    bound: Value,
    is_variance: bool,
    y_per_bound: Wide | None,
) -> tuple[Value, ...]:
    """The same in wide numbers."""
    scale = Wide(side, 0) * (wide_sqrt(spread.wide.value) if is_variance else spread.wide.value)
    z = (loc.wide.value - wide(bound)) / scale
    plain = narrow(z)
    tail = standard.log_cdf(plain)
    # Where the slope underflows, the probability is 1.
    slope = select_wide(tail.slope < TINY, wide_exp(standard.log_density(plain)), wide(tail.slope))
    pull, spread_gradient = slope / scale, slope * z * spread.wide.log_slope
    return (
        -tail.value,
        -narrow(pull * loc.wide.slope),
        narrow(HALF * spread_gradient if is_variance else spread_gradient),
        narrow(pull if y_per_bound is None else pull / y_per_bound),
    )
