"""The Poisson distribution, and the form of its loss that Gamma and the drop-ins share."""

from fusednll.families.declaration import NON_NEGATIVE, family
from fusednll.formulas import (
    LOG_2,
    LOG_2PI,
    TINY,
    Constant,
    Flag,
    Parameter,
    Terms,
    Value,
    at_least,
    at_most,
    branch,
    fma,
    polynomial,
    quick_log,
    rarely,
    select,
)
from fusednll.formulas.mathematics.links import WideParameter
from fusednll.formulas.mathematics.logarithms import log_or
from fusednll.formulas.mathematics.ranges import overflows, xmul
from fusednll.formulas.mathematics.stirling import (
    digamma_remainder,
    stirling_remainder,
)
from fusednll.formulas.mathematics.wide import Wide, narrow, wide


@family(
    {"rate": NON_NEGATIVE, "exposure": NON_NEGATIVE, "target": NON_NEGATIVE},
    optional=("exposure",),
    counts=True,
    cheap_at_zero=True,
    is_short=True,
)
def poisson(rate: Parameter, exposure: Parameter, y: Value, constant: Constant) -> Terms:
    """mean - y log(mean) + lgamma(y + 1), with mean = rate exposure."""
    # A rate that is given as it is may be 0, or so small that its reciprocal overflows.
    unlinked_gradient = 1 - select(y == 0, 0, y / rate.value)
    unexposed = rate.value, branch(rate.is_linked, fma(-y, rate.log_slope, rate.slope), unlinked_gradient), 0
    mean, rate_gradient, exposure_gradient = branch(
        exposure.is_present, _exposed(rate, exposure, y), unexposed
    )
    # Right where the mean under- or overflowed, but it cancels when the factors do.
    sum_of_logs = rate.log + exposure.log
    log_mean = branch(exposure.is_present, log_or(mean, sum_of_logs), rate.log)

    # Only a factor that is given as 0 has an infinite logarithm, which a count of 0 must cancel.
    without_factorial = branch(
        rate.is_linked & ~exposure.is_present, fma(-y, log_mean, mean), mean - xmul(y, log_mean)
    )

    series = Stirling(y, constant.is_exact)
    log_q, misfit = branch(
        rate.is_exp_of_raw & ~exposure.is_present,
        series.fit_by_log(mean, rate.raw),
        series.fit_by_ratio(mean, sum_of_logs),
    )
    from_series = series.loss(misfit)
    loss, y_gradient = branch(
        constant.is_dropped,
        (without_factorial, -log_mean),
        (
            branch(
                constant.is_exact,
                select(y == 0, mean, from_series),
                select(y > 1, from_series, mean - xmul(y, log_q)),
            ),
            series.slope(log_q),
        ),
    )
    return Terms(loss, (rate_gradient, exposure_gradient, y_gradient))


def _exposed(rate: Parameter, exposure: Parameter, y: Value) -> tuple[Value, ...]:
    product = rate.value * exposure.value
    usual = product, factor_gradient(rate, exposure, y), factor_gradient(exposure, rate, y)
    # The product may be in range though a factor is not.
    extreme = (at_most(rate.value, exposure.value) < TINY) | overflows(product)
    count = wide(y)
    careful = (
        narrow(rate.wide.value * exposure.wide.value),
        narrow(wide_factor_gradient(rate.wide, exposure.wide, count)),
        narrow(wide_factor_gradient(exposure.wide, rate.wide, count)),
    )
    return rarely(extreme, careful, usual)


def factor_gradient(factor: Parameter, other: Parameter, y: Value) -> Value:
    # The gradient of mean - y log(mean) in one factor of the mean.
    return fma(factor.slope, other.value, -y * factor.log_slope)


def wide_factor_gradient(factor: WideParameter, other: WideParameter, y: Wide) -> Wide:
    return factor.slope * other.value - y * factor.log_slope


class Stirling:
    """mean - y log(mean) + lgamma(y + 1) without cancellation at large y."""

    def __init__(self, y: Value, is_exact: Flag | bool) -> None:
        """Stirling's series at n = y + 1 and q = mean / n turns the Poisson loss into
          n (q - 1) - y log q + log(2 pi n) / 2 + remainder(n),
        whose first two terms, the misfit, can be had without cancellation from either q or log q.
        At n = max(y, 1), and with no remainder, it is torch's approximation wherever y > 1.
        """
        n = branch(is_exact, y + 1, at_least(y, 1))
        log_n, inverse_n = quick_log(n), 1 / n
        self.y, self.is_exact, self.n, self.log_n, self.inverse_n = y, is_exact, n, log_n, inverse_n

    def fit_by_ratio(self, mean: Value, careful_log_mean: Value) -> tuple[Value, Value]:
        # Rounding q only moves the mean by an ulp.
        q = mean / self.n
        log_q = log_or(q, careful_log_mean - self.log_n)
        return log_q, self.misfit(q, log_q)

    def misfit(self, q: Value, log_q: Value) -> Value:
        excess = q - 1
        shortfall = excess - log_q
        return branch(self.is_exact, fma(self.y, shortfall, excess), self.y * shortfall)

    def fit_by_log(self, mean: Value, log_mean: Value) -> tuple[Value, Value]:
        """Saves a division and a logarithm. log(mean) must be the input, so that rounding moves that."""
        log_q = log_mean - self.log_n
        near = fma(self.n * log_q, log_q * polynomial("Exp", log_q), branch(self.is_exact, log_q, 0))
        return log_q, select(abs(log_q) < LOG_2 / 2, near, fma(-self.y, log_q, mean - self.n))

    def loss(self, misfit: Value) -> Value:
        leading = misfit + fma(0.5, self.log_n, LOG_2PI / 2)
        return branch(self.is_exact, leading + stirling_remainder(self.inverse_n), leading)

    def slope(self, log_q: Value) -> Value:
        return (
            branch(
                self.is_exact, digamma_remainder(self.inverse_n), select(self.y > 1, 0.5 * self.inverse_n, 0)
            )
            - log_q
        )
