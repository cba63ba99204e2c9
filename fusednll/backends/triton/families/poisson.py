"""Poisson(rate, exposure): mean - y log(mean) + lgamma(y + 1), with mean = rate exposure."""

from typing import NamedTuple

import triton.language as tl

from fusednll.backends.triton.arithmetic import anywhere, at_least, divide, fma, out_of_range, xmul
from fusednll.backends.triton.elementary import LOG_2, LOG_2PI, exp_curve, log, log_or
from fusednll.backends.triton.language import device_function
from fusednll.backends.triton.parameter import careful_log_mean, log_of, mean_gradient, mean_of
from fusednll.backends.triton.special import digamma_remainder, stirling_remainder


class PoissonTerms(NamedTuple):
    """The loss without cancellation at large y. With `exact` off it is torch's Stirling approximation."""

    loss: tl.tensor  # With `exact` off, only where y > 1.
    slope: tl.tensor  # The derivative in y.
    log_q: tl.tensor  # q = mean / n, where n is the point of Stirling's series.


@device_function
def _stirling_point(y: tl.tensor, exact: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    n = y + 1 if exact else at_least(y, 1.0)
    return n, log(n)


@device_function
def _from_misfit(
    mean: tl.tensor,
    y: tl.tensor,
    n: tl.tensor,
    log_n: tl.tensor,
    log_q: tl.tensor,
    misfit: tl.tensor,
    exact: tl.constexpr,
) -> PoissonTerms:
    """The misfit is n (q - 1) - y log q."""
    loss = misfit + fma(log_n, 0.5, LOG_2PI / 2)
    if exact:
        u = divide(1.0, n)
        loss, slope = tl.where(y == 0, mean, loss + stirling_remainder(u)), digamma_remainder(u)
    else:
        slope = tl.where(y > 1, divide(0.5, n), 0.0)
    return PoissonTerms(loss, slope - log_q, log_q)


@device_function
def fit_by_ratio(
    mean: tl.tensor, y: tl.tensor, exact: tl.constexpr, log_mean: tl.constexpr, factors: tl.tuple
) -> PoissonTerms:
    """`log_mean(*factors)` is called only if q under- or overflows."""
    n, log_n = _stirling_point(y, exact)
    q = divide(mean, n)
    log_q, lost = log(q), out_of_range(q)
    if anywhere(lost):
        log_q = tl.where(lost, log_mean(*factors) - log_n, log_q)
    misfit = fma(y, (q - 1) - log_q, q - 1 if exact else 0.0)
    return _from_misfit(mean, y, n, log_n, log_q, misfit, exact)


@device_function
def fit_by_log(mean: tl.tensor, log_mean: tl.tensor, y: tl.tensor, exact: tl.constexpr) -> PoissonTerms:
    """Saves a division and a logarithm, but only if log(mean) is the input itself."""
    n, log_n = _stirling_point(y, exact)
    log_q = log_mean - log_n
    near = fma(n * log_q, log_q * exp_curve(log_q), log_q if exact else 0.0)
    misfit = tl.where(tl.abs(log_q) < LOG_2 / 2, near, fma(-y, log_q, mean - n))
    return _from_misfit(mean, y, n, log_n, log_q, misfit, exact)


@device_function
def poisson(parameters: tl.tuple, y: tl.tensor, scalar: tl.tensor, formula: tl.constexpr) -> tl.tuple:
    rate, exposure = parameters
    mean = mean_of(rate, exposure, formula.given[1])
    exact: tl.constexpr = formula.constant == "exact"
    if formula.constant == "drop":
        slope = -(log_or(mean, careful_log_mean, parameters) if formula.given[1] else log_of(rate))
        loss = mean + xmul(y, slope)
    else:
        if formula.links[0] == "exp" and not formula.has_floor[0] and not formula.given[1]:
            loss, slope, log_q = fit_by_log(mean, rate.raw, y, exact)
        else:
            loss, slope, log_q = fit_by_ratio(mean, y, exact, careful_log_mean, parameters)
        if not exact:
            loss = tl.where(y > 1, loss, mean - xmul(y, log_q))
    return loss, mean_gradient(rate, exposure, y), mean_gradient(exposure, rate, y), slope
