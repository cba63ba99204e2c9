"""The negative binomial distribution."""

from typing import NamedTuple

from fusednll.families.declaration import NON_NEGATIVE, family
from fusednll.families.poisson import factor_gradient, wide_factor_gradient
from fusednll.formulas import (
    HUGE,
    LOG_2PI,
    TINY,
    Constant,
    Mask,
    Parameter,
    Terms,
    Value,
    at_least,
    at_most,
    branch,
    fma,
    log,
    quick_log,
    rarely,
    select,
)
from fusednll.formulas.mathematics.links import WideParameter
from fusednll.formulas.mathematics.logarithms import log1p
from fusednll.formulas.mathematics.ranges import far_apart
from fusednll.formulas.mathematics.stirling import (
    digamma_remainder,
    factorial_base,
    factorial_remainder,
    log_factorial,
    log_factorial_slope,
)
from fusednll.formulas.mathematics.wide import ONE, Wide, narrow, select_wide, wide, wide_log, wide_log1p


class _Remainders(NamedTuple):
    """What the gamma functions leave that is small, and so needs no wide numbers."""

    of_loss: Value
    of_concentration: Value  # r times its part in the derivative in r.
    of_target: Value


@family(
    dict.fromkeys(("mean", "concentration", "exposure", "target"), NON_NEGATIVE),
    optional=("exposure",),
    counts=True,
    cheap_at_zero=True,
)
def negative_binomial(
    mean: Parameter, concentration: Parameter, exposure: Parameter, y: Value, constant: Constant
) -> Terms:
    """With m = mean exposure, r = concentration and n = r + y:
      lgamma(r) + lgamma(y + 1) - lgamma(n) + r log(1 + m / r) + y log(1 + r / m).

    The leading terms of the three lgammas fold into the last two, leaving -r log a - y log b, where
    a = n / (r + m) and b = a m / y. Both tend to 1 for a good fit, and a - 1 and b - 1 have exact forms.
    """
    m = branch(exposure.is_present, mean.value * exposure.value, mean.value)
    # Beyond these bounds the remainders no longer change, and the other terms are redone.
    r = at_most(at_least(concentration.value, TINY), HUGE / 4)
    inverse_r = at_most(concentration.inverse, 1 / TINY)
    n, inverse_total = r + y, 1 / (r + m)
    p, share = r * inverse_total, m * inverse_total
    log_a = log1p((y - m) * inverse_total, n * inverse_total)
    remainders = _remainders(r, inverse_r, y, n)

    def log_b(x: Value) -> Value:
        # log(m (r + x) / (x (r + m))), for x > 0.
        inverse_x = 1 / x
        return log1p(p * (m - x) * inverse_x, share * fma(r, inverse_x, 1)).value

    y_or_1 = select(y == 0, 1, y)
    lgammas = log(fma(y, inverse_r, 1)) + remainders.of_loss
    total = fma(-r, log_a.value, select(y == 0, 0, fma(-y, log_b(y_or_1), lgammas)))
    # r (digamma(r) - digamma(n) + log(1 + m / r) + a - 1), with the logarithms merged.
    log_r_gradient = fma(r, log_a.shortfall, select(y == 0, 0, remainders.of_concentration - y / n))
    # digamma(y + 1) - digamma(n) + log(1 + r / m)
    y_slope = remainders.of_target + 1 / n - log_b(y + 1)
    usual = (
        total,
        p * factor_gradient(mean, exposure, y),
        log_r_gradient * concentration.log_slope,
        p * factor_gradient(exposure, mean, y),
        y_slope,
    )
    least_factor = branch(exposure.is_present, at_most(m, at_most(mean.value, exposure.value)), m)
    extreme = far_apart(at_most(least_factor, at_most(r, y_or_1)), n + m)
    careful = _out_of_range(mean.wide, concentration.wide, exposure.wide, y, remainders)
    exact, mean_gradient, r_gradient, exposure_gradient, exact_y_gradient = rarely(extreme, careful, usual)

    loss = branch(constant.is_exact, exact, exact - log_factorial(y))
    y_gradient = branch(constant.is_exact, exact_y_gradient, exact_y_gradient - log_factorial_slope(y))
    return Terms(loss, (mean_gradient, r_gradient, exposure_gradient, y_gradient))


def _remainders(r: Value, inverse_r: Value, y: Value, n: Value) -> _Remainders:
    bases = factorial_base(r) / factorial_base(n) * factorial_base(y)
    rests = (factorial_remainder(r) - factorial_remainder(n)) + (factorial_remainder(y) + LOG_2PI / 2)
    lgamma_remainders = fma(0.5, quick_log(bases), rests)

    # The digammas are taken one step up, where their remainders are small.
    inverse_n1 = 1 / (n + 1)
    at_n = digamma_remainder(inverse_n1)
    step = y * inverse_n1 * inverse_r
    digamma_remainders = r * (log1p(step, 1 + step).value + (digamma_remainder(1 / (r + 1)) - at_n))
    from_y_to_n = digamma_remainder(1 / (y + 1)) - at_n
    return _Remainders(lgamma_remainders, digamma_remainders, from_y_to_n)


def _out_of_range(
    mean: WideParameter,
    concentration: WideParameter,
    exposure: WideParameter,
    y: Value,
    remainders: _Remainders,
) -> tuple[Value, ...]:
    """The same in wide numbers."""
    # With r = m = y = 0 the loss is 0, but its gradients depend on m / r. Torch's form has the exposure equal
    # to r, so the zeros are taken as equal small numbers.
    has_no_mean = (mean.value.factor == 0) | (exposure.value.factor == 0)
    vanishes = (y == 0) & (concentration.value.factor == 0) & has_no_mean
    mean, concentration, exposure = (_off_zero(each, vanishes) for each in (mean, concentration, exposure))

    m, r, count = mean.value * exposure.value, concentration.value, wide(y)
    n, total = r + count, r + m
    p, share = r / total, m / total
    log_a = wide_log1p((count - m) / total, n / total)

    def log_b(x: Wide) -> Wide:
        return wide_log1p(p * (m - x) / x, share * (r + x) / x).value

    lgammas = wide_log(n / r) + remainders.of_loss
    y_over_n = narrow(count / n)
    digammas = select(narrow(r) > HUGE / 4, 0.5 * y_over_n, remainders.of_concentration) - y_over_n
    return (
        select(y == 0, 0, lgammas) - narrow(r * log_a.value + count * log_b(count)),
        narrow(p * wide_factor_gradient(mean, exposure, count)),
        narrow(concentration.slope * log_a.shortfall + wide(digammas) * concentration.log_slope),
        narrow(p * wide_factor_gradient(exposure, mean, count)),
        remainders.of_target + narrow(ONE / n - log_b(count + ONE)),
    )


def _off_zero(parameter: WideParameter, vanishes: Mask) -> WideParameter:
    value = select_wide(vanishes & (parameter.value.factor == 0), Wide(1, -1e6), parameter.value)
    return WideParameter(value, parameter.slope, parameter.log_slope)
