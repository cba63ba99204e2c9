"""NegativeBinomial(mean m, concentration r, exposure), with n = r + y:

lgamma(r) + lgamma(y + 1) - lgamma(n) + r log(1 + m / r) + y log(1 + r / m).

Its leading terms are -r log a - y log b, where a = n / (r + m) and b = a m / y.
"""

from typing import NamedTuple

import triton.language as tl

from fusednll.backends.triton.arithmetic import anywhere, at_most, divide, fma, huge, out_of_range, tiny, xmul
from fusednll.backends.triton.elementary import LOG_2PI, Log1p, log, log1p, log1p_or, log_or, softplus
from fusednll.backends.triton.language import device_function
from fusednll.backends.triton.parameter import (
    Parameter,
    careful_log_mean,
    inverse,
    log_of,
    log_slope,
    mean_gradient,
    mean_of,
)
from fusednll.backends.triton.special import (
    digamma_remainder,
    log_factorial,
    log_factorial_slope,
    stirling_split,
)


class _Shared(NamedTuple):
    rate: Parameter
    concentration: Parameter
    exposure: Parameter
    y: tl.tensor
    m: tl.tensor
    r: tl.tensor
    n: tl.tensor
    inverse_total: tl.tensor  # 1 / (r + m)
    p: tl.tensor  # r / (r + m)
    a: tl.tensor
    a_less_1: tl.tensor


@device_function
def _share(
    rate: Parameter, concentration: Parameter, exposure: Parameter, m: tl.tensor, y: tl.tensor
) -> _Shared:
    r = concentration.value
    n, inverse_total = r + y, divide(1.0, r + m)
    p, a, a_less_1 = r * inverse_total, n * inverse_total, (y - m) * inverse_total
    both_underflowed = r + m < tiny(r.dtype)
    if anywhere(both_underflowed):
        p = tl.where(
            both_underflowed, softplus(log_of(concentration) - careful_log_mean(rate, exposure)).slope, p
        )
        a = tl.where(both_underflowed & (y == 0), p, a)
        a_less_1 = tl.where(both_underflowed, a - 1, a_less_1)
    return _Shared(rate, concentration, exposure, y, m, r, n, inverse_total, p, a, a_less_1)


# The careful logarithms are for values that under- or overflowed.
@device_function
def _careful_log_r_over_m(s: _Shared) -> tl.tensor:
    return log_of(s.concentration) - careful_log_mean(s.rate, s.exposure)


@device_function
def _careful_log_n_over_r(s: _Shared) -> tl.tensor:
    log_r = log_of(s.concentration)
    return tl.where(s.y == 0, log_r, log(s.n)) - log_r


@device_function
def _careful_log_a(s: _Shared) -> tl.tensor:
    return _careful_log_n_over_r(s) - softplus(-_careful_log_r_over_m(s)).value


@device_function
def _careful_log_b(s: _Shared, x: tl.tensor) -> tl.tensor:
    return (log(s.r + x) - log(x)) - softplus(_careful_log_r_over_m(s)).value


@device_function
def _log_b(s: _Shared, x: tl.tensor) -> tl.tensor:
    """log(m (r + x) / (x (r + m))), for x > 0. At x = y it is log b."""
    inverse_x, share = divide(1.0, x), s.m * s.inverse_total
    b = share * fma(s.r, inverse_x, 1.0)
    lost = (at_most(s.m, share) < tiny(x.dtype)) | out_of_range(b)
    return log1p_or(s.p * (s.m - x) * inverse_x, b, lost, _careful_log_b, (s, x)).value


@device_function
def _loss(s: _Shared, log_a: Log1p) -> tl.tensor:
    of_r, of_y, of_n = stirling_split(s.r), stirling_split(s.y), stirling_split(s.n)
    log_n_over_r = log_or(1 + xmul(s.y, inverse(s.concentration)), _careful_log_n_over_r, (s,))
    remainders = (of_r.remainder - of_n.remainder) + (of_y.remainder + LOG_2PI / 2)
    lgammas = fma(log(divide(of_r.base, of_n.base) * of_y.base), 0.5, log_n_over_r) + remainders
    log_b = _log_b(s, tl.where(s.y == 0, 1.0, s.y))
    return fma(-s.r, log_a.value, tl.where(s.y == 0, 0.0, fma(-s.y, log_b, lgammas)))


@device_function
def _log_concentration_gradient(s: _Shared, log_a: Log1p) -> tl.tensor:
    """r (digamma(r) - digamma(n) + log(1 + m / r) + a - 1), with both digammas taken one step up."""
    inverse_n1 = divide(1.0, s.n + 1)
    step = at_most(xmul(s.y * inverse_n1, inverse(s.concentration)), huge(s.y.dtype))
    remainders = digamma_remainder(divide(1.0, s.r + 1)) - digamma_remainder(inverse_n1)
    fit = tl.where(s.a_less_1 <= huge(s.y.dtype), s.r * log_a.shortfall, s.p * (s.y - s.m))
    return fit + fma(
        s.r, log1p(step, 1 + step).value + remainders, -tl.where(s.y == 0, 0.0, divide(s.y, s.n))
    )


@device_function
def _target_gradient(s: _Shared) -> tl.tensor:
    """digamma(y + 1) - digamma(n) + log(1 + r / m)"""
    remainders = digamma_remainder(divide(1.0, s.y + 1)) - digamma_remainder(divide(1.0, s.n + 1))
    return remainders + divide(1.0, s.n) - _log_b(s, s.y + 1)


@device_function
def negative_binomial(
    parameters: tl.tuple, y: tl.tensor, scalar: tl.tensor, formula: tl.constexpr
) -> tl.tuple:
    rate, concentration, exposure = parameters
    s = _share(rate, concentration, exposure, mean_of(rate, exposure, formula.given[2]), y)
    log_a = log1p_or(s.a_less_1, s.a, out_of_range(s.a), _careful_log_a, (s,))
    loss, target_gradient = _loss(s, log_a), _target_gradient(s)
    if formula.constant != "exact":
        loss, target_gradient = loss - log_factorial(y), target_gradient - log_factorial_slope(y)
    return (
        loss,
        s.p * mean_gradient(rate, exposure, y),
        _log_concentration_gradient(s, log_a) * log_slope(concentration),
        s.p * mean_gradient(exposure, rate, y),
        target_gradient,
    )
