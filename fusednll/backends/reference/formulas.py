"""Each family's loss as a textbook has it. Independent of the kernels' rearranged forms on purpose."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from fusednll.core.call import Call
from fusednll.families import FAMILIES

LOG_2PI = math.log(2 * math.pi)
# Past this, lgamma cancels against a loss's other terms, and Stirling's series takes its place.
LARGE = 1000


class Parameter:
    """A parameter after its link, whose logarithm does not underflow with it."""

    def __init__(self, raw: Tensor, link: str, floor: float) -> None:
        self.raw, self.link, self.floor = raw, link, floor
        if link == "identity":
            self.value = raw
        else:
            self.value = (
                raw.exp() if link == "exp" else torch.nn.functional.softplus(raw, threshold=40)
            ) + floor

    def log(self, unused: Tensor | None = None) -> Tensor:
        """Where `unused`, a value of 0 gives 0, so that a zero coefficient leaves no NaN in a derivative."""
        if self.link == "exp" and self.floor == 0:
            return self.raw
        if self.link == "softplus" and self.floor == 0:
            return torch.where(self.raw < -40, self.raw, torch.where(self.raw < -40, 1, self.value).log())
        return (
            self.value if unused is None else torch.where(unused & (self.value == 0), 1, self.value)
        ).log()


def _if_exact(call: Call, constant: float) -> float:
    return constant if call.constant == "exact" else 0.0


def _with_stirling(
    plain: Tensor, log_rate: Tensor, y: Tensor, applies: Tensor, shift: Tensor | float = 0.0
) -> Tensor:
    """Adds y log y - y + log(2 pi y) / 2 where it applies, merged with the terms that would cancel it."""
    y = torch.where(applies, y, 1)
    log_y = y.log()
    log_ratio = torch.where(applies, log_rate - log_y, 0)
    # Far above y, expm1's form cancels in the derivative in y. An unused form gets harmless values.
    is_far = log_ratio > 1
    near, far = torch.where(is_far, 0, log_ratio), torch.where(is_far, log_rate, 0)
    misfit = torch.where(is_far, far.exp() - y * (1 + (far - log_y)), y * (near.expm1() - near))
    return torch.where(applies, misfit + (log_y + LOG_2PI) / 2 + shift, plain)


def _stirling_remainder(x: Tensor) -> Tensor:
    """lgamma(x) - (x - 1/2) log x + x - log(2 pi) / 2. Past LARGE, these terms are all that float64 holds."""
    inverse = 1 / x.clamp(min=LARGE)
    return inverse / 12 - inverse**3 / 360


def _log_rising(x: Tensor, steps: Tensor | float) -> Tensor:
    """lgamma(x + steps) - lgamma(x) - steps log x, for x of at least LARGE."""
    remainders = _stirling_remainder(x + steps) - _stirling_remainder(x)
    return (x + steps - 0.5) * (steps / x).log1p() - steps + remainders


def _either_side(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where x is large, and an x for each branch that leaves the unused one's derivatives finite."""
    is_large = x > LARGE
    return is_large, torch.where(is_large, 1, x), torch.where(is_large, x, LARGE)


def poisson_nll_log_input(call: Call, x: Parameter, y: Tensor) -> Tensor:
    loss = x.value.exp() - y * x.value
    return _with_stirling(loss, x.value, y, y > 1) if call.constant == "stirling" else loss


def poisson_nll_rate_input(call: Call, x: Parameter, y: Tensor) -> Tensor:
    log_rate = (x.value + call.scalar).log()
    loss = x.value - y * log_rate
    return _with_stirling(loss, log_rate, y, y > 1, -call.scalar) if call.constant == "stirling" else loss


def gaussian_nll(call: Call, x: Parameter, var: Parameter, y: Tensor) -> Tensor:
    # The clamp passes the gradient straight through.
    clamped = torch.where(var.value < call.scalar, var.value - var.value.detach() + call.scalar, var.value)
    # By way of the root, no step of the loss or its derivatives leaves the range unless the result does.
    z = (x.value - y) / clamped.sqrt()
    return (clamped.log() + z * z + _if_exact(call, LOG_2PI)) / 2


def given(call: Call, loss: Parameter, y: Tensor) -> Tensor:
    return loss.value.expand(torch.broadcast_shapes(loss.value.shape, y.shape))


