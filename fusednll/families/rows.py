"""The parts of Categorical and PoissonMultinomial that have domains, masks and weights."""

import math

from fusednll.families.declaration import NON_NEGATIVE, family
from fusednll.families.poisson import Stirling
from fusednll.formulas import TINY, Constant, Parameter, Terms, Value, branch, exp, fma, log, rarely, select
from fusednll.formulas.mathematics.logarithms import log_or
from fusednll.formulas.mathematics.ranges import overflows, xmul
from fusednll.formulas.mathematics.stirling import log_factorial_slope
from fusednll.formulas.operations import INTEGER_STEP, nearest_integer, quick_log, tame_divide


@family(
    {"room": NON_NEGATIVE, "target": NON_NEGATIVE},
    is_part=True,
    complaints={"room": "target has entry/entries beyond the last class"},
)
def class_index(room: Parameter, y: Value) -> Terms:
    """1 if y is a class and NaN if not, so the outputs are the factors of the row's loss and gradient.

    `room` is negative if y is beyond the last class.
    """
    is_whole = (y >= INTEGER_STEP / 2) | (nearest_integer(y) == y)
    validity = select(is_whole, 1, math.nan)
    return Terms(validity, (validity, 0))


@family({"rate": NON_NEGATIVE, "target": NON_NEGATIVE}, is_part=True, finite_inputs=False)
def profile(
    rate: Parameter,
    total: Parameter,
    log_peak: Parameter,
    log_relative_total: Parameter,
    count: Parameter,
    exposure: Parameter,
    pull: Parameter,
    total_weight: Parameter,
    y: Value,
    constant: Constant,
) -> Terms:
    """One bin's part of the multinomial loss: the Poisson loss at a mean of rate exposure.

    Those means add up to the row's count, so a good fit has no large terms that cancel. The gradients are
    those of the whole row's loss, with what `profile_total` adds to the target's.
    """
    # A rate of 0 has no share, even if all the others are 0 too.
    careful_log_share = select(
        rate.log == -math.inf, -math.inf, (rate.log - log_peak.raw) - log_relative_total.raw
    )
    log_mean = careful_log_share + log(count.raw)
    usual_mean = rate.value * exposure.raw
    careful_mean = select(careful_log_share > -80, count.raw * exp(careful_log_share), exp(log_mean))
    weighted_slope = xmul(total_weight.value, rate.slope)
    # An unlinked rate may be 0, or so small that its reciprocal overflows.
    unlinked = pull.raw - select(y == 0, 0, y / rate.value)
    # The usual exposure is NaN for a row with a huge rate.
    log_slope = branch(rate.is_exp_of_raw, 1, tame_divide(rate.slope, rate.value))
    linked_extreme = overflows(usual_mean) | (rate.value < TINY)
    mean, rate_gradient = rarely(
        branch(rate.is_linked, linked_extreme, overflows(usual_mean)),
        (
            careful_mean,
            branch(
                rate.is_linked,
                fma(fma(1 - total_weight.value, careful_mean, -y), rate.log_slope, weighted_slope),
                weighted_slope
                + xmul(1 - total_weight.value, exp(log(count.raw) - log_peak.raw - log_relative_total.raw))
                - select(y == 0, 0, y / rate.value),
            ),
        ),
        (usual_mean, branch(rate.is_linked, fma(rate.slope, pull.raw, -y * log_slope), unlinked)),
    )

    series = Stirling(y, is_exact=True)
    exact = select(y == 0, mean, series.loss(series.fit_by_ratio(mean, log_mean)[1]))
    log_share = log_or(select(rate.value < TINY, 0, rate.value / total.raw), careful_log_share)
    # Near a share of 1, the division has already cost as much as the quick logarithm does.
    share = rate.value / total.raw
    without_constant = rarely(
        (rate.value < TINY) | ~(share >= TINY),
        -xmul(y, careful_log_share),
        -y * quick_log(share, rate.is_linked),
    )
    loss = branch(constant.is_exact, exact, without_constant)
    y_gradient = branch(constant.is_exact, log_factorial_slope(y) - log_share, -log_share)
    return Terms(fma(rate.raw, 0, loss), (rate_gradient, *[0] * 7, y_gradient))


@family({"total_weight": NON_NEGATIVE}, is_part=True, finite_inputs=False)
def profile_total(
    total_weight: Parameter, total: Parameter, log_total: Parameter, y: Value, constant: Constant
) -> Terms:
    """total_weight times the Poisson loss of the row's count y, less what `profile`'s losses have too much.

    That is the Poisson loss of y at a mean of y.
    """
    series = Stirling(y, is_exact=True)
    log_q, misfit = series.fit_by_ratio(total.raw, log_total.raw)
    surplus = select(y == 0, 0, series.loss(series.fit_by_ratio(y, log(y))[1]))
    poisson, slope = branch(
        constant.is_exact,
        (select(y == 0, total.raw, series.loss(misfit)), series.slope(log_q)),
        (total.raw - xmul(y, log_total.raw), -log_total.raw),
    )
    loss, y_gradient = xmul(total_weight.value, poisson), xmul(total_weight.value, slope)
    loss, y_gradient = branch(
        constant.is_exact, (loss - surplus, y_gradient - log_factorial_slope(y)), (loss, y_gradient)
    )
    return Terms(fma(total_weight.raw, 0, loss), (poisson * total_weight.slope, 0, 0, y_gradient))
