"""Whole losses modelled on public codebases, from the raw head, against the same loss written out."""

from functools import partial

import torch
from torch import Tensor

import fusednll as fn
from benchmarks import formulas
from benchmarks.suite import Options, Suite
from benchmarks.suites import wrapped
from benchmarks.workload import Shape, Workload, cases_of, chance, gene_counts
from fusednll.bench.contest import Batch, Case
from fusednll.bench.dropins import counts, positive, real
from fusednll.bench.problem import TRAINING, Problem, loss_scale


def _genomics(shape: Shape, device: torch.device) -> Problem:
    def fused(head: Tensor, coverage: Tensor) -> Tensor:
        return fn.nll(fn.Poisson(fn.Softplus(head)), coverage, constant="drop")

    def formula(head: Tensor, coverage: Tensor) -> Tensor:
        rate = formulas.softplus(head.float())
        return formulas.poisson(rate, rate.log(), coverage, "drop").mean()

    coverage = real(shape, device).exp_() * chance(0.6, shape, device)
    return Problem(fused, formula, [Batch((real(shape, device).bfloat16(),), (coverage,))])


def _spikes(count_dtype: torch.dtype, shape: Shape, device: torch.device) -> Problem:
    def fused(time_first: Tensor, spikes: Tensor, mask: Tensor) -> Tensor:
        return fn.nll(fn.Poisson(fn.Exp(time_first.permute(1, 0, 2))), spikes, mask=mask, constant="drop")

    def formula(time_first: Tensor, spikes: Tensor, mask: Tensor) -> Tensor:
        log_rate = time_first.permute(1, 0, 2).float()
        return formulas.reduce(formulas.poisson(log_rate.exp(), log_rate, spikes, "drop"), mask)

    trials, steps, neurons = shape
    head = (real((steps, trials, neurons), device) - 4).half()
    spikes = torch.poisson(torch.full(shape, 0.02, device=device)).to(count_dtype)
    return Problem(fused, formula, [Batch((head,), (spikes, chance(0.25, shape, device)), loss_scale(head))])


def _gaps(shape: Shape, device: torch.device) -> Problem:
    def fused(head: Tensor, target: Tensor) -> Tensor:
        return fn.nll(
            fn.Poisson(fn.Exp(head)), target, ignore_nan=True, dim=(1, 2), constant="stirling"
        ).mean()

    def formula(head: Tensor, target: Tensor) -> Tensor:
        kept = ~target.isnan()
        loss = formulas.poisson(head.exp(), head, torch.where(kept, target, 0.0), "stirling")
        return formulas.reduce(loss, kept, dim=(1, 2)).mean()

    target = counts(shape, device).masked_fill_(chance(0.3, shape, device), torch.nan)
    return Problem(fused, formula, [Batch((real(shape, device),), (target,))])


def _cells_batch(shape: Shape, device: torch.device, *more_parameters: Tensor) -> Batch:
    parameters = real(shape, device) - 2, positive((shape[0], 1), device), *more_parameters
    return Batch(parameters, (gene_counts(shape, 0.08, device),))


def _cells(shape: Shape, device: torch.device) -> Problem:
    def fused(head: Tensor, exposure: Tensor, target: Tensor) -> Tensor:
        return fn.nll(fn.Poisson(fn.Exp(head), exposure=exposure), target, dim=-1, reduction="sum").mean()

    def formula(head: Tensor, exposure: Tensor, target: Tensor) -> Tensor:
        log_mean = head + exposure.log()
        return formulas.poisson(log_mean.exp(), log_mean, target).sum(-1).mean()

    return Problem(fused, formula, [_cells_batch(shape, device)])


def _cells_negative_binomial(shape: Shape, device: torch.device) -> Problem:
    def fused(head: Tensor, exposure: Tensor, log_theta: Tensor, target: Tensor) -> Tensor:
        distribution = fn.NegativeBinomial(fn.Exp(head), fn.Exp(log_theta), exposure=exposure)
        return fn.nll(distribution, target, dim=-1, reduction="sum").mean()

    def formula(head: Tensor, exposure: Tensor, log_theta: Tensor, target: Tensor) -> Tensor:
        theta, log_mean = log_theta.exp(), head + exposure.log()
        _, log_prob = formulas.negative_binomial_log_probs(log_mean.exp(), log_mean, theta, log_theta, target)
        return -log_prob.sum(-1).mean()

    return Problem(fused, formula, [_cells_batch(shape, device, real(shape[1:], device))])


def _forecast_batch(shape: Shape, parameters: int, device: torch.device) -> Batch:
    weight = positive(shape, device) * chance(0.9, shape, device)
    return Batch((real((*shape, parameters), device),), (real(shape, device), weight))


