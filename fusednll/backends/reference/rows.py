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
