"""StudentT(df n, loc, scale), with w = ((y - loc) / scale)^2 / n:

log(scale) + log(n pi) / 2 + lgamma(n / 2) - lgamma((n + 1) / 2) + (n + 1) / 2 log(1 + w).
"""

import triton.language as tl

from fusednll.backends.triton.arithmetic import anywhere, divide, fma, huge, xmul
from fusednll.backends.triton.elementary import LOG_2, LOG_2PI, log, log1p, log_or, softplus
from fusednll.backends.triton.language import device_function
from fusednll.backends.triton.parameter import Parameter, inverse, log_of, log_slope
from fusednll.backends.triton.special import half_step_remainder, half_step_remainder_slope


@device_function
def _careful_recurrence(df: Parameter) -> tl.tensor:
    return -log_of(df) - LOG_2


@device_function
def student_t(parameters: tl.tuple, y: tl.tensor, scalar: tl.tensor, formula: tl.constexpr) -> tl.tuple:
    df, loc, scale = parameters
    n, inverse_n, inverse_scale, log_scale = df.value, inverse(df), inverse(scale), log_of(scale)
    error = y - loc.value
    z = xmul(error, inverse_scale)
    w = xmul(z, z * inverse_n)

    log1p_w = log1p(w, 1 + w)
    rest = divide(1.0, 1 + w)
    tail, share = log1p_w.value, w * rest  # share = w / (1 + w)
    pull = tl.where(z == 0, 0.0, z * rest * (1 + inverse_n) * inverse_scale)  # The gradient in y.
    overflowed = w > huge(w.dtype) / 4
    if anywhere(overflowed):
        from_logs = softplus(2 * (log(tl.abs(error)) - log_scale) - log_of(df))
        tail = tl.where(overflowed, from_logs.value, tail)
        share = tl.where(overflowed, from_logs.slope, share)
        rest = tl.where(overflowed, 1 - share, rest)
        pull = tl.where(overflowed, divide((n + 1) * share, error), pull)

    u = divide(2.0, n + 2)
    recurrence = log_or(fma(0.5 * u, inverse_n, 1.0), _careful_recurrence, (df,))
    constant: tl.constexpr = LOG_2PI / 2 if formula.constant == "exact" else LOG_2 / 2
    loss = fma(0.5 * (n + 1), tail, log_scale) + (fma(recurrence, 0.5, constant) + half_step_remainder(u))

    tail_less_share = tl.where(log1p_w.near_zero, fma(w, share, -log1p_w.shortfall), tail - share)
    df_gradient = 0.5 * fma(
        tail_less_share + half_step_remainder_slope(u), df.slope, -log_slope(df) * (share + divide(u, n + 1))
    )
    return loss, df_gradient, -pull * loc.slope, fma(-share, n, rest) * log_slope(scale), pull