def _forecast(shape: Shape, device: torch.device) -> Problem:
    def fused(head: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        loc, raw_std = fn.unbind(head, dim=-1)
        return fn.nll(fn.Normal(loc, std=fn.Softplus(raw_std, floor=0.2)), target, weight=weight)

    def formula(head: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        loc, raw_std = head.unbind(-1)
        return formulas.reduce(
            formulas.normal(loc, (formulas.softplus(raw_std) + 0.2) ** 2, target), weight=weight
        )

    return Problem(fused, formula, [_forecast_batch(shape, 2, device)])


def _forecast_student_t(shape: Shape, device: torch.device) -> Problem:
    def fused(head: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        raw_df, loc, raw_scale = fn.unbind(head, dim=-1)
        distribution = fn.StudentT(fn.Softplus(raw_df, floor=2.0), loc, fn.Softplus(raw_scale, floor=0.2))
        return fn.nll(distribution, target, weight=weight)

    def formula(head: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        raw_df, loc, raw_scale = head.unbind(-1)
        df, scale = formulas.softplus(raw_df) + 2.0, formulas.softplus(raw_scale) + 0.2
        return formulas.reduce(formulas.student_t(df, scale, target - loc), weight=weight)

    return Problem(fused, formula, [_forecast_batch(shape, 3, device)])


def _weather(shape: Shape, device: torch.device) -> Problem:
    def fused(head: Tensor, target: Tensor, nodes: Tensor) -> Tensor:
        loc, raw_std = fn.chunk(head, 2, dim=-1)
        return fn.nll(fn.Normal(loc, std=fn.Softplus(raw_std)), target, mask=nodes, dim=(1, 2, 3)).mean()

    def formula(head: Tensor, target: Tensor, nodes: Tensor) -> Tensor:
        loc, raw_std = (part.float() for part in head.chunk(2, dim=-1))
        loss = formulas.normal(loc, formulas.softplus(raw_std) ** 2, target)
        return formulas.reduce(loss, nodes, dim=(1, 2, 3)).mean()

    head = real((*shape[:-1], 2 * shape[-1]), device).bfloat16()
    return Problem(
        fused, formula, [Batch((head,), (real(shape, device), chance(0.85, (shape[2], 1), device)))]
    )


def _depth(shape: Shape, device: torch.device) -> Problem:
    def fused(head: Tensor, depth: Tensor, valid: Tensor) -> Tensor:
        loc, raw_var = fn.unbind(head, dim=1)
        return fn.nll(fn.Normal(loc, var=fn.Softplus(raw_var, floor=1e-6)), depth, mask=valid, beta=0.5)

    def formula(head: Tensor, depth: Tensor, valid: Tensor) -> Tensor:
        loc, raw_var = (part.float() for part in head.unbind(1))
        return formulas.reduce(
            formulas.normal(loc, formulas.softplus(raw_var) + 1e-6, depth, beta=0.5), valid
        )

    head = real((shape[0], 2, *shape[1:]), device).half()
    batch = Batch((head,), (positive(shape, device), chance(0.7, shape, device)), loss_scale(head))
    return Problem(fused, formula, [batch])


_SPIKES_SHAPES = ((512, 180, 182), (8, 180, 182))
_CELLS_SHAPES = ((4096, 20000), (128, 2000), (1024, 20000))
_FORECAST_SHAPES = ((1024, 96, 8), (32, 96, 8))
_WORKLOADS = {
    "genomics": Workload(_genomics, (4, 896, 5313), (1, 896, 5313)),
    "spikes uint8": Workload(partial(_spikes, torch.uint8), *_SPIKES_SHAPES),
    "spikes int64": Workload(partial(_spikes, torch.int64), *_SPIKES_SHAPES),
    "gaps": Workload(_gaps, (256, 45, 182), (8, 45, 182)),
    "cells": Workload(_cells, *_CELLS_SHAPES),
    "forecast": Workload(_forecast, *_FORECAST_SHAPES),
    "weather": Workload(_weather, (4, 3, 63784, 17), (1, 3, 63784, 17)),
    "depth": Workload(_depth, (16, 416, 544), (1, 416, 544)),
    "cells negative-binomial": Workload(_cells_negative_binomial, *_CELLS_SHAPES),
    "forecast student-t": Workload(_forecast_student_t, *_FORECAST_SHAPES),
}


def _cases(options: Options) -> list[Case]:
    return cases_of(TRAINING, _WORKLOADS, options) + cases_of(
        f"wrapped {TRAINING}", wrapped.WORKLOADS, options
    )


SUITE = Suite("Whole losses from the raw head against the same written out", _cases)
