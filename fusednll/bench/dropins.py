"""The drop-in losses, with their peers and inputs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import fusednll as fn
from fusednll.bench.contest import Batch, Case, Contest
from fusednll.bench.problem import FORWARD, PEERS, TRAINING, Loss, Problem, loss_scale
from fusednll.bench.settings import Settings

Sampler = Callable[[Sequence[int], torch.device], Tensor]
"""Draws float32 values of a shape on a device."""

DTYPES = {name: getattr(torch, name) for name in ("float32", "bfloat16", "float16", "float64")}


def real(shape: Sequence[int], device: torch.device) -> Tensor:
    return torch.randn(shape, device=device)


def positive(shape: Sequence[int], device: torch.device) -> Tensor:
    return torch.empty(shape, device=device).uniform_(0.5, 2.0)


def counts(shape: Sequence[int], device: torch.device) -> Tensor:
    return torch.empty(shape, device=device).exponential_(0.3).floor_()


def gaussian_formula(
    input: Tensor, target: Tensor, var: Tensor, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """Torch's Gaussian loss without its check of `var`, which breaks the graph and leaves the rest eager."""
    var = var.clone()
    with torch.no_grad():
        var.clamp_(min=eps)
    loss = 0.5 * (torch.log(var) + (input - target) ** 2 / var)
    if full:
        loss = loss + 0.5 * math.log(2 * math.pi)
    return loss.mean() if reduction == "mean" else loss.sum() if reduction == "sum" else loss


@dataclass(frozen=True)
class DropIn:
    name: str
    """The function's name, in fusednll and in torch."""
    module_name: str
    formula: Loss
    parameters: tuple[Sampler, ...]
    target: Sampler
    options: dict[str, Any] = field(default_factory=dict)

    def with_options(self, **options: Any) -> "DropIn":
        return replace(self, options=self.options | options)

    def batch(self, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Batch:
        parameters = tuple(sample(shape, device).to(dtype) for sample in self.parameters)
        return Batch(parameters, (self.target(shape, device).to(dtype),), loss_scale(parameters[0]))

    def problem(self, batches: Sequence[Batch], as_module: bool = False) -> Problem:
        formula = partial(self.formula, **self.options)
        fused, eager = (
            getattr(modules, self.module_name)(**self.options)
            if as_module
            else partial(getattr(functions, self.name), **self.options)
            for functions, modules in ((fn, fn), (F, torch.nn))
        )
        return Problem(
            self._target_last(fused), self._target_last(formula), batches, self._target_last(eager)
        )

    def _target_last(self, loss: Loss) -> Loss:
        """A batch lists its parameters first, and torch puts the target between them."""
        if len(self.parameters) == 1:
            return loss
        return lambda input, var, target: loss(input, target, var)


_POISSON = DropIn("poisson_nll_loss", "PoissonNLLLoss", F.poisson_nll_loss, (real,), counts)
DROP_INS = {
    "poisson": _POISSON,
    "poisson-rate": replace(_POISSON, parameters=(positive,)).with_options(log_input=False),
    "poisson-full": _POISSON.with_options(full=True),
    "gaussian": DropIn("gaussian_nll_loss", "GaussianNLLLoss", gaussian_formula, (real, positive), real),
}


def drop_in_case(loss: str, dtype: str, shape: tuple[int, ...], backward: bool, settings: Settings) -> Case:
    def build() -> Contest:
        batch = DROP_INS[loss].batch(shape, DTYPES[dtype], settings.device)
        problem = DROP_INS[loss].problem([batch if backward else batch.forward_only()])
        return problem.contest(settings.backends)

    return Case(TRAINING if backward else FORWARD, f"{loss} {dtype}", shape, build, PEERS)
