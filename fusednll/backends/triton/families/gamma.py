"""Gamma(concentration a, rate b): a Poisson loss for the "count" a at the "mean" b y, plus log(y / a)."""

import triton.language as tl

from fusednll.backends.triton.arithmetic import divide, fma, tiny
from fusednll.backends.triton.elementary import log, log_or
from fusednll.backends.triton.families.poisson import fit_by_ratio
from fusednll.backends.triton.language import device_function
from fusednll.backends.triton.parameter import Parameter, log_of, log_slope


@device_function
def _log_y(y: tl.tensor, a: tl.tensor) -> tl.tensor:
    """At y = 0 with a = 1 the term (a - 1) log y is 0."""
    return tl.where((y == 0) & (a == 1), 0.0, log(y))


@device_function
def _careful_log_mean(rate: Parameter, y: tl.tensor, a: tl.tensor) -> tl.tensor:
    return log_of(rate) + _log_y(y, a)


@device_function
def _careful_log_y_over_a(y: tl.tensor, concentration: Parameter) -> tl.tensor:
    return _log_y(y, concentration.value) - log_of(concentration)


@device_function
def gamma(parameters: tl.tuple, y: tl.tensor, scalar: tl.tensor, formula: tl.constexpr) -> tl.tuple:
    concentration, rate = parameters
    a = concentration.value
    poisson = fit_by_ratio(rate.value * y, a, True, _careful_log_mean, (rate, y, a))
    y_over_a = tl.where(a < tiny(a.dtype), 0.0, divide(y, a))
    log_y_over_a = log_or(y_over_a, _careful_log_y_over_a, (y, concentration))
    return (
        tl.where((y == 0) & (a != 1), (a - 1) * float("inf"), poisson.loss + log_y_over_a),
        fma(poisson.slope, concentration.slope, -log_slope(concentration)),
        fma(y, rate.slope, -a * log_slope(rate)),
        rate.value - tl.where(a == 1, 0.0, divide(a - 1, y)),
    )
