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
    error, log_std = y - loc.value, log_of(scale) * (1 / power)
    loss = log_std + LOG_2PI / 2 if formula.constant == "exact" else log_std

    # pull = error / var, and half_square = error^2 / (2 var), both times the emphasis var^beta.
    if formula.has_scalar:
        emphasis, pull = exp(2 * beta * log_std), xmul(error, exp(2 * (beta - 1) * log_std))
        half_square = 0.5 * pull * error
    elif power == 1:
        z = xmul(error, inverse(scale))
        emphasis, pull, half_square = 1.0, xmul(z, inverse(scale)), 0.5 * z * z
    else:
        emphasis, pull = 1.0, tl.where(error == 0, 0.0, divide(error, scale.value))
        half_square = 0.5 * pull * error
    scale_gradient = (0.5 * emphasis - half_square) * (log_slope(scale) * (2 / power))
    return loss * emphasis + half_square, -pull * loc.slope, scale_gradient, pull


@device_function
def normal_std(parameters: tl.tuple, y: tl.tensor, beta: tl.tensor, formula: tl.constexpr) -> tl.tuple:
    return _normal(parameters, y, beta, formula, 1)


@device_function
def normal_var(parameters: tl.tuple, y: tl.tensor, beta: tl.tensor, formula: tl.constexpr) -> tl.tuple:
    return _normal(parameters, y, beta, formula, 2)
