"""Exponential(rate): rate y - log(rate)."""

import triton.language as tl

from fusednll.backends.triton.arithmetic import fma
from fusednll.backends.triton.language import device_function
from fusednll.backends.triton.parameter import log_of, log_slope


@device_function
def exponential(parameters: tl.tuple, y: tl.tensor, scalar: tl.tensor, formula: tl.constexpr) -> tl.tuple:
    rate = parameters[0]
    return fma(rate.value, y, -log_of(rate)), fma(y, rate.slope, -log_slope(rate)), rate.value
