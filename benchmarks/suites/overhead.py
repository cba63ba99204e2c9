"""The fixed cost of a call: forward and backward of a few elements, beside an empty autograd Function."""

from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor
from torch import distributions as torchs

import fusednll as fn
from benchmarks.floors import EMPTY_FUNCTION, empty_function
from fusednll.bench.contest import Batch, Case, Contest
from fusednll.bench.dropins import counts, gaussian_formula, positive, real
from fusednll.bench.problem import Loss, Problem
from fusednll.bench.settings import Settings

_SHAPE = (5, 7)
_GROUPS = {
    "fixed cost": [_SHAPE],
    "fixed cost, changing shapes": [(rows, columns) for rows in range(2, 9) for columns in range(4, 11)],
}
_Sample = Callable[[tuple[int, ...], torch.device], Batch]


def _masked_laplace(head: Tensor, y: Tensor, mask: Tensor) -> Tensor:
    loc, raw = fn.unbind(head)
    return fn.nll(fn.Laplace(loc, fn.Softplus(raw)), y, mask=mask)


def _masked_laplace_formula(head: Tensor, y: Tensor, mask: Tensor) -> Tensor:
    return -torchs.Laplace(head[..., 0], F.softplus(head[..., 1])).log_prob(y)[mask].mean()


def _counted(shape: tuple[int, ...], device: torch.device) -> Batch:
    return Batch((real(shape, device),), (counts(shape, device),))


_ROWS: dict[str, tuple[Loss, Loss, _Sample]] = {
    "poisson_nll_loss": (fn.poisson_nll_loss, F.poisson_nll_loss, _counted),
    "gaussian_nll_loss": (
        lambda x, var, y: fn.gaussian_nll_loss(x, y, var),
        lambda x, var, y: gaussian_formula(x, y, var),
        lambda *where: Batch((real(*where), positive(*where)), (real(*where),)),
    ),
    "nll of Poisson(Softplus)": (
        lambda raw, y: fn.nll(fn.Poisson(fn.Softplus(raw)), y),
        lambda raw, y: -torchs.Poisson(F.softplus(raw)).log_prob(y).mean(),
        _counted,
    ),
    "unbind, Laplace, mask": (
        _masked_laplace,
        _masked_laplace_formula,
        lambda shape, on: Batch((real((*shape, 2), on),), (real(shape, on), real(shape, on) > -1)),
    ),
}


def _case(group: str, name: str, settings: Settings) -> Case:
    def build() -> Contest:
        fused, formula, sample = _ROWS[name]
        batches = [sample(shape, settings.device) for shape in _GROUPS[group]]
        contest = Problem(fused, formula, batches).contest(settings.backends)
        return replace(contest, peers=[empty_function(contest)])

    return Case(group, name, _SHAPE, build, (EMPTY_FUNCTION,))


def cases(settings: Settings) -> list[Case]:
    return [_case(group, name, settings) for group in _GROUPS for name in _ROWS]
