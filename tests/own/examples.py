"""Families that several tests share, so that their kernels are compiled once."""

import torch
from torch.distributions import constraints

import fusednll as fn


@fn.family(scale=constraints.positive)
def Gumbel(loc, scale, y):
    """The largest of many."""
    z = (y - loc) / scale
    return z + torch.exp(-z) + scale.log()


@fn.family(rate=constraints.nonnegative, count=constraints.nonnegative_integer)
def Counts(rate, count):
    return rate - torch.xlogy(count, rate) + torch.lgamma(count + 1)


def gumbel(loc, raw, y, **options):
    return fn.nll(Gumbel(loc, fn.Softplus(raw)), y, **options)


def gumbel_in_torch(loc, raw):
    return torch.distributions.Gumbel(loc, torch.nn.functional.softplus(raw), validate_args=False)


def drawn(*shapes, device="cpu"):
    return [torch.randn(shape).mul(0.5).to(device) for shape in shapes]
