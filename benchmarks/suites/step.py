"""A compiled training step with a linear head: fusednll inside it against the formula written out."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import fusednll as fn
from benchmarks import formulas
from benchmarks.suite import Options, Suite
from fusednll.bench.contest import Batch, Case, Contest
from fusednll.bench.dropins import Sampler, counts, gaussian_formula, real
from fusednll.bench.problem import COMPILE, TRAINING, Loss, Problem
from fusednll.bench.settings import Settings

_FEATURES = 32
_SHAPES = ((32, 32), (256, 64), (1024, 256), (4096, 512), (16384, 1024))
_GPU_SHAPES = (*_SHAPES, (65536, 1024))


def _gaussian(loss: Loss, head: Tensor, target: Tensor) -> Tensor:
    loc, raw_var = head.chunk(2, dim=-1)
    return loss(loc, target, formulas.softplus(raw_var))


def _packed_normal(head: Tensor, target: Tensor) -> Tensor:
    loc, raw_var = fn.chunk(head, 2, dim=-1)
    return fn.nll(fn.Normal(loc, var=fn.Softplus(raw_var)), target)


def _packed_normal_formula(head: Tensor, target: Tensor) -> Tensor:
    loc, raw_var = head.chunk(2, dim=-1)
    return formulas.normal(loc, formulas.softplus(raw_var), target).mean()


def _masked_laplace(head: Tensor, target: Tensor) -> Tensor:
    loc, raw_scale = fn.chunk(head, 2, dim=-1)
    return fn.nll(fn.Laplace(loc, fn.Softplus(raw_scale)), target, mask=target > -1)


def _masked_laplace_formula(head: Tensor, target: Tensor) -> Tensor:
    loc, raw_scale = head.chunk(2, dim=-1)
    scale = formulas.softplus(raw_scale)
    return formulas.reduce((target - loc).abs() / scale + (2 * scale).log(), target > -1)


# The fused loss, its formula, the head's outputs for each target, and the targets.
_LOSSES: dict[str, tuple[Loss, Loss, int, Sampler]] = {
    "poisson_nll_loss": (fn.poisson_nll_loss, F.poisson_nll_loss, 1, counts),
    "gaussian_nll_loss": (
        partial(_gaussian, fn.gaussian_nll_loss),
        partial(_gaussian, gaussian_formula),
        2,
        real,
    ),
    "nll of a packed Normal": (_packed_normal, _packed_normal_formula, 2, real),
    "Laplace with a computed mask": (_masked_laplace, _masked_laplace_formula, 2, real),
}


def _behind_linear_head(loss: Loss) -> Loss:
    return lambda features, weight, bias, target: loss(F.linear(features, weight, bias), target)


def _contest(name: str, shape: tuple[int, int], settings: Settings) -> Contest:
    fused, formula, outputs_per_target, sample_target = _LOSSES[name]
    device, width = settings.device, shape[1] * outputs_per_target
    # The features get a gradient too, as they do with layers below them.
    features = real((shape[0], _FEATURES), device)
    weight = real((width, _FEATURES), device) * 0.5 / _FEATURES**0.5
    batch = Batch((features, weight, torch.zeros(width, device=device)), (sample_target(shape, device),))
    problem = Problem(_behind_linear_head(fused), _behind_linear_head(formula), [batch], compile_fused=True)
    return problem.contest(settings.backends)


def _cases(options: Options) -> list[Case]:
    shapes = _GPU_SHAPES if options.on_gpu else _SHAPES
    return [
        Case(
            f"compiled {TRAINING}",
            name,
            shape,
            partial(_contest, name, shape, options.settings),
            (COMPILE,),
            streams_its_inputs=False,
        )
        for name in _LOSSES
        for shape in ((shapes[0], shapes[-2]) if options.quick else shapes)
    ]


SUITE = Suite(f"A compiled step with a linear head of {_FEATURES} features", _cases)
