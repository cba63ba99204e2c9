"""Poisson(rate, exposure): mean - y log(mean) + lgamma(y + 1), with mean = rate exposure."""

from typing import NamedTuple

import triton.language as tl

from fusednll.backends.triton.arithmetic import anywhere, at_least, divide, fma, out_of_range, xmul
from fusednll.backends.triton.elementary import LOG_2PI, log, log_or
from fusednll.backends.triton.language import device_function
from fusednll.backends.triton.parameter import careful_log_mean, log_of, mean_gradient
from fusednll.backends.triton.special import digamma_remainder, stirling_remainder


class PoissonTerms(NamedTuple):
    loss: tl.tensor
    slope: tl.tensor  # The derivative in y.
    log_ratio: tl.tensor


@device_function
def poisson_terms(
    mean: tl.tensor, y: tl.tensor, exact: tl.constexpr, log_mean: tl.constexpr, factors: tl.tuple
) -> PoissonTerms:
    """The loss without cancellation at large y, or with `exact` off torch's Stirling approximation.

    `log_mean(*factors)` is called only if the mean under- or overflowed.
    """
    n = y + 1 if exact else at_least(y, 1.0)
    ratio, log_n = divide(mean, n), log(n)
    log_ratio, lost = log(ratio), out_of_range(ratio)
    if anywhere(lost):
        log_ratio = tl.where(lost, log_mean(*factors) - log_n, log_ratio)

    common = fma(y, (ratio - 1) - log_ratio, fma(log_n, 0.5, LOG_2PI / 2))
    if exact:
        u = divide(1.0, n)
        loss = tl.where(y == 0, ratio, common + ((ratio - 1) + stirling_remainder(u)))
        slope = digamma_remainder(u) - log_ratio
    else:
        loss = tl.where(y > 1, common, ratio - xmul(y, log_ratio))
        slope = tl.where(y > 1, divide(0.5, n), 0.0) - log_ratio
    return PoissonTerms(loss, slope, log_ratio)


@device_function
def poisson(parameters: tl.tuple, y: tl.tensor, scalar: tl.tensor, formula: tl.constexpr) -> tl.tuple:
    rate, exposure = parameters
    mean = rate.value * exposure.value
    if formula.constant == "drop":
        slope = -(log_or(mean, careful_log_mean, parameters) if formula.given[1] else log_of(rate))
        loss = mean + xmul(y, slope)
    else:
        loss, slope, _ = poisson_terms(mean, y, formula.constant == "exact", careful_log_mean, parameters)
    return loss, mean_gradient(rate, exposure, y), mean_gradient(exposure, rate, y), slope
