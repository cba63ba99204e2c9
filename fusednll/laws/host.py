"""The special functions that torch lacks. scipy computes them, on the host and in float64."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def special(name: str, *arguments: Tensor, lacks: str) -> Tensor:
    """`scipy.special`'s function of that name. Asking for its derivative raises the error `lacks`."""
    import scipy.special  # Here, because it takes longer to import than all of this package.

    return on_host(getattr(scipy.special, name), *arguments, lacks=lacks)


def on_host(function: Callable[..., Any], *arguments: Tensor, lacks: str) -> Tensor:
    """The same for any elementwise function of arrays."""
    return _OnHost.apply(function, lacks, *arguments)


def with_slope(result: Tensor, x: Tensor, slope: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Gives a result that came from `x.detach()` the derivative `slope(x, result)`, itself differentiable."""
    return _WithSlope.apply(result, x, slope)


def without_slope(result: Tensor, source: Tensor, lacks: str) -> Tensor:
    """For a result that depends on what `source` does, unknown to autograd: a derivative raises `lacks`."""
    return _OnHost.apply(lambda x, _: x.copy(), lacks, result, source) if source.requires_grad else result


class _OnHost(torch.autograd.Function):
    @staticmethod
    def forward(function: Callable[..., Any], lacks: str, *arguments: Tensor) -> Tensor:
        result = function(*[x.detach().cpu().double().numpy() for x in arguments])
        return torch.as_tensor(result).to(arguments[0].device, arguments[0].dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.lacks = inputs[1]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> None:
        raise NotImplementedError(f"{ctx.lacks}; detach it first")


class _WithSlope(torch.autograd.Function):
    @staticmethod
    def forward(result: Tensor, x: Tensor, slope: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        return result.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[1], output)
        ctx.slope = inputs[2]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor | None, None]:
        in_x = upstream * ctx.slope(*ctx.saved_tensors) if ctx.needs_input_grad[1] else None
        return upstream, in_x, None
