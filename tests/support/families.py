"""Calls any declared family, so that a new one is covered without a line of tests."""

import torch

import fusednll as fn
from fusednll.distributions.base import FusedDistribution
from fusednll.families import FAMILIES

LINKS = {
    "identity": lambda x: x,
    "exp": fn.Exp,
    "softplus": fn.Softplus,
    "sigmoid": fn.Sigmoid,
    "floored": lambda x: fn.Softplus(x, 0.2),
}


def inputs_for(family, shape, device, dtype=torch.float32):
    """Ordinary values that are in every family's domain."""
    return [(torch.rand(shape) * 2.5 + 0.2).to(device, dtype) for _ in FAMILIES[family].inputs]


def loss_of(family, link="identity", **options):
    """A function of the family's parameters and its target."""

    def loss(*inputs):
        return fn.nll(FusedDistribution(family, *map(LINKS[link], inputs[:-1])), inputs[-1], **options)

    return loss
