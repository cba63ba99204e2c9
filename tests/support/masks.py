"""A batch of six, of which two are dropped and may hold anything."""

import math

import torch

MASK = torch.tensor([True, False, True, True, False, True])


def spoiled(tensor, value=math.nan):
    return tensor.detach().index_put((~MASK,), tensor.new_tensor(value))


def with_gradient(loss, raw):
    return loss, torch.autograd.grad(loss.sum(), raw)
