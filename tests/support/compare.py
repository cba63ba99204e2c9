"""Runs a loss forward and backward, and compares two such runs."""

import torch

import fusednll as fn


def loss_and_gradients(loss, *tensors, upstream=None):
    """The loss, then the gradient of each floating tensor. The default upstream gradient is uneven."""
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in tensors]
    value = loss(*leaves)
    if upstream is None:
        upstream = (torch.arange(value.numel(), device=value.device) % 7 / 4 + 0.75).view(value.shape)
    wanted = [x for x in leaves if x.requires_grad]
    upstream = torch.as_tensor(upstream, device=value.device).to(value.dtype).expand(value.shape)
    return [value.detach(), *torch.autograd.grad(value, wanted, upstream)]


def on_reference(loss, *tensors, **options):
    with fn.backend("reference"):
        return loss_and_gradients(loss, *tensors, **options)


def assert_near(found, expected, compute=None):
    """Within 32 epsilons of the compute type, of the largest value, plus a rounding of each result."""
    for got, want in zip(found, expected, strict=True):
        assert got.shape == want.shape
        if want.numel():
            epsilon = torch.finfo(compute or torch.promote_types(got.dtype, torch.float32)).eps
            stored = torch.finfo(got.dtype)
            size = want.double().nan_to_num(0, 0, 0).abs().max().item()
            absolute = 32 * epsilon * size + stored.tiny * stored.eps
            torch.testing.assert_close(
                got.double(), want.double(), rtol=stored.eps, atol=absolute, equal_nan=True
            )


def assert_same_bits(found, expected):
    for got, want in zip(found, expected, strict=True):
        torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)
