"""Student's t distribution."""

from fusednll.families.declaration import NON_NEGATIVE, family
from fusednll.formulas import (
    LOG_2,
    LOG_2PI,
    Constant,
    Parameter,
    Terms,
    Value,
    branch,
    fma,
    rarely,
    select,
)
from fusednll.formulas.mathematics.logarithms import is_near_zero, log1p, log_or
from fusednll.formulas.mathematics.ranges import overflows
from fusednll.formulas.mathematics.stirling import (
    half_step_remainder,
    half_step_remainder_slope,
)
from fusednll.formulas.mathematics.wide import HALF, ONE, Wide, narrow, wide, wide_log1p


@family({"df": NON_NEGATIVE, "scale": NON_NEGATIVE})
def student_t(df: Parameter, loc: Parameter, scale: Parameter, y: Value, constant: Constant) -> Terms:
    """With n = df and w = ((y - loc) / scale)^2 / n:
      log(scale) + log(n pi) / 2 + lgamma(n / 2) - lgamma((n + 1) / 2) + (n + 1) / 2 log(1 + w).

    The terms in n alone are log(2 pi) / 2 + C(n), where C vanishes at large n. The recurrence of the gamma
    function gives C(n) = half_step_remainder at n / 2 + 1, plus log(1 + 1 / (n (n + 2))) / 2.
    """
    n = df.value
    u = 2 / (n + 2)
    step = fma(0.5 * u, df.inverse, 1)
    recurrence = log_or(step, -df.log - LOG_2)
    normaliser = fma(
        0.5, recurrence, branch(constant.is_exact, LOG_2PI / 2, LOG_2 / 2)
    ) + half_step_remainder(u)
    remainder_slope, recurrence_log_slope = half_step_remainder_slope(u), u / (n + 1)

    z = (y - loc.value) * scale.inverse
    w = z * (z * df.inverse)
    tail, rest = log1p(w, 1 + w), 1 / (1 + w)
    share = w * rest  # w / (1 + w)
    linear_pull = z * (1 + df.inverse) * scale.inverse
    pull = linear_pull * rest
    tail_less_share = select(is_near_zero(w), fma(w, share, -tail.shortfall), tail.value - share)
    usual = (
        fma(0.5, n, 0.5) * tail.value,
        0.5
        * fma(df.slope, tail_less_share + remainder_slope, -df.log_slope * (share + recurrence_log_slope)),
        -pull * loc.slope,
        fma(-share, n, rest) * scale.log_slope,
        pull,
    )
    extreme = overflows(fma(4, w, abs(linear_pull)) + (n + scale.value))
    careful = _out_of_range(df, loc, scale, y, remainder_slope, recurrence_log_slope)
    misfit, *gradients = rarely(extreme, careful, usual)
    return Terms(misfit + scale.log + normaliser, tuple(gradients))


def _out_of_range(
    df: Parameter,
    loc: Parameter,
    scale: Parameter,
    y: Value,
    remainder_slope: Value,
    recurrence_log_slope: Value,
) -> tuple[Value, ...]:
    """The same in wide numbers. log(1 + w) = -log(1 - share), and so its shortfall is tail_less_share."""
    n, error = df.wide.value, wide(y) - loc.wide.value
    spread = n * scale.wide.value * scale.wide.value
    square = error * error
    w = square / spread
    share, rest = w / (ONE + w), ONE / (ONE + w)
    log_rest = wide_log1p(Wide(-share.factor, share.exponent), rest)
    pull = error / (spread + square) * (n + ONE)
    through_value = df.wide.slope * (log_rest.shortfall + wide(remainder_slope))
    through_log = df.wide.log_slope * (share + wide(recurrence_log_slope))
    return (
        -narrow(HALF * log_rest.value * (n + ONE)),
        narrow(HALF * (through_value - through_log)),
        -narrow(pull * loc.wide.slope),
        narrow((rest - share * n) * scale.wide.log_slope),
        narrow(pull),
    )
