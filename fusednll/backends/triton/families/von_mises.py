"""VonMises(loc, concentration k): log(2 pi I0(k)) - k cos(y - loc), with k taken out of both terms."""

import triton.language as tl

from fusednll.backends.triton.arithmetic import fma
from fusednll.backends.triton.elementary import LOG_2PI, half_angle
from fusednll.backends.triton.language import device_function
from fusednll.backends.triton.special import bessel


@device_function
def von_mises(parameters: tl.tuple, y: tl.tensor, scalar: tl.tensor, formula: tl.constexpr) -> tl.tuple:
    loc, concentration = parameters
    k = concentration.value
    sine, cosine = half_angle(y - loc.value)
    log_scaled_i0, ratio_shortfall = bessel(k)
    versine, pull = 2 * sine * sine, k * (2 * sine * cosine)

    loss = fma(k, versine, log_scaled_i0)
    if formula.constant == "exact":
        loss += LOG_2PI
    return loss, -pull * loc.slope, (versine - ratio_shortfall) * concentration.slope, pull
