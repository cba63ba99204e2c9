"""Laplace(loc, scale): log(2 scale) + |y - loc| / scale."""

import triton.language as tl

from fusednll.backends.triton.elementary import LOG_2
from fusednll.backends.triton.language import device_function
from fusednll.backends.triton.parameter import inverse, log_of, log_slope


@device_function
def laplace(parameters: tl.tuple, y: tl.tensor, scalar: tl.tensor, formula: tl.constexpr) -> tl.tuple:
    loc, scale = parameters
    error, inverse_scale = y - loc.value, inverse(scale)
    pull = tl.where(error == 0, 0.0, tl.where(error < 0, -inverse_scale, inverse_scale))
    distance = error * pull

    loss = log_of(scale) + distance
    if formula.constant == "exact":
        loss += LOG_2
    return loss, -pull * loc.slope, (1 - distance) * log_slope(scale), pull
