"""A family's parameter after its link, as in csrc/core/parameter.h."""

from typing import NamedTuple

import triton.language as tl

from fusednll.backends.triton.arithmetic import anywhere, at_most, divide, fma, tiny, xmul
from fusednll.backends.triton.elementary import exp, log, softplus
from fusednll.backends.triton.language import device_function


class Parameter(NamedTuple):
    """Formulas return gradients in the raw value: a term linear in the parameter goes through `slope`, and
    one in its logarithm through `log_slope`. The logarithm and its slope stay right if `value` underflows."""

    raw: tl.tensor
    value: tl.tensor
    slope: tl.tensor
    is_exp: tl.tensor  # Where value = exp(raw). Mostly a constant, and the compiler then drops one branch.


@device_function
def apply_link(raw: tl.tensor, floor: tl.tensor, formula: tl.constexpr, slot: tl.constexpr) -> Parameter:
    if formula.links[slot] == "exp":
        value = exp(raw)
        slope, is_exp = value, tl.full((), True, tl.int1)
    elif formula.links[slot] == "softplus":
        value, slope = softplus(raw)
        is_exp = raw < -40  # Even in double.
    else:
        value, slope, is_exp = raw, tl.full((), 1, raw.dtype), tl.full((), False, tl.int1)
    if formula.has_floor[slot]:
        value, is_exp = value + floor, tl.full((), False, tl.int1)
    return Parameter(raw, value, slope, is_exp)


@device_function
def inverse(parameter: Parameter) -> tl.tensor:
    return divide(1.0, parameter.value)


@device_function
def log_of(parameter: Parameter) -> tl.tensor:
    return tl.where(parameter.is_exp, parameter.raw, log(parameter.value))


@device_function
def log_slope(parameter: Parameter) -> tl.tensor:
    return tl.where(parameter.is_exp, 1.0, parameter.slope * inverse(parameter))


@device_function
def careful_log_mean(rate: Parameter, exposure: Parameter) -> tl.tensor:
    """log(rate exposure). Right where the product underflowed, but it cancels when the factors do."""
    return log_of(rate) + log_of(exposure)


@device_function
def mean_of(rate: Parameter, exposure: Parameter, has_exposure: tl.constexpr) -> tl.tensor:
    mean = rate.value * exposure.value
    if has_exposure:
        underflowed = at_most(rate.value, exposure.value) < tiny(mean.dtype)  # Their product may not have.
        if anywhere(underflowed):
            mean = tl.where(underflowed, exp(careful_log_mean(rate, exposure)), mean)
    return mean


@device_function
def mean_gradient(factor: Parameter, other: Parameter, y: tl.tensor) -> tl.tensor:
    """The gradient of mean - y log(mean) in one factor of the mean."""
    return fma(other.value, factor.slope, -xmul(y, log_slope(factor)))
