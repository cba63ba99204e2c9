"""The reference in operators that ONNX has, and that onnxruntime runs in float64."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fusednll.backends.reference.special import STIRLING_TERMS

_BESSEL_SERIES_BELOW = 16


def _log1p(x: Tensor) -> Tensor:
    """The quotient undoes the rounding of 1 + x."""
    rounded = 1 + x
    is_exact = rounded - 1 == x
    corrected = rounded.log() * (x / torch.where(is_exact | (rounded == 1), 1, rounded - 1))
    return torch.where(rounded == 1, x, torch.where(is_exact, rounded.log(), corrected))


def _expm1(x: Tensor) -> Tensor:
    series = x * (1 + x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5))))
    return torch.where(x.abs() < 1e-3, series, x.exp() - 1)


def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """The exporter's optimiser merges neighbouring clamps into a graph that does not load."""
    x = x if min is None else torch.where(x < min, min, x)
    return x if max is None else torch.where(x > max, max, x)


def _softplus(x: Tensor, **_: Any) -> Tensor:
    return torch.where(x > 0, x, 0) + _log1p((-x.abs()).exp())


def _lgamma(x: Tensor) -> Tensor:
    """Below 0, by reflection."""
    of_positive = _lgamma_of_positive(torch.where(x < 0, 1 - x, x))
    sine = ((x - (x + 0.5).floor()) * math.pi).sin().abs()
    return torch.where(x < 0, math.log(math.pi) - sine.log() - of_positive, of_positive)


def _lgamma_of_positive(x: Tensor) -> Tensor:
    """Stirling's series, twelve steps further on."""
    is_small = x < 12
    small = torch.where(is_small, x, 1)
    product = small
    for step in range(1, 12):
        product = product * (small + step)
    far = torch.where(is_small, x + 12, x)
    series = torch.zeros_like(x)
    for coefficient in reversed(STIRLING_TERMS[:5]):
        series = series / (far * far) + coefficient
    stirling = (far - 0.5) * far.log() - far + math.log(2 * math.pi) / 2 + series / far
    return stirling - torch.where(is_small, product, 1).log()


def _i0e(x: Tensor) -> Tensor:
    """For x of at least 0: the power series, or the asymptotic one."""
    is_small = x < _BESSEL_SERIES_BELOW
    small, large = torch.where(is_small, x, 0), torch.where(is_small, _BESSEL_SERIES_BELOW, x)
    power = asymptotic = torch.ones_like(x)
    for k in range(32, 0, -1):
        power = 1 + power * small * small / (4 * k * k)
    for k in range(16, 0, -1):
        asymptotic = 1 + asymptotic * (2 * k - 1) ** 2 / (8 * k * large)
    return torch.where(is_small, power * (-small).exp(), asymptotic / (2 * math.pi * large).sqrt())


def _erfc(x: Tensor) -> Tensor:
    """For x of at least 0: the power series of erf, or a continued fraction."""
    is_small = x < 2
    small, large = torch.where(is_small, x, 0), torch.where(is_small, 2, x)
    square, series = 2 * small * small, torch.ones_like(x)
    for odd in range(61, 1, -2):
        series = 1 + series * square / odd
    square = large * large + 0.5
    fraction = square + 48
    for k in range(24, 0, -1):
        fraction = square + 2 * (k - 1) - k * (k - 0.5) / fraction
    density = (-x * x).exp() / math.sqrt(math.pi)
    return torch.where(is_small, 1 - 2 * small * series * density, large * density / fraction)


def _erf(x: Tensor) -> Tensor:
    size = 1 - _erfc(x.abs())
    series = x * (1 - x * x / 3) * (2 / math.sqrt(math.pi))
    return torch.where(x.abs() < 1e-3, series, torch.where(x < 0, -size, size))


def _log_ndtr(z: Tensor) -> Tensor:
    """Where the tail would underflow, its asymptotic series."""
    tail, u = _erfc(z.abs() / math.sqrt(2)) / 2, 1 / (z * z)
    series = 1 - u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u)))
    far = (series / (-z * math.sqrt(math.tau))).log() - z * z / 2
    return torch.where(z < -30, far, torch.where(z < 0, tail.log(), _log1p(-tail)))


_REPLACEMENTS: dict[str, Callable[..., Tensor]] = {
    "clamp": _clamp,
    "trunc": lambda x: torch.where(x < 0, x.ceil(), x.floor()),
    "log1p": _log1p,
    "expm1": _expm1,
    "softplus": _softplus,
    "sigmoid": lambda x: (-_softplus(-x)).exp(),  # onnxruntime's own is only right absolutely.
    "lgamma": _lgamma,
    "erf": _erf,
    "erfc": _erfc,
    "special_log_ndtr": _log_ndtr,
    "special_i0e": _i0e,
    "special_i0": lambda x: _i0e(x) * x.exp(),
}


_ARITHMETIC = {"add", "sub", "rsub", "mul", "div", "rdiv", "lt", "le", "gt", "ge", "where"}


class Portable(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", "").strip("_"), kwargs or {}
        if name in _REPLACEMENTS:
            with self:
                return _REPLACEMENTS[name](*args, **kwargs)
        if name == "full" and args[0] == ():
            return torch.tensor(args[1], **kwargs)
        doubles = [x for x in args if isinstance(x, Tensor) and x.dtype is torch.float64]
        if name in _ARITHMETIC and doubles:
            # The exporter would round a Python number to float32.
            def exact(x: Any) -> Any:
                return (
                    torch.tensor(x, dtype=torch.float64, device=doubles[0].device) if type(x) is float else x
                )

            args, kwargs = [exact(x) for x in args], {key: exact(x) for key, x in kwargs.items()}
        return func(*args, **kwargs)
