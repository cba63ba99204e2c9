"""Small copies of well-known models, each a network in front of one of the wrapped workloads' losses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.suites.wrapped import WORKLOADS, single_cell_formula, single_cell_loss
from benchmarks.workload import Shape, gene_counts
from fusednll.bench.contest import Batch
from fusednll.bench.dropins import real
from fusednll.bench.problem import Loss


@dataclass(frozen=True)
class Network:
    ending_in: Callable[[Loss], Loss]
    """The whole model's loss, with the given likelihood."""
    fused: Loss
    formula: Loss
    batch: Batch


@dataclass(frozen=True)
class Model:
    network: Callable[[Shape, torch.device], Network]
    shapes: Sequence[Shape]
    size_in_words: str
    """Is formatted with a shape's sizes."""
    compiles_whole: bool = True
    """If not, the compiled peer compiles the likelihood alone."""


def _weights(device: torch.device, *widths: tuple[int, int]) -> list[Tensor]:
    """A weight and a bias for each pair of inputs and outputs."""
    return [
        tensor
        for inputs, outputs in widths
        for tensor in (real((outputs, inputs), device) / inputs**0.5, torch.zeros(outputs, device=device))
    ]


def _layers(weights: Sequence[Tensor]) -> list[Callable[[Tensor], Tensor]]:
    return [partial(F.linear, weight=w, bias=b) for w, b in zip(weights[::2], weights[1::2], strict=True)]


def _autoencoder(shape: Shape, device: torch.device) -> Network:
    (cells, genes), hidden, latent = shape, 128, 10

    def ending_in(likelihood: Loss) -> Loss:
        def loss(*tensors: Tensor) -> Tensor:
            *weights, log_theta, noise, y = tensors
            encode, summarise, decode, shares, gates = _layers(weights)
            loc, log_var = summarise(encode(torch.log(1 + y)).relu()).chunk(2, -1)
            divergence = 0.5 * (loc**2 + log_var.exp() - 1 - log_var).sum(-1).mean()
            code = decode(loc + noise * (log_var / 2).exp()).relu()
            return divergence + likelihood(shares(code), gates(code), log_theta, y.sum(-1, keepdim=True), y)

        return loss

    weights = _weights(
        device, (genes, hidden), (hidden, 2 * latent), (latent, hidden), *[(hidden, genes)] * 2
    )
    data = real((cells, latent), device), gene_counts(shape, 0.1, device)
    batch = Batch((*weights, real((genes,), device)), data)
    return Network(ending_in, single_cell_loss, single_cell_formula, batch)


def _in_front_of(
    workload: str,
    shape: Shape,
    head: Callable[[Sequence[Tensor], Tensor], Tensor],
    weights: Sequence[Tensor],
    inputs: Tensor,
) -> Network:
    """`head` computes the workload's one parameter from the weights and the inputs."""
    problem, count = WORKLOADS[workload].problem(shape, inputs.device), len(weights)

    def ending_in(likelihood: Loss) -> Loss:
        return lambda *tensors: likelihood(head(tensors[:count], tensors[count]), *tensors[count + 1 :])

    batch = Batch(tuple(weights), (inputs, *problem.batches[0].data))
    return Network(ending_in, problem.fused, problem.formula, batch)


def _mixture_density(shape: Shape, device: torch.device) -> Network:
    (samples, outputs, components), features, hidden = shape, 32, 128

    def head(weights: Sequence[Tensor], x: Tensor) -> Tensor:
        first, second, last = _layers(weights)
        return last(second(first(x).relu()).relu()).view(samples, outputs, -1)

    weights = _weights(device, (features, hidden), (hidden, hidden), (hidden, 3 * outputs * components))
    return _in_front_of("mixture", shape, head, weights, real((samples, features), device) / 2)


def _coverage_on_a_trunk(shape: Shape, device: torch.device) -> Network:
    """The trunk is residual blocks of dense layers, which take most of the step, as Borzoi's does."""
    (sequences, bins, tracks), features, width, blocks = shape, 128, 256, 4

    def head(weights: Sequence[Tensor], x: Tensor) -> Tensor:
        first, *trunk, last = _layers(weights)
        x = first(x)
        for widen, narrow in zip(trunk[::2], trunk[1::2], strict=True):
            x = x + narrow(F.gelu(widen(F.layer_norm(x, (width,)))))
        return last(x)

    weights = _weights(
        device, (features, width), *[(width, 4 * width), (4 * width, width)] * blocks, (width, tracks)
    )
    return _in_front_of(
        "coverage tracks-last", shape, head, weights, real((sequences, bins, features), device)
    )


def _forecaster(shape: Shape, device: torch.device) -> Network:
    lags, hidden = 32, 40
    lstm = torch.nn.LSTM(lags, hidden, num_layers=2, batch_first=True, device=device)
    names, recurrent = zip(*lstm.named_parameters(), strict=True)

    def head(weights: Sequence[Tensor], x: Tensor) -> Tensor:
        states, _ = torch.func.functional_call(lstm, dict(zip(names, weights[:-2], strict=True)), x)
        return F.linear(states, *weights[-2:])

    weights = [*recurrent, *_weights(device, (hidden, 3))]
    return _in_front_of("forecast rescaled", shape, head, weights, real((*shape, lags), device))


MODELS = {
    "scVI-shaped autoencoder": Model(
        _autoencoder,
        ((128, 2000), (1024, 2000), (256, 7500), (128, 20000), (1024, 20000)),
        "{:,} cells, {:,} genes",
    ),
    "Mixture density network": Model(
        _mixture_density, ((2048, 16, 5),), "{:,} samples, {} outputs, {} components"
    ),
    # torch.compile leaves an LSTM to eager torch.
    "DeepAR-like forecaster": Model(
        _forecaster, ((32, 168),), "an LSTM on {} series of {} hours", compiles_whole=False
    ),
    "Borzoi-like head": Model(
        _coverage_on_a_trunk, ((1, 1024, 512),), "a large trunk, {1:,} bins, {2} tracks"
    ),
}
