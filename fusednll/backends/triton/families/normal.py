"""Normal(loc, std or var): log(2 pi var) / 2 + (y - loc)^2 / (2 var), times stopgrad(var)^beta."""

import triton.language as tl

from fusednll.backends.triton.arithmetic import divide, xmul
from fusednll.backends.triton.elementary import LOG_2PI, exp
from fusednll.backends.triton.language import device_function
from fusednll.backends.triton.parameter import inverse, log_of, log_slope


@device_function
def _normal(
    parameters: tl.tuple, y: tl.tensor, beta: tl.tensor, formula: tl.constexpr, power: tl.constexpr
) -> tl.tuple:
    """The scale parameter is std^power."""
    loc, scale = parameters
    error, inverse_scale = y - loc.value, inverse(scale)
    scaled = tl.where(error == 0, 0.0, error * inverse_scale if power == 1 else divide(error, scale.value))
    pull = xmul(scaled, inverse_scale) if power == 1 else scaled  # error / var
    half_square = 0.5 * scaled * (scaled if power == 1 else error)
    log_std = log_of(scale) * (1 / power)

    loss = log_std + half_square
    if formula.constant == "exact":
        loss += LOG_2PI / 2
    terms: tl.tuple = loss, -pull * loc.slope, (0.5 - half_square) * (log_slope(scale) * (2 / power)), pull
    if formula.has_scalar:
        emphasis = exp(2 * beta * log_std)
        terms = [term * emphasis for term in terms]
    return terms


@device_function
def normal_std(parameters: tl.tuple, y: tl.tensor, beta: tl.tensor, formula: tl.constexpr) -> tl.tuple:
    return _normal(parameters, y, beta, formula, 1)


@device_function
def normal_var(parameters: tl.tuple, y: tl.tensor, beta: tl.tensor, formula: tl.constexpr) -> tl.tuple:
    return _normal(parameters, y, beta, formula, 2)
