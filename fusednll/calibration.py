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

from fusednll.core.arguments import as_number
from fusednll.distributions.base import FusedDistribution
from fusednll.distributions.dropped import shape_and_kept, without_dropped
from fusednll.distributions.fused import FROM_TORCH
from fusednll.distributions.predictive import as_torch
from fusednll.families import FAMILIES

_PERCENTILES = tuple(percent / 100 for percent in range(1, 100))
_BISECTIONS = 40
# A negative binomial with logits this low has Poisson's variance to 8 digits, and scipy's p keeps 8 of 1 - p.
_POISSON_LOGITS = -18.0


@torch.no_grad()
def central_interval(distribution: torchs.Distribution, level: float) -> tuple[Tensor, Tensor]:
    """The quantiles at `(1 - level) / 2` and `(1 + level) / 2`. Both ends belong to the interval.

    For counts it holds at least `level`. For angles it is an arc around `loc`, whose ends are not wrapped.
    """
    distribution, tail = _checked(_scalar_distribution(distribution), torch.float32), _tail(level)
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
    return distribution


def _checked(distribution: torchs.Distribution, dtype: torch.dtype) -> torchs.Distribution:
    """As torch's class. No kernel checks the parameters here, and bad ones would give plausible numbers."""
    if isinstance(distribution, FusedDistribution):  # Converting it can turn a negative into NaN, or hide it.
        family = FAMILIES[distribution.family]
        for name, (x, link, _) in zip(family.parameters, distribution._raw_parameters(), strict=True):
            domain = family.domains.get(name) if link == "identity" else None
            if domain and isinstance(x, Tensor) and domain.excludes(x).any():
                raise ValueError(
                    f"distribution's {name} has entries outside [{domain.low:g}, {domain.high:g}]"
                )
    if not _has_own_functions(distribution):
        distribution = as_torch(distribution, dtype)
    if type(distribution) in FROM_TORCH:
        for name, constraint in distribution.arg_constraints.items():
            value = distribution.__dict__.get(name)
            if value is not None and not (constraint.check(value) | value.isnan()).all():
                raise ValueError(f"distribution's {name} has entries outside {constraint}")
    return distribution


def _has_own_functions(distribution: torchs.Distribution) -> bool:
    """Whether a user's class defines `cdf` or `icdf`, which its parent's counterpart would ignore."""
    functions = type(distribution).cdf, type(distribution).icdf
    return not all(each.__module__.startswith(("torch.", "fusednll.")) for each in functions)


def _require_in_support(distribution: torchs.Distribution, target: Tensor) -> None:
    """As in `nll`, a count need not be whole."""
    if (support := _support(distribution)) is None:
        return
    inside = support.check(target.floor() if support.is_discrete else target)
    if not (inside | ~target.isfinite()).all():
        raise ValueError(f"target has entries outside {support}")


def _mean(values: Tensor, ranks: Tensor) -> Tensor:
    """NaN if any rank is, which a comparison would have hidden."""
    return torch.where(ranks.isnan(), math.nan, values.double()).mean()


def _ranks(
    distribution: torchs.Distribution, target: Tensor, mask: Tensor | None, ignore_nan: bool
) -> tuple[Tensor, Tensor]:
    """P(Y < y) and P(Y <= y) of the kept targets, on the host in float64."""
    distribution = _scalar_distribution(distribution)
    _, kept = shape_and_kept(distribution, target, mask, None, ignore_nan)
    if kept is not None:
        distribution, target = without_dropped(distribution, target, kept)
    target = target.to(torch.promote_types(target.dtype, torch.float32))
    distribution = _checked(distribution, target.dtype)
    _require_in_support(distribution, target)
    below = up_to = _cdf(distribution, target)
    if (support := _support(distribution)) is not None and support.is_discrete:
        lowest = getattr(support, "lower_bound", 0)
        below = _cdf(distribution, (target.ceil() - 1).clamp(min=lowest)) * (target > lowest).cpu()
    return (below, up_to) if kept is None else (below[kept.cpu()], up_to[kept.cpu()])


def _support(distribution: torchs.Distribution) -> torchs.constraints.Constraint | None:
    try:
        return distribution.support
    except NotImplementedError:
        return None


def _cdf(distribution: torchs.Distribution, value: Tensor) -> Tensor:
    if (scipys := _in_scipy(distribution)) is None:
        return _own_function(distribution, "cdf", value).cpu().double()
    if isinstance(distribution, torchs.VonMises):
        value = (value - distribution.loc + math.pi) % math.tau - math.pi
    return torch.as_tensor(scipys.cdf(_array(value)))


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

    if _has_own_functions(distribution):
        return None
    if isinstance(distribution, torchs.Poisson):
        return stats.poisson(_array(distribution.rate))
    if isinstance(distribution, torchs.NegativeBinomial):
        count, logits = _array(distribution.total_count), _array(distribution.logits)
        raised = np.where(logits > -math.inf, np.maximum(logits, _POISSON_LOGITS), logits)
        same_mean = count * np.exp(np.nan_to_num(logits) - np.nan_to_num(raised))
        return stats.nbinom(same_mean, 1 / (1 + np.exp(raised)))
    if isinstance(distribution, torchs.StudentT):
        return stats.t(_array(distribution.df), _array(distribution.loc), _array(distribution.scale))
    if isinstance(distribution, torchs.Gamma):
        return stats.gamma(_array(distribution.concentration), scale=1 / _array(distribution.rate))
    if isinstance(distribution, torchs.VonMises):
        return stats.vonmises(_array(distribution.concentration))  # Of the angle from `loc`.
    return None


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().double().numpy()
