"""The workloads that wrap a family or normalise along a dimension. The `workloads` suite runs them."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import fusednll as fn
from benchmarks import formulas
from benchmarks.workload import Shape, Workload, chance, gene_counts
from fusednll.bench.contest import Batch
from fusednll.bench.dropins import counts, positive, real
from fusednll.bench.problem import Problem


def single_cell_loss(head: Tensor, gate: Tensor, log_theta: Tensor, library: Tensor, y: Tensor) -> Tensor:
    counts = fn.NegativeBinomial(fn.Softmax(head), fn.Exp(log_theta), exposure=library)
    return fn.nll(fn.ZeroInflated(counts, gate), y, dim=-1, reduction="sum").mean()


def single_cell_formula(head: Tensor, gate: Tensor, log_theta: Tensor, library: Tensor, y: Tensor) -> Tensor:
    theta, log_mean = log_theta.exp(), head.log_softmax(-1) + library.log()
    log_zero, log_count = formulas.negative_binomial_log_probs(log_mean.exp(), log_mean, theta, log_theta, y)
    log_prob = torch.where(y == 0, gate + formulas.softplus(log_zero - gate), log_count)
    return (formulas.softplus(gate) - log_prob).sum(-1).mean()


def _single_cell(shape: Shape, device: torch.device) -> Problem:
    y = gene_counts(shape, 0.1, device)
    parameters = real(shape, device), real(shape, device), real(shape[1:], device)
    return Problem(single_cell_loss, single_cell_formula, [Batch(parameters, (y.sum(-1, keepdim=True), y))])


def _claims(shape: Shape, device: torch.device) -> Problem:
    def fused(head: Tensor, exposure: Tensor, y: Tensor) -> Tensor:
        log_rate, gate = fn.chunk(head, 2)
        return fn.nll(fn.ZeroInflated(fn.Poisson(fn.Exp(log_rate), exposure), gate), y)

    def formula(head: Tensor, exposure: Tensor, y: Tensor) -> Tensor:
        log_rate, gate = head.chunk(2, -1)
        log_mean = log_rate + exposure.log()
        return formulas.zero_inflated(formulas.poisson(log_mean.exp(), log_mean, y), gate, y).mean()

    data = positive((shape[0], 1), device), counts(shape, device) * chance(0.4, shape, device)
    return Problem(fused, formula, [Batch((real((shape[0], 2 * shape[1]), device),), data)])


def _rain(shape: Shape, device: torch.device) -> Problem:
    def fused(head: Tensor, y: Tensor) -> Tensor:
        loc, log_scale, gate = fn.unbind(head, dim=1)
        return fn.nll(fn.ZeroInflated(fn.LogNormal(loc, fn.Exp(log_scale)), gate), y)

    def formula(head: Tensor, y: Tensor) -> Tensor:
        loc, log_scale, gate = head.unbind(1)
        log_y = torch.where(y == 0, 1, y).log()
        base = formulas.normal_by_log_std(loc, log_scale, log_y) + log_y
        return formulas.hurdle(base, gate, y).mean()

    y = positive(shape, device) * chance(0.3, shape, device)
    return Problem(fused, formula, [Batch((real((shape[0], 3, *shape[1:]), device) / 2,), (y,))])


def _coverage(dim: int, shape: Shape, device: torch.device) -> Problem:
    def fused(head: Tensor, y: Tensor) -> Tensor:
        return fn.nll(fn.PoissonMultinomial(fn.Softplus(head), dim, total_weight=0.2), y, constant="drop")

    def formula(head: Tensor, y: Tensor) -> Tensor:
        return formulas.poisson_multinomial(formulas.softplus(head), y, dim, 0.2, "drop").mean()

    y = real(shape, device).exp_() * chance(0.6, shape, device)
    return Problem(fused, formula, [Batch((real(shape, device),), (y,))])


def _mixture(shape: Shape, device: torch.device) -> Problem:
    def fused(head: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        logits, loc, log_std = fn.chunk(head, 3)
        return fn.nll(fn.Mixture(fn.Normal(loc, std=fn.Exp(log_std)), logits), y, mask=mask)

    def formula(head: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        logits, loc, log_std = head.chunk(3, -1)
        components = formulas.normal_by_log_std(loc, log_std, y.unsqueeze(-1))
        return formulas.reduce(formulas.mixture(components, logits, -1), mask)

    *events, components = shape
    head = real((*events, 3 * components), device) / 2
    return Problem(fused, formula, [Batch((head,), (real(events, device), chance(0.8, (*events,), device)))])


def _classes(dim: int, shape: Shape, device: torch.device) -> Problem:
    def fused(logits: Tensor, y: Tensor) -> Tensor:
        return fn.nll(fn.Categorical(logits=logits if dim == -1 else logits.movedim(dim, -1)), y)

    logits = real(shape, device)
    y = torch.randint(shape[dim], logits.select(dim, 0).shape, device=device)
    return Problem(fused, F.cross_entropy, [Batch((logits,), (y,))])


def _survival(shape: Shape, device: torch.device) -> Problem:
    def fused(log_scale: Tensor, log_power: Tensor, time: Tensor, upper: Tensor) -> Tensor:
        return fn.nll(fn.Censored(fn.Weibull(fn.Exp(log_scale), fn.Exp(log_power)), upper=upper), time)

    def formula(log_scale: Tensor, log_power: Tensor, time: Tensor, upper: Tensor) -> Tensor:
        log_time = time.log()
        cumulative, log_hazard = formulas.weibull_terms(log_scale, log_power.exp(), log_power, log_time)
        return (cumulative - torch.where(time < upper, log_hazard, 0)).mean()

    time = positive(shape, device)
    data = time, torch.where(chance(0.6, shape, device), math.inf, time)
    return Problem(fused, formula, [Batch((real(shape, device) / 2, real(shape, device) / 4), data)])


def _tobit(shape: Shape, device: torch.device) -> Problem:
    def fused(loc: Tensor, log_std: Tensor, y: Tensor) -> Tensor:
        return fn.nll(fn.Censored(fn.Normal(loc, std=fn.Exp(log_std)), lower=0.0), y)

    def formula(loc: Tensor, log_std: Tensor, y: Tensor) -> Tensor:
        return formulas.tobit(loc, log_std, y).mean()

    parameters = real(shape, device) / 2, real(shape, device) / 8
    return Problem(fused, formula, [Batch(parameters, (real(shape, device).clamp_(min=0),))])


def _rescaled_forecast(shape: Shape, device: torch.device) -> Problem:
    def fused(head: Tensor, level: Tensor, spread: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        raw_df, loc, raw_scale = fn.unbind(head)
        base = fn.StudentT(fn.Softplus(raw_df, floor=2.0), loc, fn.Softplus(raw_scale))
        return fn.nll(fn.Affine(base, level, spread), y, mask=mask)

    def formula(head: Tensor, level: Tensor, spread: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        raw_df, loc, raw_scale = head.unbind(-1)
        df, scale = formulas.softplus(raw_df) + 2, formulas.softplus(raw_scale) * spread
        return formulas.reduce(formulas.student_t(df, scale, y - level - spread * loc), mask)

    series = (shape[0], 1)
    data = real(series, device), positive(series, device), real(shape, device), chance(0.9, shape, device)
    return Problem(fused, formula, [Batch((real((*shape, 3), device),), data)])


def _clicks(shape: Shape, device: torch.device) -> Problem:
    def fused(logits: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        return fn.nll(fn.Bernoulli(logits=logits), y, mask=mask)

    def formula(logits: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        return formulas.reduce(formulas.bernoulli(logits, y), mask)

    data = chance(0.1, shape, device).float(), chance(0.9, shape, device)
    return Problem(fused, formula, [Batch((real(shape, device),), data)])


def _shares(shape: Shape, device: torch.device) -> Problem:
    def fused(log_a: Tensor, log_b: Tensor, y: Tensor) -> Tensor:
        return fn.nll(fn.Beta(fn.Exp(log_a), fn.Exp(log_b)), y)

    def formula(log_a: Tensor, log_b: Tensor, y: Tensor) -> Tensor:
        return formulas.beta(log_a.exp(), log_b.exp(), y).mean()

    y = real(shape, device).sigmoid_()
    return Problem(fused, formula, [Batch((real(shape, device), real(shape, device)), (y,))])


def _intensities(shape: Shape, device: torch.device) -> Problem:
    def fused(head: Tensor, log_std: Tensor, y: Tensor) -> Tensor:
        return fn.nll(fn.Normal(fn.Sigmoid(head), std=fn.Exp(log_std)), y)

    def formula(head: Tensor, log_std: Tensor, y: Tensor) -> Tensor:
        return formulas.normal_by_log_std(head.sigmoid(), log_std, y).mean()

    parameters = real(shape, device), real(shape, device) / 4
    return Problem(fused, formula, [Batch(parameters, (torch.rand(shape, device=device),))])


WORKLOADS = {
    "single-cell": Workload(_single_cell, (4096, 20000), (128, 2000), (1024, 20000)),
    "claims": Workload(_claims, (65536, 90), (512, 90)),
    "rain": Workload(_rain, (32, 360, 500), (1, 360, 500)),
    "coverage tracks-first": Workload(partial(_coverage, -1), (2, 1500, 6144), (1, 40, 6144)),
    "coverage tracks-last": Workload(partial(_coverage, 1), (2, 6144, 1500), (1, 6144, 40)),
    "mixture": Workload(_mixture, (2048, 400, 5), (32, 200, 5)),
    "classes few": Workload(partial(_classes, -1), (500000, 10), (2048, 10)),
    "classes many": Workload(partial(_classes, -1), (8192, 1000), (256, 1000)),
    "classes words": Workload(partial(_classes, -1), (8192, 50257), (16, 50257), (512, 50257)),
    "classes pixels": Workload(partial(_classes, 1), (8, 21, 250, 250), (1, 21, 100, 100)),
    "survival": Workload(_survival, (100000, 40), (1000, 40)),
    "tobit": Workload(_tobit, (100000, 40), (1000, 40)),
    "forecast rescaled": Workload(_rescaled_forecast, (8192, 168), (32, 168)),
    "clicks": Workload(_clicks, (16384, 300), (256, 300)),
    "shares": Workload(_shares, (16384, 300), (256, 300)),
    "intensities": Workload(_intensities, (2048, 3072), (64, 784)),
}
