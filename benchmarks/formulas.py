"""Losses as a careful torch user writes them out: the peers of `fusednll.nll`."""

import math

import torch
from torch import Tensor
from torch.distributions import NegativeBinomial


def softplus(x: Tensor) -> Tensor:
    """Compiled, this is several times faster than torch's, whose log1p is slow. It overflows from 88."""
    return torch.log(1 + x.exp())


def poisson(rate: Tensor, log_rate: Tensor, target: Tensor, constant: str = "exact") -> Tensor:
    """Takes both forms of the rate, so that an exp link costs no logarithm."""
    loss = rate - target * log_rate
    if constant == "exact":
        return loss + torch.lgamma(target + 1.0)
    if constant == "stirling":
        stirling = target * torch.log(target) - target + 0.5 * torch.log(2 * math.pi * target)
        return loss + torch.where(target > 1, stirling, 0.0)
    return loss


def normal(loc: Tensor, var: Tensor, target: Tensor, constant: str = "exact", beta: float = 0.0) -> Tensor:
    loss = 0.5 * (torch.log(var) + (target - loc) ** 2 / var)
    if constant == "exact":
        loss = loss + 0.5 * math.log(2 * math.pi)
    return loss * var.detach() ** beta if beta else loss


def normal_by_log_std(loc: Tensor, log_std: Tensor, target: Tensor) -> Tensor:
    return 0.5 * ((target - loc) * torch.exp(-log_std)) ** 2 + log_std + 0.5 * math.log(2 * math.pi)


def negative_binomial(mean: Tensor, concentration: Tensor) -> NegativeBinomial:
    return NegativeBinomial(concentration, logits=torch.log(mean) - torch.log(concentration))


def reduce(
    loss: Tensor,
    mask: Tensor | None = None,
    weight: Tensor | None = None,
    dim: int | tuple[int, ...] | None = None,
    reduction: str = "mean",
) -> Tensor:
    if weight is not None:
        loss = loss * weight
    if mask is not None:
        loss = torch.where(mask, loss, 0.0)
    if reduction == "none":
        return loss
    if reduction == "sum":
        return loss.sum(dim)
    share = weight if mask is None else mask if weight is None else mask * weight
    if share is None:
        return loss.mean(dim)
    return loss.sum(dim) / _broadcast_sum(share, loss.shape, dim).clamp(min=1e-30)


def _broadcast_sum(values: Tensor, shape: torch.Size, dim: int | tuple[int, ...] | None) -> Tensor:
    """`values.expand(shape).sum(dim)`, up to broadcasting, without visiting a value twice."""
    dims = tuple(range(len(shape))) if dim is None else (dim,) if isinstance(dim, int) else dim
    values = values[(None,) * (len(shape) - values.ndim)]
    repeats = math.prod([shape[axis] // values.shape[axis] for axis in dims])
    return values.sum(dims) * float(repeats)
