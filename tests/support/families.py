"""Calls any declared family, so that a new one is covered without a line of tests."""

import torch

import fusednll as fn
from fusednll.distributions.base import FusedDistribution
from fusednll.families import FAMILIES
from fusednll.families.declaration import UNIT

LINKS = {
    "identity": lambda x: x,
    "exp": fn.Exp,
    "softplus": fn.Softplus,
    "sigmoid": fn.Sigmoid,
    "floored": lambda x: fn.Softplus(x, 0.2),
}


def inputs_for(family, shape, device, dtype=torch.float32):
    """Ordinary values: from 0.2 to 2.7, and a third of that for an input that may not exceed 1."""
    return [
        within(family, name, torch.rand(shape) * 2.5 + 0.2).to(device, dtype)
        for name in FAMILIES[family].inputs
    ]


def is_share(family, name):
    return FAMILIES[family].domains.get(name) == UNIT


def within(family, name, values):
    """Takes values from 0 to 3 into that input's domain."""
    return values / 3 if is_share(family, name) else values


def loss_of(family, link="identity", **options):
    """A function of the family's parameters and its target."""

    def loss(*inputs):
        # No link may take a probability above 1.
        raws = [
            x - 2 if link != "identity" and is_share(family, name) else x
            for name, x in zip(FAMILIES[family].parameters, inputs[:-1], strict=True)
        ]
        return fn.nll(FusedDistribution(family, *map(LINKS[link], raws)), inputs[-1], **options)

    return loss
