"""Wrappers and rows around the families, each beside the same written out. The random sweep draws them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

import fusednll as fn
from benchmarks import formulas
from benchmarks.likelihoods import FAMILIES, Family, Parameter, shares
from benchmarks.own_families import OWN_FAMILIES
from benchmarks.workload import chance
from fusednll.bench.dropins import counts, positive, real
from fusednll.bench.problem import widened

_TOTAL_WEIGHT = 0.2


def without(shape: Sequence[int], dim: int | None) -> tuple[int, ...]:
    return tuple(size for axis, size in enumerate(shape) if dim is None or axis != dim % len(shape))


def _softmax(base: Family, dim: int) -> Family:
    """The mean is a share of each row's total count."""

    def fused(raw: Any, *others: Any) -> Any:
        return base.fused(fn.Softmax(raw, dim), *others[:-1], exposure=others[-1])

    def formula(raw: Parameter, *others: Any) -> Tensor:
        *parameters, total, y = others
        log_mean = raw.value().log_softmax(dim) + total.log()
        return base.formula(Parameter(log_mean, is_log=True), *parameters, y)

    held = (lambda y: y.sum(dim, keepdim=True, dtype=torch.float32) + 1,)
    is_positive = (False, *base.is_positive[1:])
    return replace(base, fused=fused, formula=formula, is_positive=is_positive, held=held, unshared=1)


def _zero_inflated(base: Family, dim: int) -> Family:
    def formula(gate: Parameter, *others: Any) -> Tensor:
        y = others[-1]
        if base.are_counts:
            return formulas.zero_inflated(base.formula(*others), gate.value(), y)
        return formulas.hurdle(base.formula(*others[:-1], torch.where(y == 0, 1, y)), gate.value(), y)

    return replace(
        base,
        fused=lambda gate, *others: fn.ZeroInflated(base.fused(*others), gate),
        formula=formula,
        is_positive=(False, *base.is_positive),
        target=lambda *where: base.target(*where) * chance(0.3, *where),
        unshared=base.unshared and base.unshared + 1,
    )


def _affine(base: Family, dim: int) -> Family:
    def formula(*inputs: Any) -> Tensor:
        *parameters, level, spread, y = inputs
        return base.formula(*parameters, (y - level) / spread) + torch.log(spread)

    def for_each_series(y: Tensor) -> Tensor:
        return positive((len(y), *[1] * (y.ndim - 1)), y.device)

    return replace(
        base,
        fused=lambda *inputs: fn.Affine(base.fused(*inputs[:-2]), *inputs[-2:]),
        formula=formula,
        held=(for_each_series, for_each_series),
    )


def _censored(base: Family, dim: int) -> Family:
    def formula(*inputs: Any) -> Tensor:
        *parameters, upper, y = inputs
        return base.formula(*parameters, y, observed=y < widened(upper))

    return replace(
        base,
        fused=lambda *inputs: fn.Censored(base.fused(*inputs[:-1]), upper=inputs[-1]),
        formula=formula,
        target=shares,
        held=(lambda y: torch.where(chance(0.6, y.shape, y.device), math.inf, y),),
    )


def _mixture(base: Family, dim: int) -> Family:
    def formula(logits: Parameter, *others: Any) -> Tensor:
        return formulas.mixture(base.formula(*others[:-1], others[-1].unsqueeze(dim)), logits.value(), dim)

    return replace(
        base,
        fused=lambda logits, *others: fn.Mixture(base.fused(*others), logits, dim),
        formula=formula,
        is_positive=(False, *base.is_positive),
        target=lambda shape, device: base.target(without(shape, dim), device),
        event_dim=dim,
        unshared=2,  # Or the components could be all alike.
    )


def _poisson_multinomial(dim: int) -> Family:
    def formula(rate: Parameter, y: Tensor, constant: str = "exact") -> Tensor:
        return formulas.poisson_multinomial(rate.value(), y, dim, _TOTAL_WEIGHT, constant, rate.log())

    def fused(rate: Any) -> Any:
        return fn.PoissonMultinomial(rate, dim, _TOTAL_WEIGHT)

    return Family(fused, formula, (True,), counts, are_counts=True, event_dim=dim, unshared=1)


def _categorical(dim: int) -> Family:
    def fused(logits: Tensor) -> Any:
        return fn.Categorical(logits=logits if dim == -1 else logits.movedim(dim, -1))

    def formula(logits: Parameter, y: Tensor) -> Tensor:
        return -logits.value().log_softmax(dim).gather(dim, y.unsqueeze(dim)).squeeze(dim)

    def labels(shape: Sequence[int], device: torch.device) -> Tensor:
        return torch.randint(shape[dim], without(shape, dim), device=device)

    return Family(fused, formula, (False,), labels, event_dim=dim, unshared=1)


_ELEMENTWISE = {
    **FAMILIES,
    **OWN_FAMILIES,
    "bernoulli-of-sigmoid": replace(FAMILIES["bernoulli"], fused=lambda h: fn.Bernoulli(probs=fn.Sigmoid(h))),
    "tobit": Family(
        lambda loc, std: fn.Censored(fn.Normal(loc, std=std), lower=0.0),
        lambda loc, std, y: formulas.tobit(loc.value(), std.log(), y),
        (False, True),
        lambda *where: real(*where).clamp_(min=0),
    ),
}
ROWS = {"poisson-multinomial": _poisson_multinomial, "categorical": _categorical}
WRAPPERS: dict[str, Callable[[Family, int], Family]] = {
    "softmax": _softmax,
    "zero-inflated": _zero_inflated,
    "affine": _affine,
    "censored": _censored,
    "mixture": _mixture,
}


def compose(base: str, wrappers: Sequence[str], dim: int) -> Family:
    """`wrappers` has the innermost first. `dim` is what any part normalises along."""
    family = ROWS[base](dim) if base in ROWS else _ELEMENTWISE[base]
    for wrapper in wrappers:
        family = WRAPPERS[wrapper](family, dim)
    return family
