"""The parts of Categorical and PoissonMultinomial that have domains, masks and weights."""

import math

from fusednll.families.declaration import NON_NEGATIVE, family
from fusednll.families.poisson import Stirling
from fusednll.formulas import (
    TINY,
    Constant,
    Parameter,
    Terms,
    Value,
    at_least,
    branch,
    exp,
    fma,
    log,
    rarely,
    select,
)
from fusednll.formulas.mathematics.profiles import ordinary_poisson_loss, ordinary_rate, times_exp
from fusednll.formulas.mathematics.ranges import out_of_range, xmul
from fusednll.formulas.mathematics.stirling import log_factorial_slope
from fusednll.formulas.operations import INTEGER_STEP, nearest_integer, quick_log


@family(
    {"room": NON_NEGATIVE, "target": NON_NEGATIVE},
    is_part=True,
    from_steps=("room",),
    complaints={"room": "target has entry/entries beyond the last class"},
)
def class_index(room: Parameter, y: Value) -> Terms:
    """1 if y is a class and NaN if not, so the outputs are the factors of the row's loss and gradient.

    `room` is negative if y is beyond the last class.
    """
    is_whole = (y >= INTEGER_STEP / 2) | (nearest_integer(y) == y)
    validity = select(is_whole, 1, math.nan)
    return Terms(validity, (validity, 0))


def shifted(rate: Parameter, shift: Value) -> Value:
    """rate / exp(shift). A link's value may have left the range, and then its logarithm stands in."""
    scaled = times_exp(rate.value, -shift)
    by_logs = exp(rate.log - shift)
    return branch(rate.is_linked, select(out_of_range(rate.value), by_logs, scaled), scaled)


@family(
    {"rate": NON_NEGATIVE, "target": NON_NEGATIVE},
    {"least_rate": 0.0},
    is_part=True,
    from_steps=("least_rate", "inverse_total", "exposure", "pull", "shift", "shifted_total", "count"),
    finite_inputs=False,
)
def profile(
    rate: Parameter,
    least_rate: Parameter,
    inverse_total: Parameter,
    exposure: Parameter,
    pull: Parameter,
    shift: Parameter,
    shifted_total: Parameter,
    count: Parameter,
    total_weight: Parameter,
    y: Value,
    constant: Constant,
) -> Terms:
    """One bin's part of the multinomial loss: the Poisson loss at a mean of rate exposure.

    Those means add up to the row's count, so a good fit has no large terms that cancel. The gradients are
    those of the whole row's loss, with what `profile_total` adds to the target's.
    """
    bin_rate = ordinary_rate(rate.raw, rate.value, rate.slope, rate.link)
    share, mean = bin_rate.value * inverse_total.raw, bin_rate.value * exposure.raw
    usual_loss = branch(
        constant.is_exact, ordinary_poisson_loss(mean, y), -y * quick_log(share, rate.is_linked)
    )
    usual_gradient = branch(
        rate.is_exp_of_raw,
        fma(rate.value, pull.raw, -y),
        bin_rate.slope * fma(-y, bin_rate.inverse, pull.raw),
    )

    careful_share = shifted(rate, shift.raw) / shifted_total.raw
    is_in_range = careful_share >= TINY * at_least(1 / shifted_total.raw, 1)
    # A rate of 0 has no share, even if all the others are 0 too.
    by_logs = select(rate.log == -math.inf, -math.inf, (rate.log - shift.raw) - log(shifted_total.raw))
    log_share = select(is_in_range, log(careful_share), by_logs)
    log_mean = log_share + log(count.raw)
    mean_by_logs = select(by_logs > -80, count.raw * exp(by_logs), exp(log_mean))
    careful_mean = select(is_in_range, count.raw * careful_share, mean_by_logs)
    series = Stirling(y, is_exact=True)
    exact = select(y == 0, careful_mean, series.loss(series.fit_by_ratio(careful_mean, log_mean)[1]))
    careful_loss = fma(rate.raw, 0, branch(constant.is_exact, exact, -xmul(y, log_share)))
    careful_gradient = branch(
        rate.is_linked,
        fma(
            fma(1 - total_weight.value, careful_mean, -y),
            rate.log_slope,
            xmul(total_weight.value, rate.slope),
        ),
        pull.raw - select(y == 0, 0, y / rate.value),
    )

    # The other links make an infinite raw value an extreme rate, where the careful loss notices it.
    hides_infinity = rate.link.has_floor | rate.link.is_sigmoid
    is_extreme = ~(bin_rate.value >= least_rate.raw)
    loss, rate_gradient, log_of_share = rarely(
        is_extreme,
        (careful_loss, careful_gradient, log_share),
        (branch(hides_infinity, fma(rate.raw, 0, usual_loss), usual_loss), usual_gradient, log(share)),
    )
    y_gradient = branch(constant.is_exact, log_factorial_slope(y) - log_of_share, -log_of_share)
    return Terms(loss, (rate_gradient, *[0] * 8, y_gradient))


@family({"total_weight": NON_NEGATIVE}, is_part=True, from_steps=("total", "log_total"), finite_inputs=False)
def profile_total(
    total_weight: Parameter, total: Parameter, log_total: Parameter, y: Value, constant: Constant
) -> Terms:
    """total_weight times the Poisson loss of the row's count y, less what `profile`'s losses have too much.

    That is the Poisson loss of y at a mean of y.
    """
    series = Stirling(y, is_exact=True)
    log_q, misfit = series.fit_by_ratio(total.raw, log_total.raw)
    nonzero = select(y == 0, 1, y)  # An empty row is common, and must take no detour.
    surplus = select(y == 0, 0, series.loss(series.fit_by_ratio(nonzero, log(nonzero))[1]))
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
