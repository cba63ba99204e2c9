"""Turns one loss, written with fusednll and with torch, into a contest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

import fusednll as fn
from fusednll.bench.contest import Batch, Contender, Contest, Outputs, Step

Loss = Callable[..., Tensor]

EAGER, COMPILE, GRAD_AND_VALUE = PEERS = ("eager", "compile", "grad_and_value")
TRAINING, FORWARD = "forward+backward", "forward"


def autograd_step(loss: Loss) -> Step:
    def step(batch: Batch) -> Outputs:
        value = loss(*batch.parameters, *batch.data)
        if not batch.parameters:
            return (value,)
        return (value, *torch.autograd.grad(value, batch.parameters, batch.upstream))

    return step


def widened(tensor: Tensor) -> Tensor:
    """Half-precision values in float32, as losses are computed under autocast."""
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def loss_scale(head: Tensor) -> Tensor | None:
    """The upstream gradient that keeps a float16 mean's gradients above zero, as a `GradScaler` would."""
    if head.dtype != torch.float16:
        return None
    return torch.tensor(2.0 ** min(15, head.numel().bit_length() - 1), device=head.device)


@dataclass(frozen=True)
class Problem:
    fused: Loss
    formula: Loss
    """The same loss in torch operations, free of graph breaks."""
    batches: Sequence[Batch]
    eager: Loss | None = None
    """What an eager user calls, where that is not the formula."""
    compile_fused: bool = False
    dynamic_shapes: bool = False

    def contest(self, backends: Sequence[str]) -> Contest:
        """Each named backend, or else the default one, against every peer."""
        step = autograd_step(self._compiled(self.fused) if self.compile_fused else self.fused)
        ours = [Contender(f"fusednll[{b}]", step, self.batches, partial(fn.backend, b)) for b in backends]
        peers = [
            Contender(EAGER, autograd_step(self.eager or self.formula), self.batches),
            Contender(COMPILE, autograd_step(self._compiled(self.formula)), self.batches),
        ]
        if self.batches[0].parameters:
            # Without no_grad, autograd would record the gradient's own graph.
            peers.append(Contender(GRAD_AND_VALUE, self._functional_step(), self.batches, torch.no_grad))
        return Contest(ours or [Contender("fusednll", step, self.batches)], peers, self._reference)

    def _compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        # With fullgraph, a graph break or the recompile limit is an error, not a silent fall back to eager.
        return torch.compile(function, fullgraph=True, dynamic=self.dynamic_shapes)

    def _functional_step(self) -> Step:
        """Loss and gradients from one compiled graph, with no autograd at run time."""
        formula = self.formula

        def objective(parameters: Outputs, data: Outputs, upstream: Tensor | None) -> tuple[Tensor, Tensor]:
            value = formula(*parameters, *data)
            return (value if upstream is None else (value * upstream).sum()), value

        def outputs(parameters: Outputs, data: Outputs, upstream: Tensor | None) -> Outputs:
            grads, (_, value) = torch.func.grad_and_value(objective, has_aux=True)(parameters, data, upstream)
            return (value, *grads)

        compiled: Callable[..., Outputs] = self._compiled(outputs)
        return lambda batch: compiled(batch.parameters, batch.data, batch.upstream)

    def _reference(self, batch: Batch) -> Outputs:
        parameters = tuple(widened(parameter.detach()) for parameter in batch.parameters)
        wide = Batch(parameters, tuple(map(widened, batch.data)), batch.upstream)
        return tuple(output.detach() for output in autograd_step(self.formula)(wide))
