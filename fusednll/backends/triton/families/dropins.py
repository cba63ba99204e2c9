"""torch's poisson_nll_loss and gaussian_nll_loss."""

import triton.language as tl

from fusednll.backends.triton.arithmetic import at_least, divide, fma
from fusednll.backends.triton.elementary import LOG_2PI, exp, log
from fusednll.backends.triton.families.poisson import fit_by_log, fit_by_ratio
from fusednll.backends.triton.language import device_function


@device_function
def poisson_nll_log_input(
    parameters: tl.tuple, y: tl.tensor, scalar: tl.tensor, formula: tl.constexpr
) -> tl.tuple:
    """exp(x) - y x"""
    x = parameters[0].value
    rate = exp(x)
    loss, slope = fma(-y, x, rate), -x
    if formula.constant == "stirling":
        full = fit_by_log(rate, x, y, False)
        loss, slope = tl.where(y > 1, full.loss, loss), full.slope
    return loss, rate - y, slope


@device_function
def poisson_nll_rate_input(
    parameters: tl.tuple, y: tl.tensor, eps: tl.tensor, formula: tl.constexpr
) -> tl.tuple:
    """x - y log(x + eps)"""
    x = parameters[0].value
    rate = x + eps
    if formula.constant == "stirling":
        full = fit_by_ratio(rate, y, False, log, (rate,))
        loss, slope = tl.where(y > 1, full.loss - eps, fma(-y, full.log_q, x)), full.slope
    else:
        slope = -log(rate)
        loss = fma(y, slope, x)
    return loss, 1 - divide(y, rate), slope


@device_function
def gaussian_nll(parameters: tl.tuple, y: tl.tensor, eps: tl.tensor, formula: tl.constexpr) -> tl.tuple:
    """(log c + (x - y)^2 / c) / 2 with c = max(var, eps). The clamp passes the gradient straight through."""
    error, variance = parameters[0].value - y, at_least(parameters[1].value, eps)
    # Dividing before squaring keeps every intermediate in range whenever the result is.
    pull = divide(error, variance)
    half_square = 0.5 * error * pull
    loss = fma(log(variance), 0.5, half_square)
    if formula.constant == "exact":
        loss += LOG_2PI / 2
    return loss, pull, divide(0.5 - half_square, variance), -pull
