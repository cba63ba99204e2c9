"""The families' tails, for autograd to differentiate: -log P(Y >= y) at a side of 1, -log P(Y <= y) at -1.

Where a tail's probability rounds to 1, the steps on the way may overflow. So those elements get harmless
values first, or their derivatives would be 0 times infinity.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from fusednll.backends.reference.parameter import Parameter
from fusednll.backends.reference.special import LOG_2PI, weibull_hazard
from fusednll.backends.reference.wide import Wide
from fusednll.core.call import Call

_FRACTION_FROM, _FRACTION_DEPTH = 6, 24  # The continued fraction is then exact to float64.
_VANISHES = 760  # exp of minus this is 0.


def _normal_beyond(z: Tensor) -> Tensor:
    """-log P(Z >= z). The derivatives of torch's `log_ndtr` and `erfcx` cancel as z grows."""
    is_far = z > _FRACTION_FROM
    near, far = torch.where(is_far, 0, z), torch.where(is_far, z, _FRACTION_FROM)
    smaller = (torch.where(near < 0, -near, near) / math.sqrt(2)).erfc() / 2
    plain = torch.where(near < 0, (-smaller).log1p(), torch.where(near < 0, 1, smaller).log())
    hazard = far
    for depth in range(_FRACTION_DEPTH, 0, -1):  # Laplace's continued fraction.
        hazard = far + depth / hazard
    return torch.where(is_far, far * (far / 2) + hazard.log() + LOG_2PI / 2, -plain)


def _laplace_beyond(z: Tensor) -> Tensor:
    return torch.where(z > 0, z + math.log(2), -(torch.where(z > 0, 0, z).exp() / -2).log1p())


def _of_error(beyond: Callable[[Tensor], Tensor], error: Tensor, spread: Parameter, by_root: bool) -> Tensor:
    is_certain = spread.dividing(error, by_root) < -_VANISHES
    return torch.where(is_certain, 0, beyond(spread.dividing(torch.where(is_certain, 0, error), by_root)))


def _signed(side: Parameter, x: Tensor) -> Tensor:
    return torch.where(side.raw > 0, x, -x) + 0 * side.raw


def normal_std_tail(call: Call, loc: Parameter, std: Parameter, side: Parameter, y: Tensor) -> Tensor:
    return _of_error(_normal_beyond, _signed(side, y - loc.value), std, by_root=False)


def normal_var_tail(call: Call, loc: Parameter, var: Parameter, side: Parameter, y: Tensor) -> Tensor:
    return _of_error(_normal_beyond, _signed(side, y - loc.value), var, by_root=True)


def laplace_tail(call: Call, loc: Parameter, scale: Parameter, side: Parameter, y: Tensor) -> Tensor:
    return _of_error(_laplace_beyond, _signed(side, y - loc.value), scale, by_root=False)


def _from_zero(y: Tensor) -> Tensor:
    """Below its support, a positive family's tails are those at 0."""
    return torch.where(y < 0, 0, y)


def log_normal_tail(call: Call, loc: Parameter, scale: Parameter, side: Parameter, y: Tensor) -> Tensor:
    y = _from_zero(y)
    loss = normal_std_tail(call, loc, scale, side, torch.where(y == 0, 1, y).log())
    return torch.where(y == 0, torch.where(side.raw > 0, 0, math.inf), loss)


def _below(hazard: Tensor, log_hazard: Tensor) -> Tensor:
    """-log(1 - exp(-hazard))"""
    is_tiny, is_large = hazard < 0.01, hazard > 1
    tiny, middle = torch.where(is_tiny, hazard, 0), torch.where(is_tiny | is_large, 1, hazard)
    series = tiny / 2 - tiny**2 / 24 + tiny**4 / 2880 - tiny**6 / 181440 - log_hazard
    large = (-(-torch.where(is_large, hazard, 1)).exp()).log1p()
    return torch.where(is_tiny, series, -torch.where(is_large, large, (-(-middle).expm1()).log()))


def exponential_tail(call: Call, rate: Parameter, side: Parameter, y: Tensor) -> Tensor:
    y = _from_zero(y)
    is_upper, is_certain = side.raw > 0, rate.times(y) > _VANISHES
    is_impossible = (y == 0) | (rate.wide().mantissa == 0)
    is_unused = is_upper | is_certain | is_impossible
    hazard = Wide.of(torch.where(is_unused, 1, y)) * rate.wide().where(~is_unused, 1.0)
    lower = torch.where(is_certain, 0, _below(hazard.value, hazard.log()))
    upper = rate.times(torch.where(is_upper, y, 0))
    return torch.where(is_upper, upper, torch.where(is_impossible, math.inf, lower)) + 0 * side.raw


def weibull_tail(
    call: Call, scale: Parameter, concentration: Parameter, side: Parameter, y: Tensor
) -> Tensor:
    y = _from_zero(y)
    is_upper, ratio = side.raw > 0, Wide.of(torch.where(y == 0, 1, y)) / scale.wide()
    rough = concentration.times(ratio.log())
    is_certain = torch.where(is_upper, rough < -_VANISHES, rough > math.log(_VANISHES))
    ratio = ratio.where(~is_certain & (y != 0), 1.0)
    hazard, log_hazard = weibull_hazard(ratio, concentration), concentration.times(ratio.log())
    loss = torch.where(is_upper, hazard, _below(torch.where(is_upper, 1, hazard), log_hazard))
    # At y = 0 the cumulative hazard is 0, with a slope of 0, 1 / scale or infinity.
    less_one = concentration.less_one()
    is_linear, is_steep = (y == 0) & (less_one == 0), (y == 0) & (less_one < 0)
    steep = torch.where(is_steep, torch.where(is_steep, y, 1).sqrt(), 0)
    at_zero = torch.where(is_upper, scale.dividing(torch.where(is_linear, y, 0)) + steep, math.inf)
    return torch.where(y == 0, at_zero, torch.where(is_certain, 0, loss)) + 0 * side.raw
