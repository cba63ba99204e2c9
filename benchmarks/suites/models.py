"""Whole steps of a model shaped like scVI's, with each likelihood and with none."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.plots import plot_by_case
from benchmarks.suite import Options, Suite
from benchmarks.suites.wrapped import single_cell_formula, single_cell_loss
from benchmarks.workload import Shape, gene_counts
from fusednll.bench.contest import Batch, Case, Contender, Contest, Outputs
from fusednll.bench.dropins import real
from fusednll.bench.measure import Result
from fusednll.bench.problem import COMPILE, EAGER, TRAINING, Loss, Problem, autograd_step
from fusednll.bench.report import markdown_table
from fusednll.bench.settings import Settings

NO_LIKELIHOOD = "no-likelihood"
_HIDDEN, _LATENT = 128, 10
_SHAPES = ((128, 2000), (1024, 2000), (256, 7500), (128, 20000), (1024, 20000))


def _autoencoder(likelihood: Loss) -> Loss:
    def loss(*tensors: Tensor) -> Tensor:
        *layers, log_theta, noise, y = tensors
        encode, summarise, decode, shares, gates = (
            partial(F.linear, weight=weight, bias=bias)
            for weight, bias in zip(layers[::2], layers[1::2], strict=True)
        )
        loc, log_var = summarise(encode(torch.log(1 + y)).relu()).chunk(2, -1)
        divergence = 0.5 * (loc**2 + log_var.exp() - 1 - log_var).sum(-1).mean()
        hidden = decode(loc + noise * (log_var / 2).exp()).relu()
        return divergence + likelihood(shares(hidden), gates(hidden), log_theta, y.sum(-1, keepdim=True), y)

    return loss


def _no_likelihood(head: Tensor, gate: Tensor, log_theta: Tensor, *_: Tensor) -> Tensor:
    """Only gives each head a gradient."""
    return head.mean() + gate.mean() + log_theta.mean()


def _contest(shape: Shape, settings: Settings) -> Contest:
    (cells, genes), device = shape, settings.device
    parameters = []
    widths = (genes, _HIDDEN), (_HIDDEN, 2 * _LATENT), (_LATENT, _HIDDEN), (_HIDDEN, genes), (_HIDDEN, genes)
    for inputs, outputs in widths:
        parameters += [real((outputs, inputs), device) / inputs**0.5, torch.zeros(outputs, device=device)]
    data = real((cells, _LATENT), device), gene_counts(shape, 0.1, device)
    batches = [Batch((*parameters, real((genes,), device)), data)]
    problem = Problem(_autoencoder(single_cell_loss), _autoencoder(single_cell_formula), batches)
    contest = problem.contest(settings.backends)
    answers, bare_step = contest.reference(batches[0]), autograd_step(_autoencoder(_no_likelihood))

    def floor(batch: Batch) -> Outputs:
        """Hands back the real answers, so that the agreement check holds for it too."""
        bare_step(batch)
        return answers

    return replace(contest, peers=[Contender(NO_LIKELIHOOD, floor, batches), *contest.peers])


def _cases(options: Options) -> list[Case]:
    peers = (NO_LIKELIHOOD, EAGER, COMPILE)
    return [
        Case(
            TRAINING,
            "scVI",
            shape,
            partial(_contest, shape, options.settings),
            peers,
            streams_its_inputs=False,
        )
        for shape in (_SHAPES[:1] if options.quick else _SHAPES)
    ]


def _peak_memories(results: Sequence[Result]) -> str:
    scores = [result.ours | result.peers for result in results]
    rows = [
        [result.title, *[f"{score.peak_bytes / 2**20:.0f}" for score in each.values()]]
        for result, each in zip(results, scores, strict=True)
    ]
    return markdown_table(["peak MiB", *scores[0]], rows)


SUITE = Suite("Forward and backward of a single-cell autoencoder", _cases, plot_by_case, _peak_memories)
