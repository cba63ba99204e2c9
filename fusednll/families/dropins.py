"""torch's poisson_nll_loss and gaussian_nll_loss."""

from fusednll.families.declaration import NON_NEGATIVE, family
from fusednll.families.poisson import Stirling
from fusednll.formulas import (
    LOG_2PI,
    Constant,
    Option,
    Parameter,
    Terms,
    Value,
    at_least,
    branch,
    exp,
    fma,
    log,
    select,
)


@family(drop_in=True, finite_inputs=False, is_short=True)
def poisson_nll_log_input(input: Parameter, y: Value, constant: Constant) -> Terms:
    """exp(x) - y x"""
    x = input.value
    rate = exp(x)
    plain = fma(-y, x, rate)
    series = Stirling(y, is_exact=False)
    log_q, misfit = series.fit_by_log(rate, x)
    full = select(y > 1, series.loss(misfit), plain), series.slope(log_q)
    loss, y_gradient = branch(constant.is_stirling, full, (plain, -x))
    return Terms(loss, (rate - y, y_gradient))


@family(drop_in=True, finite_inputs=False, is_short=True)
def poisson_nll_rate_input(input: Parameter, y: Value, eps: Option, constant: Constant) -> Terms:
    """x - y log(x + eps)"""
    x = input.value
    rate = x + eps.value
    log_rate = log(rate)
    series = Stirling(y, is_exact=False)
    log_q, misfit = series.fit_by_ratio(rate, log_rate)
    full = select(y > 1, series.loss(misfit) - eps.value, fma(-y, log_q, x)), series.slope(log_q)
    loss, y_gradient = branch(constant.is_stirling, full, (fma(-y, log_rate, x), -log_rate))
    return Terms(loss, (1 - y / rate, y_gradient))


@family({"var": NON_NEGATIVE}, drop_in=True, finite_inputs=False, is_short=True)
def gaussian_nll(input: Parameter, var: Parameter, y: Value, eps: Option, constant: Constant) -> Terms:
    """(log c + (x - y)^2 / c) / 2 with c = max(var, eps). The clamp passes the gradient straight through."""
    error, variance = input.value - y, at_least(var.value, eps.value)
    # One reciprocal serves both divisions, unless eps lets the variance be subnormal.
    inverse = 1 / variance

    def over_variance(x: Value) -> Value:
        return branch(eps.is_positive, x * inverse, x / variance)

    # Dividing before squaring keeps every intermediate in range whenever the result is.
    pull = over_variance(error)
    half_square = 0.5 * error * pull
    plain = fma(0.5, log(variance), half_square)
    loss = branch(constant.is_exact, plain + LOG_2PI / 2, plain)
    return Terms(loss, (pull, over_variance(0.5 - half_square), -pull))
