"""Laws of angles. Their distribution functions start from the point opposite their centre."""

import math
from typing import Any

import torch
from torch import Tensor

from fusednll.backends.reference import Parameter
from fusednll.backends.reference.special import LOG_2PI, log_scaled_bessel
from fusednll.laws import host, numerics
from fusednll.laws.law import Law

_RULE = numerics.legendre(28)


class Circular(Law):
    """`tail` takes angles of any winding. Quantiles lie within half a turn of `centre`."""

    wraps = True
    centre: Tensor

    def centred_tail(self, angle: Tensor, upper: bool) -> Tensor:
        """Of the angle from `centre`, which lies in [-pi, pi]."""
        raise NotImplementedError

    def _turns(self, y: Tensor) -> tuple[Tensor, Tensor]:
        angle = y - self.centre
        # Rounded to float32, the end of the range lies just beyond it, and must not come round to the start.
        turns = torch.where(angle.abs() < math.pi + 1e-6, 0, (angle / math.tau).round()).detach()
        return turns, (angle - turns * math.tau).clamp(-math.pi, math.pi)

    def tail(self, y: Tensor, upper: bool = False) -> Tensor:
        return self.centred_tail(self._turns(y)[1], upper)

    def arc(self, start: Tensor, end: Tensor) -> Tensor:
        """The probability of the angles from `start` up to `end`."""
        return (self.tail(end) - self.tail(start)) + (self._turns(end)[0] - self._turns(start)[0])

    def crps(self, y: Tensor) -> Tensor:
        """With distance along the circle: the squared probability of each half circle that leaves y out."""
        folded = [y + (point - y) % math.pi for point in (*self.landmarks(), self.centre)]
        return numerics.integral(lambda x: self.arc(x, x + math.pi) ** 2, [y, y + math.pi, *folded])


def _beyond(k: Tensor, angle: Tensor) -> Tensor:
    """P(Y > angle) of a von Mises law around 0, for angles in [0, pi]."""
    height = (angle / 2).sin() ** 2
    with torch.no_grad():  # The rest, where the density has fallen by exp(-38), is lost in rounding.
        end = 2 * (height + 19 / k).clamp(max=1).sqrt().asin()
    area = numerics.gauss(lambda t: (-2 * k * (t / 2).sin() ** 2).exp(), angle, end - angle, _RULE)
    # The scaled Bessel function has a kink at 0, and the plain one overflows.
    small = k.clamp(max=1)
    return area / (
        math.tau * torch.where(k < 1, torch.special.i0(small) * (-small).exp(), torch.special.i0e(k))
    )


def _solve_beyond(k: Any, p: Any) -> Any:
    """The inverse of `_beyond`, on arrays."""
    from scipy.optimize.elementwise import find_root

    def surplus(angle: Any, k: Any, p: Any) -> Any:
        return _beyond(torch.tensor(k), torch.tensor(angle)).numpy() - p

    widest = math.pi * 20 / (k.clip(min=400) ** 0.5)  # The tail has underflowed there.
    return find_root(surplus, (-1e-3 * widest, widest), args=(k, p), tolerances={"xrtol": 1e-14}).x


class VonMises(Circular):
    def __init__(self, loc: Parameter, concentration: Parameter) -> None:
        super().__init__(loc.raw, concentration.raw)
        self.centre, self.concentration = loc.value, concentration.wide()
        largest = torch.finfo(self.dtype).max / 16
        self.k = self.concentration.where(~(self.concentration.value > largest), largest).value

    def centred_tail(self, angle: Tensor, upper: bool) -> Tensor:
        is_far = angle > 0 if upper else angle < 0
        beyond = _beyond(self.k, torch.where(is_far == upper, angle, -angle))
        return torch.where(is_far, beyond, 1 - beyond)

    def quantile(self, p: Tensor, upper: bool = False) -> Tensor:
        def slope(_: Tensor, angle: Tensor) -> Tensor:
            return -(
                2 * self.k * (angle / 2).sin() ** 2 + log_scaled_bessel(self.concentration) + LOG_2PI
            ).exp()

        is_high = p > 0.5
        share = torch.where(is_high, 1 - p, p)
        lacks = "VonMises's icdf has no derivative in concentration"
        angle = host.on_host(_solve_beyond, self.k, share.detach(), lacks=lacks)
        valid = self.k.detach() * 0
        angle = torch.where(share == 0, math.pi + valid, torch.where(share == 0.5, valid, angle))
        angle = host.with_slope(angle, share, slope)
        return self.centre + torch.where(is_high == upper, -angle, angle)

    def mean(self) -> Tensor:
        return self.centre

    def mode(self) -> Tensor:
        return self.centre

    def _variance_times(self) -> tuple[Tensor, Tensor]:
        """Where k is large, and the circular variance 1 - I1(k) / I0(k), there times k."""
        is_large = self.k > 1e3
        k, inverse = torch.where(is_large, 1, self.k), 1 / self.k.clamp(min=1)
        series = 1 / 2 + inverse * (1 / 8 + inverse * (1 / 8 + inverse * 25 / 128))
        return is_large, torch.where(is_large, series, 1 - torch.special.i1e(k) / torch.special.i0e(k))

    def stddev(self) -> Tensor:
        is_large, scaled = self._variance_times()
        return self.concentration.where(is_large, 1.0).sqrt().inverse().times(scaled.sqrt())

    def entropy(self) -> Tensor:
        is_large, scaled = self._variance_times()
        return LOG_2PI + log_scaled_bessel(self.concentration) + scaled * torch.where(is_large, 1, self.k)

    def draw(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        # Torch's rejection sampler never accepts at a concentration of 0, of NaN or beyond about 1e16.
        is_plain = self.k < 1e8
        k = torch.where(is_plain, self.k, 1).clamp(min=1e-20).expand(shape)
        plain = torch.distributions.VonMises(torch.zeros_like(k), k, validate_args=False).sample()
        angle = self.centre + torch.where(
            is_plain, plain, torch.randn_like(plain) * self.stddev() * math.sqrt(2)
        )
        return angle - math.tau * (angle / math.tau).round()
