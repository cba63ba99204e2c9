"""Each family's loss, for autograd to differentiate. Independent of the kernels' formulas on purpose.

Each starts from the textbook's form, and leaves it only where that or its derivatives would cancel.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import softplus

from fusednll.backends.reference import tails
from fusednll.backends.reference.parameter import Parameter, product, wide_product
from fusednll.backends.reference.special import (
    LOG_2PI,
    STIRLING_FROM,
    capped,
    compounded,
    deviance,
    exp_above_tangent,
    is_near_one,
    log_scaled_bessel,
    stirling_remainder,
    stirling_series,
    weibull_hazard,
)
from fusednll.backends.reference.wide import Wide, refined
from fusednll.core.call import Call
from fusednll.families import FAMILIES


def _if_exact(call: Call, constant: float) -> float:
    return constant if call.constant == "exact" else 0.0


def _log_ratio(call: Call, x: Tensor, z: Tensor, difference_of_logs: Tensor) -> Tensor:
    """log(x / z). The difference cancels, which matters unless the result is rounded to a narrower type."""
    if call.dtype.itemsize < x.dtype.itemsize:
        return difference_of_logs
    lower = torch.minimum(x, z).detach()
    size = ((x - z).detach().abs() / torch.where(lower > torch.finfo(x.dtype).tiny, lower, 0)).log1p()
    return refined(difference_of_logs, torch.where(x < z, -size, size))


def _with_stirling(call: Call, mean: Tensor, log_mean: Tensor, y: Tensor, applies: Tensor) -> Tensor:
    """mean - y log(mean), plus y log y - y + log(2 pi y) / 2 where it applies."""
    pivot = torch.where(applies, y, 1)
    log_pivot = pivot.log()
    log_ratio = _log_ratio(call, mean, pivot, log_mean - log_pivot)
    misfit = (mean - torch.where(applies, y, 0)) - y * log_ratio
    return misfit + torch.where(applies, (log_pivot + LOG_2PI) / 2, 0)


def poisson_nll_log_input(call: Call, x: Parameter, y: Tensor) -> Tensor:
    if call.constant == "stirling":
        return _with_stirling(call, x.value.exp(), x.value, y, y > 1)
    return x.value.exp() - y * x.value


def poisson_nll_rate_input(call: Call, x: Parameter, y: Tensor) -> Tensor:
    rate = x.value + call.option("eps")
    if call.constant == "stirling":
        return _with_stirling(call, rate, rate.log(), y, y > 1) - call.option("eps")
    return x.value - y * rate.log()


def gaussian_nll(call: Call, x: Parameter, var: Parameter, y: Tensor) -> Tensor:
    # The clamp passes the gradient straight through.
    clamped = torch.where(
        var.value < call.option("eps"), var.value - var.value.detach() + call.option("eps"), var.value
    )
    # By way of the root, no step of the loss or its derivatives leaves the range unless the result does.
    z = (x.value - y) / clamped.sqrt()
    return (clamped.log() + z * z + _if_exact(call, LOG_2PI)) / 2


def given(call: Call, loss: Parameter, y: Tensor) -> Tensor:
    return loss.value.expand(torch.broadcast_shapes(loss.value.shape, y.shape))


def poisson(call: Call, rate: Parameter, exposure: Parameter, y: Tensor) -> Tensor:
    mean = product(rate, exposure)
    log_mean = rate.log(unused=y == 0) + exposure.log(unused=y == 0)
    if call.constant == "drop":
        return mean - y * _log_ratio(call, mean, torch.ones_like(mean), log_mean)
    if call.constant == "stirling":
        return _with_stirling(call, mean, log_mean, y, y > 1)
    is_large = y > STIRLING_FROM
    series, factorial = (
        stirling_series(torch.where(is_large, y, 1)),
        torch.lgamma(torch.where(is_large, 1, y) + 1),
    )
    return _with_stirling(call, mean, log_mean, y, is_large) + torch.where(is_large, series, factorial)


def _normal(call: Call, log_std: Tensor, z: Tensor) -> Tensor:
    return log_std + z * (z / 2) + _if_exact(call, LOG_2PI / 2)


def _beta_normal(call: Call, log_std: Tensor, error: Tensor) -> Tensor:
    """The weight goes inside the square, which may overflow without it."""
    log_root = call.option("beta") * log_std.detach()
    weighted_z = Parameter(log_root - log_std, "exp", 0.0).times(error)
    return (log_std + _if_exact(call, LOG_2PI) / 2) * (2 * log_root).exp() + weighted_z**2 / 2


def normal_std(call: Call, loc: Parameter, std: Parameter, y: Tensor) -> Tensor:
    if call.option("beta"):
        return _beta_normal(call, std.log(), y - loc.value)
    return _normal(call, std.log(), std.dividing(y - loc.value))


def normal_var(call: Call, loc: Parameter, var: Parameter, y: Tensor) -> Tensor:
    if call.option("beta"):
        return _beta_normal(call, var.log() / 2, y - loc.value)
    return _normal(call, var.log() / 2, var.dividing(y - loc.value, by_root=True))


def laplace(call: Call, loc: Parameter, scale: Parameter, y: Tensor) -> Tensor:
    # `abs` comes last: at no error, its slope of 0 must not meet a factor that has overflowed.
    return scale.log() + scale.dividing(y - loc.value).abs() + _if_exact(call, math.log(2))


def exponential(call: Call, rate: Parameter, y: Tensor) -> Tensor:
    return rate.times(y) - rate.log()


def gamma(call: Call, concentration: Parameter, rate: Parameter, y: Tensor) -> Tensor:
    """lgamma(a) - a log b - (a - 1) log y + b y."""
    wide_a, b, wide_y = concentration.wide(), rate.wide(), Wide.of(torch.where(y == 0, 1, y))
    a, mean, log_mean = wide_a.value, rate.times(y), (b * wide_y).log()
    is_large = (a > STIRLING_FROM) & (y != 0)
    small, large = torch.where(is_large, 1, a), capped(wide_a.where(is_large, STIRLING_FROM))
    # Two groupings of the same logarithms, of which one cancels at a = 0 and the other at a = 1.
    near_0, near_1 = (wide_y / wide_a).log() - small * log_mean, (1 - small) * log_mean - (b * wide_a).log()
    plain = mean + torch.lgamma(small + 1) + torch.where(a < 0.5, near_0, near_1)
    # Otherwise it is a Poisson loss for the count a at the mean b y.
    wide_mean = b * wide_y
    misfit = deviance(wide_a, wide_mean + -wide_a, wide_mean / wide_a)
    as_poisson = misfit + (wide_a.log() + LOG_2PI) / 2 + stirling_series(large)
    at_zero = (1 - capped(wide_a)) * torch.where((y == 0) & (a != 1), y, 1).log()
    return torch.where(is_large, as_poisson + (wide_y / wide_a).log(), plain) + at_zero


def log_normal(call: Call, loc: Parameter, scale: Parameter, y: Tensor) -> Tensor:
    positive = torch.where(y == 0, 1, y)
    loss = _normal(call, (scale.wide() * Wide.of(positive)).log(), scale.dividing(positive.log() - loc.value))
    return loss + torch.where(y == 0, math.inf, 0)


def weibull(call: Call, scale: Parameter, concentration: Parameter, y: Tensor) -> Tensor:
    """(y / s)^k - (k - 1) log(y / s) + log(s / k), with the scale s. Away from k = 1 that cancels."""
    k, outcome, is_near = concentration.wide(), Wide.of(torch.where(y == 0, 1, y)), is_near_one(concentration)
    ratio = (outcome / scale.wide()).where(y != 0, 1.0)
    near, far = ratio.where(is_near, 1.0), ratio.where(~is_near, 1.0)
    plain = weibull_hazard(near, concentration) - concentration.less_one_where(is_near) * near.log()
    regrouped = exp_above_tangent(concentration.times(far.log())) + 1
    loss = torch.where(is_near, plain, regrouped) + (scale.wide().where(is_near, outcome) / k).log()
    at_origin = scale.log() + scale.dividing(torch.where(y == 0, y, 0))
    return torch.where(y == 0, _at_end(concentration, at_origin), loss)


def _at_end(concentration: Parameter, at_one: Tensor) -> Tensor:
    """The loss at y = 0, of a density with the factor y^(concentration - 1)."""
    less_one = concentration.less_one().detach()
    return torch.where(less_one == 0, 0, less_one * math.inf) + at_one


def bernoulli(call: Call, logits: Parameter, y: Tensor) -> Tensor:
    if logits.link == "exp":  # Then they are positive, and may overflow.
        return softplus(-capped(logits.wide())) + logits.times(1 - y)
    return y * softplus(-logits.value, threshold=40) + (1 - y) * softplus(logits.value, threshold=40)


def bernoulli_probs(call: Call, probs: Parameter, y: Tensor) -> Tensor:
    p, q = probs.value, 0 - probs.less_one()
    is_certain, is_small = (q == 0) & (y == 1), p < 0.5
    log_q = torch.where(is_small, (-torch.where(is_small, p, 0)).log1p(), torch.where(is_certain, 1, q).log())
    return -y * probs.log(unused=y == 0) - (1 - y) * log_q


def beta(call: Call, concentration1: Parameter, concentration0: Parameter, y: Tensor) -> Tensor:
    """lgamma(a) + lgamma(b) - lgamma(a + b) - (a - 1) log y - (b - 1) log(1 - y).

    The lgammas are taken one step up, by Stirling's formula.
    """
    a, b, inside = concentration1.wide(), concentration0.wide(), torch.where((y == 0) | (y == 1), 0.5, y)
    share, rest, total = Wide.of(inside), Wide.of(1 - inside), a + b + 1
    one, one_factor = _beta_side(concentration1, b, share, rest)
    zero, zero_factor = _beta_side(concentration0, a, rest, share)
    logarithms = (one_factor * zero_factor * (a.inverse() + b.inverse())).log()
    roots = (((a + 1) * (b + 1) / total).log() + LOG_2PI) / 2
    loss = (one + zero) + (logarithms + roots) - stirling_remainder(capped(total))
    for end, own, other in ((0, concentration1, concentration0), (1, concentration0, concentration1)):
        # With a power of 0 at this end, what is left is the other's term.
        left = other.less_one_where(y == end) * (y - end) * (1 - 2 * end) - other.log()
        loss = torch.where(y == end, _at_end(own, left), loss)
    return loss


def _beta_side(own: Parameter, b: Wide, share: Wide, rest: Wide) -> tuple[Tensor, Wide]:
    """The terms in one concentration a, less the logarithm of a factor, and that factor.

    For a large a they are a Poisson deviance: of the count a + 1, from its share of a + b + 1.
    """
    a = own.wide()
    count, total = a + 1, a + b + 1
    excess, ratio = share * b + -(rest * count), share * total / count
    is_large, is_small = a.value > 2, a.value < 0.5
    power = a.where(is_small, 0.0).value + own.less_one_where(~is_small & ~is_large)
    plain = excess.where(~is_large, 0.0).value - power * ratio.log()
    regrouped = deviance(count.where(is_large, 1.0), excess.where(is_large, 0.0), ratio) + 2 * ratio.log()
    misfit = torch.where(is_large, regrouped, plain)
    return misfit + stirling_remainder(capped(count)), share.where(is_small, count / total)


def von_mises(call: Call, loc: Parameter, concentration: Parameter, y: Tensor) -> Tensor:
    sine = ((y - loc.value) / 2).sin()
    misfit = 2 * concentration.times(sine) * sine
    return misfit + log_scaled_bessel(concentration.wide()) + _if_exact(call, LOG_2PI)


def student_t(call: Call, df: Parameter, loc: Parameter, scale: Parameter, y: Tensor) -> Tensor:
    """log(s sqrt(n pi)) + lgamma(n / 2) - lgamma((n + 1) / 2) + (n + 1) / 2 log1p(z^2 / n)."""
    n, s, error = df.wide(), scale.wide(), Wide.of(y - loc.value)
    z, reach = error / s, error / n.sqrt()
    # s^2 + error^2 / n, around its larger term. In the tail, s would else cancel itself in its derivative.
    root = error / (s * n.sqrt())
    ratio = root * root
    in_tail = ratio.value > 1
    larger = (reach * reach).where(in_tail, s * s)
    spread = larger * (ratio.where(in_tail, 1.0).inverse().where(in_tail, ratio) + 1)
    # The lgammas one step up, at x and x + 1/2, by Stirling's formula.
    x = capped(n) / 2 + 1
    remainders = stirling_remainder(x) - stirling_remainder(x + 0.5)
    lgammas = (
        (0.5 - compounded(Wide.of(torch.full_like(x, 0.5)), Wide.of(x))) + remainders + (2 - 1 / x).log() / 2
    )
    tail = ((spread * (n.inverse() + 1)).log() + compounded(z * z, n)) / 2
    return tail + lgammas + _if_exact(call, math.log(math.pi) / 2)


def negative_binomial(
    call: Call, mean: Parameter, concentration: Parameter, exposure: Parameter, y: Tensor
) -> Tensor:
    """lgamma(r) + lgamma(y + 1) - lgamma(r + y) + r log1p(m / r) + y log1p(r / m).

    The first and third lgamma are taken one step up, by Stirling's formula. What they leave is split between
    this function and the two that follow.
    """
    m = wide_product(mean, exposure)
    r, count = concentration.wide(), Wide.of(y)
    has_mean, is_degenerate, is_few = m.mantissa != 0, r.mantissa == 0, y < 1
    r = r.where(~is_degenerate, 1.0)

    remainders = stirling_remainder(capped(r) + 1) - stirling_remainder(capped(r) + capped(count) + 1)
    shared = (count / r + 1).log() - (count / (r + 1) + 1).log() / 2 + remainders
    few = _few_counts(m, r, torch.where(is_few, y, 0))
    many = _many_counts(m.where(has_mean & ~is_few, 1.0), r, count.where(~is_few, 1.0))
    impossible = -y * torch.where(~has_mean & (y != 0), m.mantissa, 1).log()
    loss = shared + torch.where(is_few, few, many) + impossible
    at_zero = _without_concentration(mean, concentration, exposure, is_degenerate & ~has_mean, is_degenerate)
    # The zeros carry a NaN, from an input that is not finite, on to every gradient.
    infinite = math.inf + 0 * mean.raw + 0 * concentration.raw + 0 * exposure.raw + 0 * y
    loss = torch.where(is_degenerate, torch.where(y == 0, at_zero, infinite), loss)
    return loss if call.constant == "exact" else loss - torch.lgamma(y + 1)


def _few_counts(m: Wide, r: Wide, y: Tensor) -> Tensor:
    count, positive_m = Wide.of(y), m.where(m.mantissa != 0, 1.0)
    # (r + m) / (m (r + 1))
    odds = ((m / r + 1) / (positive_m * (r.inverse() + 1))).where(
        (m / r).value < 1, (r / positive_m + 1) / (r + 1)
    )
    rising = compounded(count, r + 1) + (y - 1) * (count / (r + 1) + 1).log()
    return torch.lgamma(y + 1) + (y - rising) + compounded(m, r) + y * odds.log()


def _many_counts(m: Wide, r: Wide, y: Wide) -> Tensor:
    """Two Poisson deviances: of r from its share r / (r + m) of r + y, and of y from the rest."""
    excess = (m + -y) / (m / r + 1)
    of_r = (y / r + 1) / (m / r + 1)
    of_y = (of_r * m / y).where(((m + y) / r).value < 1, (r / y + 1) / (r / m + 1))
    one, count = Wide.of(torch.ones_like(y.mantissa)), capped(y)
    steps_up = compounded(one, r) + compounded(one, y) - compounded(one, r + y) - 1
    factorial = ((y + 1).log() + LOG_2PI) / 2 + stirling_remainder(count + 1)
    return deviance(r, -excess, of_r) + deviance(y, excess, of_y) + steps_up + factorial


def _without_concentration(
    mean: Parameter, concentration: Parameter, exposure: Parameter, both_zero: Tensor, is_zero: Tensor
) -> Tensor:
    """The loss of a count of 0 at a concentration of 0. It is 0, so this is only about its slopes.

    Torch's `total_count` is the concentration and the exposure, so those two reach 0 together. With a
    positive mean the slope is infinite, as that of a square root is.
    """
    r, odds = concentration.raw, mean.wide().where(both_zero, 1.0)
    exposed = exposure.wide().where(both_zero, 0.0).value
    together = (exposed - r) * (odds / (odds + 1)).value + r * (odds + 1).log()
    return torch.where(both_zero, together, torch.where(is_zero & ~both_zero, r, 1).sqrt())


# A family's formula is the function of its name.
_DEFINED = globals() | vars(tails)
FORMULAS: dict[str, Callable[..., Tensor]] = {name: _DEFINED[name] for name in FAMILIES if name in _DEFINED}
