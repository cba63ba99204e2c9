"""Normalising along a row. A `peak` is the row's maximum, and a `total` the sum of its exp(x - peak)."""

import math

from fusednll.families.rows import shifted
from fusednll.formulas import HUGE, Parameter, Value, at_least, log, rarely, select
from fusednll.formulas.mathematics.profiles import ordinary_rate, times_exp
from fusednll.formulas.mathematics.ranges import out_of_range, xmul
from fusednll.formulas.operations import quick_exp
from fusednll.formulas.stages import stage


@stage("power")
def exponentiated(x: Value, peak: Value) -> Value:
    return quick_exp(x - peak)


@stage("peak")
def finite_peak(peak: Value) -> Value:
    """Gives a row of -inf a total of 0, and not NaN."""
    return at_least(peak, -HUGE)


@stage("logarithm")
def log_of_total(total: Value) -> Value:
    return log(total)


@stage("rate")
def per_total(amount: Value, total: Value) -> Value:
    """0 for a row that has nothing to share out, whatever it holds."""
    return select(amount == 0, 0, amount / total)


@stage("elementwise", only_at=0)
def once(position: Value, of_row: Value) -> Value:
    """Lets a sum along the row count a row's own value once."""
    return select(position == 0, of_row, 0)


@stage("elementwise", only_at=0, added_to="own")
def added_once(position: Value, of_row: Value, own: Value) -> Value:
    return select(position == 0, of_row + own, own)


@stage("log_share")
def log_softmax(x: Value, peak: Value, log_total: Value) -> Value:
    return (x - peak) - log_total


@stage("gradient")
def softmax_gradient(log_gradient: Value, power: Value, pull: Value) -> Value:
    """With g the gradient in log p, that in x is g - p sum(g). `pull` is sum(g) / total."""
    return log_gradient - xmul(pull, power)


@stage("joint")
def log_joint(logit: Value, component_loss: Value) -> Value:
    return logit - component_loss


@stage("loss")
def mixture_loss(prior_peak: Value, prior_total: Value, joint_peak: Value, joint_total: Value) -> Value:
    """logsumexp(logits) - logsumexp(logits - component losses)"""
    return (prior_peak - joint_peak) + log(prior_total / joint_total)


@stage("share", "logit_gradient")
def responsibilities(
    prior_power: Value, prior_pull: Value, joint_power: Value, joint_pull: Value
) -> tuple[Value, ...]:
    """Each pull is the gradient in the row's loss, over that total."""
    share = xmul(joint_pull, joint_power)
    return share, xmul(prior_pull, prior_power) - share


@stage("room")
def room_for_class(length: Value, y: Value) -> Value:
    """Negative if y is beyond the last class."""
    return select(y < length, 0, (length - 1) - y)


@stage("index")
def chosen_index(y: Value, loss_factor: Value) -> Value:
    """Where the row's loss goes: nowhere if it is dropped, and anywhere if it is NaN."""
    return select(loss_factor == 0, -1, select(loss_factor == loss_factor, y, 0))


@stage("loss", only_at="index")
def class_loss(
    logit: Value, position: Value, index: Value, peak: Value, log_total: Value, factor: Value
) -> Value:
    return select(position == index, factor * (log_total - (logit - peak)), 0)


@stage("gradient")
def class_gradient(power: Value, position: Value, index: Value, pull: Value, factor: Value) -> Value:
    """factor (softmax - one-hot), where `pull` is factor / total."""
    return xmul(pull, power) - select(position == index, factor, 0)


def _value_of(rate: Parameter) -> Value:
    return ordinary_rate(rate.raw, rate.value, rate.slope, rate.link).value


@stage("shift", is_usually_zero=True)
def rate_shift(peak: Parameter) -> Value:
    """0, or the largest rate's logarithm where the total of the rates as they are may be out of range."""
    largest = _value_of(peak)
    is_extreme = ~((largest > 1e-20) & (largest < HUGE * 1e-10))
    return rarely(is_extreme, select(peak.log == -math.inf, 0, peak.log), 0)


@stage("shifted")
def shifted_rate(rate: Parameter, shift: Value) -> Value:
    """rate / exp(shift)"""
    return rarely(shift != 0, shifted(rate, shift), _value_of(rate))


@stage("total", "log_total", "least_rate", "inverse_total", "exposure", "pull")
def profile_totals(
    total_weight: Parameter, shift: Value, shifted_total: Value, count: Value
) -> tuple[Value, ...]:
    """The rates' total, and the exposure that makes them add up to the count.

    A rate's gradient is `pull` - y / rate. From `least_rate` on, none of that bin's products and ratios
    leaves the range. It is NaN for a row with no such bins, as `inverse_total` is for a shifted one.
    """
    log_total = shift + log(shifted_total)
    is_shifted = shift != 0
    total, inverse_total, ratio = rarely(
        is_shifted,
        (times_exp(shifted_total, shift), math.nan, times_exp(count / shifted_total, -shift)),
        (shifted_total, 1 / shifted_total, count / shifted_total),
    )
    exposure = select(count == 0, 0, ratio)
    is_ordinary = (shift == 0) & ((count == 0) | ((count > 1e-10) & ~out_of_range(exposure)))
    least_rate = select(is_ordinary & (count < HUGE * 1e-10), 1e-25 * (total + count + 1), math.nan)
    pull = xmul(1 - total_weight.value, exposure) + total_weight.value
    return total, log_total, least_rate, inverse_total, exposure, pull
