"""Prediction intervals, and how well predicted uncertainty matches what was observed."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor
from torch.distributions import Distribution

from fusednll.core.arguments import as_number
from fusednll.distributions.predictive import filled, parameter_dtype
from fusednll.distributions.wrappers import require_distribution
from fusednll.evaluation.elements import in_pieces
from fusednll.evaluation.lookup import law_of, require_valid

Levels = float | Sequence[float] | Tensor
_PERCENTILES = tuple(percent / 100 for percent in range(1, 100))


@torch.no_grad()
def central_interval(distribution: Distribution, level: Levels) -> tuple[Tensor, Tensor]:
    """The quantiles at `(1 - level) / 2` and `(1 + level) / 2`. Both ends belong to the interval.

    Several levels add their dimensions in front. For counts the interval holds at least `level`. For angles
    it is an arc around `loc`, whose ends are not wrapped.
    """
    require_distribution(distribution, "distribution")
    require_valid(distribution)
    law, tails = law_of(distribution), (1 - _probabilities(level, "level")) / 2
    shape, dtype = tails.shape + law.shape, parameter_dtype(distribution, torch.float32)
    tails = tails.to(law.dtype).to(law.device).reshape(tails.shape + (1,) * len(law.shape))
    lower, upper = (filled(law.quantile(tails, is_upper).to(dtype), shape) for is_upper in (False, True))
    return lower, upper


@torch.no_grad()
def coverage(
    distribution: Distribution,
    target: Tensor,
    level: Levels,
    mask: Tensor | None = None,
    ignore_nan: bool = False,
) -> Tensor:
    """The share of the targets that lie in their `central_interval`, for each level."""
    tails = (1 - _probabilities(level, "level")) / 2

    def count(below: Tensor, up_to: Tensor) -> Tensor:
        inside = [((up_to >= tail) & (below < 1 - tail)).count_nonzero() for tail in tails.flatten().tolist()]
        return torch.stack(inside).reshape(tails.shape)

    return _shares(count, distribution, target, mask, ignore_nan)


@torch.no_grad()
def calibration_curve(
    distribution: Distribution,
    target: Tensor,
    probabilities: Levels = _PERCENTILES,
    mask: Tensor | None = None,
    ignore_nan: bool = False,
) -> Tensor:
    """For each probability, the share of the targets below that quantile. Ideally, the probability itself.

    A count takes up a whole step of its distribution function, so it counts by the part of the step that lies
    below the probability. Counting it whole would make even the true model look too wide.
    """
    grid, positions = _probabilities(probabilities, "probabilities").unique(return_inverse=True)
    return _shares(
        lambda *step: _counts_below(grid, *step)[positions], distribution, target, mask, ignore_nan
    )


def calibration_error(
    distribution: Distribution, target: Tensor, mask: Tensor | None = None, ignore_nan: bool = False
) -> Tensor:
    """The mean distance of `calibration_curve` from the diagonal: 0 is perfect, and 0.5 the worst."""
    observed = calibration_curve(distribution, target, _PERCENTILES, mask, ignore_nan)
    return (observed - observed.new_tensor(_PERCENTILES)).abs().mean()


def _counts_below(grid: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """How much of the steps from `start` to `end` lies below each point, whatever the number of points."""

    def running_total(index: Tensor, weights: Tensor | None = None) -> Tensor:
        return index.bincount(weights, len(grid) + 1)[:-1].cumsum(0)

    past = torch.searchsorted(grid, end)
    counts = running_total(past)
    if start is end:
        return counts
    # From its first point until it is past, a step adds a straight line.
    first = torch.searchsorted(grid, start, right=True)
    is_cut = first < past
    first, past, start, slope = first[is_cut], past[is_cut], start[is_cut], 1 / (end - start)[is_cut]
    # A step around one point may be so short that its slope would swamp the running totals.
    is_short = past - first == 1
    offset, slope = (
        torch.where(is_short, grid[first] - start, -start) * slope,
        torch.where(is_short, 0, slope),
    )
    offsets, slopes = (running_total(first, each) - running_total(past, each) for each in (offset, slope))
    return counts + offsets + slopes * grid


def _probabilities(values: Levels, name: str) -> Tensor:
    """On the host, in float64."""
    if isinstance(values, Tensor):
        probabilities = values.detach().cpu().double()
    elif isinstance(values, Iterable) and not isinstance(values, str):
        probabilities = torch.tensor(
            [as_number(each, name) for each in values], dtype=torch.float64, device="cpu"
        )
    else:
        number = as_number(values, name, "a number, a sequence of numbers or a Tensor")
        probabilities = torch.tensor(number, dtype=torch.float64, device="cpu")
    if probabilities.numel() == 0:
        raise ValueError(f"{name} must not be empty")
    if not ((probabilities > 0) & (probabilities < 1)).all():
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {values}")
    return probabilities


def _shares(
    count: Callable[[Tensor, Tensor], Tensor],
    distribution: Distribution,
    target: Tensor,
    mask: Tensor | None,
    ignore_nan: bool,
) -> Tensor:
    """One pass. `count` is given P(Y < y) and P(Y <= y) of kept targets: one tensor, if they are the same."""
    counts, total = torch.zeros((), dtype=torch.float64, device="cpu"), 0.0
    for law, y, kept in in_pieces(distribution, target, mask, ignore_nan):
        up_to = _on_host(law.tail(y), kept)
        counts = counts + count(_on_host(law.before(y), kept) if law.has_atoms else up_to, up_to)
        total += math.nan if up_to.sum().isnan() else len(up_to)  # A comparison would hide a NaN.
    return (counts / total).float().to(target.device)


def _on_host(ranks: Tensor, kept: Tensor | None) -> Tensor:
    return (ranks.flatten() if kept is None else ranks[kept]).cpu().double()
