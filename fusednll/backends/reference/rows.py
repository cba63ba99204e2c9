"""Normalising along a dimension, in plain torch."""

import math

import torch
from torch import Tensor


def log_softmax(x: Tensor, dim: int) -> Tensor:
    """As torch's, but a row that holds NaN gets a gradient of 0 if nothing depends on it."""
    if x.shape[dim] == 0:
        return x
    is_broken = ~x.detach().amax(dim, keepdim=True).isfinite()
    return torch.where(is_broken, x + math.nan, torch.where(is_broken, 0, x).log_softmax(dim))


def log_sum_exp(x: Tensor, dim: int) -> Tensor:
    """It keeps `dim`. Unlike torch's, its higher derivatives are right where an entry is -inf."""
    if x.shape[dim] == 0:
        return x.sum(dim, keepdim=True) - math.inf
    peak = x.detach().amax(dim, keepdim=True)
    peak = torch.where(peak == -math.inf, 0, peak)
    return peak + (x - peak).exp().sum(dim, keepdim=True).log()


def along(x: Tensor, dim: int, others: list[Tensor]) -> Tensor:
    """x, repeated along the negative `dim` if only others have a length there."""
    length = torch.broadcast_tensors(x, *others)[0].shape[dim]
    x = x[(None,) * (-dim - x.ndim)]
    return x.expand(*[length if each == dim else -1 for each in range(-x.ndim, 0)])
