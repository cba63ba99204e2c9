"""Prediction intervals, and how well predicted uncertainty matches what was observed.

For evaluation: nothing here has a gradient or a kernel, and scipy's functions run on the host.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch import distributions as torchs

from fusednll.arguments import as_number
from fusednll.distributions.base import as_torch
from fusednll.distributions.fused import FROM_TORCH
from fusednll.distributions.unfused import kept_inputs

_PERCENTILES = tuple(percent / 100 for percent in range(1, 100))
_BISECTIONS = 40


@torch.no_grad()
def central_interval(distribution: torchs.Distribution, level: float) -> tuple[Tensor, Tensor]:
    """The quantiles at `(1 - level) / 2` and `(1 + level) / 2`. Both ends belong to the interval.

    For counts it holds at least `level`. For angles it is an arc around `loc`, whose ends are not wrapped.
    """
    distribution, tail = _scalar_distribution(distribution), _tail(level)
    _require_valid_parameters(distribution)
    return _quantile(distribution, tail), _quantile(distribution, 1 - tail)


@torch.no_grad()
def coverage(
    distribution: torchs.Distribution,
    target: Tensor,
    level: float,
    mask: Tensor | None = None,
    ignore_nan: bool = False,
) -> Tensor:
    """The share of the targets that lie in their `central_interval`."""
    tail = _tail(level)
    below, up_to = _ranks(distribution, target, mask, ignore_nan)
    return _mean((up_to >= tail) & (below < 1 - tail), up_to).to(target.device, torch.float32)


@torch.no_grad()
def calibration_curve(
    distribution: torchs.Distribution,
    target: Tensor,
    probabilities: Sequence[float] = _PERCENTILES,
    mask: Tensor | None = None,
    ignore_nan: bool = False,
) -> Tensor:
    """For each probability, the share of the targets below that quantile. Ideally, the probability itself.

    A count takes up a whole step of its distribution function, so it counts by the part of the step that lies
    below the probability. Counting it whole would make even the true model look too wide.
    """
    probabilities = [_probability(each, "probabilities") for each in probabilities]
    if not probabilities:
        raise ValueError("probabilities must not be empty")
    below, up_to = _ranks(distribution, target, mask, ignore_nan)
    step = up_to - below
    shares = [
        _mean(torch.where(step > 0, ((each - below) / step).clamp(0, 1), up_to <= each), up_to)
        for each in probabilities
    ]
    return torch.stack(shares).to(target.device, torch.float32)


def calibration_error(
    distribution: torchs.Distribution, target: Tensor, mask: Tensor | None = None, ignore_nan: bool = False
) -> Tensor:
    """The mean distance of `calibration_curve` from the diagonal: 0 is perfect, and 0.5 the worst."""
    observed = calibration_curve(distribution, target, _PERCENTILES, mask, ignore_nan)
    return (observed - observed.new_tensor(_PERCENTILES)).abs().mean()


def _probability(value: float, name: str) -> float:
    if not 0 < (probability := as_number(value, name)) < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value}")
    return probability


def _tail(level: float) -> float:
    return (1 - _probability(level, "level")) / 2


def _scalar_distribution(distribution: torchs.Distribution) -> torchs.Distribution:
    if not isinstance(distribution, torchs.Distribution):
        raise TypeError(f"distribution must be a Distribution, not {type(distribution).__name__}")
    if isinstance(distribution, torchs.Independent):
        return _scalar_distribution(distribution.base_dist)
    if distribution.event_shape or isinstance(distribution, torchs.Categorical):
        raise ValueError(
            f"distribution must have ordered, scalar outcomes, unlike {type(distribution).__name__}"
        )
    return as_torch(distribution)


def _require_valid_parameters(distribution: torchs.Distribution) -> None:
    """No kernel checks them here, and a negative scale would give plausible numbers."""
    if type(distribution) in FROM_TORCH:
        for name, constraint in distribution.arg_constraints.items():
            value = distribution.__dict__.get(name)
            if value is not None and not (constraint.check(value) | value.isnan()).all():
                raise ValueError(f"distribution's {name} has entries outside {constraint}")


def _mean(values: Tensor, ranks: Tensor) -> Tensor:
    """NaN if any rank is, which a comparison would have hidden."""
    return torch.where(ranks.isnan(), math.nan, values.double()).mean()


def _ranks(
    distribution: torchs.Distribution, target: Tensor, mask: Tensor | None, ignore_nan: bool
) -> tuple[Tensor, Tensor]:
    """P(Y < y) and P(Y <= y) of the kept targets, on the host in float64."""
    distribution, target, kept = kept_inputs(
        _scalar_distribution(distribution), target, mask, None, ignore_nan
    )
    _require_valid_parameters(distribution)
    target = target.to(torch.promote_types(target.dtype, torch.float32))
    below = up_to = _cdf(distribution, target)
    if _is_discrete(distribution):
        lowest = getattr(distribution.support, "lower_bound", 0)
        below = _cdf(distribution, (target.ceil() - 1).clamp(min=lowest)) * (target > lowest).cpu()
    return (below, up_to) if kept is None else (below[kept.cpu()], up_to[kept.cpu()])


def _is_discrete(distribution: torchs.Distribution) -> bool:
    try:
        return distribution.support is not None and distribution.support.is_discrete
    except NotImplementedError:
        return False


def _cdf(distribution: torchs.Distribution, value: Tensor) -> Tensor:
    if isinstance(distribution, torchs.VonMises):
        value = (value - distribution.loc + math.pi) % math.tau - math.pi
    if (scipys := _in_scipy(distribution)) is not None:
        return torch.as_tensor(scipys.cdf(_array(value)))
    return _own_function(distribution, "cdf", value).cpu().double()


def _quantile(distribution: torchs.Distribution, probability: float) -> Tensor:
    if (scipys := _in_scipy(distribution)) is None:
        return _own_function(distribution, "icdf", torch.tensor(probability, dtype=torch.float64))
    like = distribution.mean
    if isinstance(distribution, torchs.VonMises):
        return like + like.new_tensor(_angle_quantile(scipys, probability))
    return like.new_tensor(scipys.ppf(probability))


def _angle_quantile(scipys: Any, probability: float) -> np.ndarray:
    """Bisects all elements at once. scipy's own `ppf` solves for one at a time, at milliseconds each."""
    angle = np.zeros(())
    for halvings in range(1, _BISECTIONS):
        angle = angle + np.sign(probability - scipys.cdf(angle)) * math.pi / 2**halvings
    return angle


def _own_function(distribution: torchs.Distribution, name: str, value: Tensor) -> Tensor:
    try:
        return getattr(distribution, name)(value)
    except NotImplementedError:
        raise NotImplementedError(
            f"distribution must implement {name}, unlike {type(distribution).__name__}"
        ) from None


def _in_scipy(distribution: torchs.Distribution) -> Any:
    """scipy's counterpart of a family that lacks `cdf` or `icdf` in torch, or else None."""
    from scipy import stats  # Here, because it takes longer to import than all of this package.

    if isinstance(distribution, torchs.Poisson):
        return stats.poisson(_array(distribution.rate))
    if isinstance(distribution, torchs.NegativeBinomial):
        return stats.nbinom(_array(distribution.total_count), 1 / (1 + np.exp(_array(distribution.logits))))
    if isinstance(distribution, torchs.StudentT):
        return stats.t(_array(distribution.df), _array(distribution.loc), _array(distribution.scale))
    if isinstance(distribution, torchs.Gamma):
        return stats.gamma(_array(distribution.concentration), scale=1 / _array(distribution.rate))
    if isinstance(distribution, torchs.VonMises):
        return stats.vonmises(_array(distribution.concentration))  # Of the angle from `loc`.
    return None


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().double().numpy()