def poisson(call: Call, rate: Parameter, exposure: Parameter, y: Tensor) -> Tensor:
    log_mean = rate.log(unused=y == 0) + exposure.log(unused=y == 0)
    loss = rate.value * exposure.value - y * log_mean
    if call.constant == "exact":
        return _with_stirling(loss + torch.lgamma(y + 1), log_mean, y, y > LARGE, _stirling_remainder(y))
    return _with_stirling(loss, log_mean, y, y > 1) if call.constant == "stirling" else loss


def _normal(call: Call, log_std: Tensor, z_squared: Tensor) -> Tensor:
    return log_std + (z_squared + _if_exact(call, LOG_2PI)) / 2


def _beta_normal(call: Call, log_std: Tensor, error: Tensor) -> Tensor:
    """The weight goes inside the square, which may overflow without it."""
    log_root = call.scalar * log_std.detach()
    weighted_z = error * (log_root - log_std).exp()
    return (log_std + _if_exact(call, LOG_2PI) / 2) * (2 * log_root).exp() + weighted_z**2 / 2


def normal_std(call: Call, loc: Parameter, std: Parameter, y: Tensor) -> Tensor:
    if call.scalar:
        return _beta_normal(call, std.log(), y - loc.value)
    return _normal(call, std.log(), ((y - loc.value) / std.value) ** 2)


def normal_var(call: Call, loc: Parameter, var: Parameter, y: Tensor) -> Tensor:
    if call.scalar:
        return _beta_normal(call, var.log() / 2, y - loc.value)
    return _normal(call, var.log() / 2, (y - loc.value) ** 2 / var.value)


def laplace(call: Call, loc: Parameter, scale: Parameter, y: Tensor) -> Tensor:
    return scale.log() + (y - loc.value).abs() / scale.value + _if_exact(call, math.log(2))


def exponential(call: Call, rate: Parameter, y: Tensor) -> Tensor:
    return rate.value * y - rate.log()


def gamma(call: Call, concentration: Parameter, rate: Parameter, y: Tensor) -> Tensor:
    a = concentration.value
    log_y = torch.where((a == 1) & (y == 0), 1, y).log()
    log_a, log_rate = concentration.log(), rate.log()
    loss = torch.lgamma(a + 1) - log_a - a * log_rate - (a - 1) * log_y + rate.value * y
    shift = _stirling_remainder(a) - log_a + log_y
    return _with_stirling(loss, log_rate + log_y, a, (a > LARGE) & (y > 0), shift)


def von_mises(call: Call, loc: Parameter, concentration: Parameter, y: Tensor) -> Tensor:
    k = concentration.value
    small = k.clamp(max=1)  # The scaled function has a kink at 0, and the plain one overflows.
    log_scaled_i0 = torch.where(k < 1, torch.special.i0(small).log() - small, torch.special.i0e(k).log())
    return 2 * k * ((y - loc.value) / 2).sin() ** 2 + log_scaled_i0 + _if_exact(call, LOG_2PI)


def student_t(call: Call, df: Parameter, loc: Parameter, scale: Parameter, y: Tensor) -> Tensor:
    n, z = df.value, (y - loc.value) / scale.value
    is_large, small, large = _either_side(n / 2)
    normaliser = torch.where(
        is_large,
        math.log(2) / 2 - _log_rising(large, 0.5),
        df.log() / 2 + torch.lgamma(small) - torch.lgamma(small + 0.5),
    )
    return (
        scale.log() + normaliser + (n + 1) / 2 * (z * z / n).log1p() + _if_exact(call, math.log(math.pi) / 2)
    )


def negative_binomial(
    call: Call, mean: Parameter, concentration: Parameter, exposure: Parameter, y: Tensor
) -> Tensor:
    m = mean.value * exposure.value
    is_large, r, large = _either_side(concentration.value)
    log_m = mean.log(unused=y == 0) + exposure.log(unused=y == 0)
    loss = torch.lgamma(r) - torch.lgamma(y + r) + r * (m / r).log1p() + y * ((r + m).log() - log_m)
    loss = torch.where(is_large, (large + y) * (m / large).log1p() - _log_rising(large, y) - y * log_m, loss)
    return loss + torch.lgamma(y + 1) if call.constant == "exact" else loss


# A family's formula is the function of its name.
FORMULAS: dict[str, Callable[..., Tensor]] = {name: globals()[name] for name in FAMILIES}
