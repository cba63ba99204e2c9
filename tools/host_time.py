"""What forward and backward of 35 elements cost the host on each backend: `python -m tools.host_time`.

The GPU backends take CPU tensors, and go their real way to a driver that runs nothing. So the times leave out
the driver's own, and those of torch's GPU allocator and of autograd's hand-over to its GPU thread.
"""

import ctypes
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import fusednll as fn
from tests.support import stub_driver

BACKENDS = ("cpu", "cuda", "triton")
ELEMENTS, ROUNDS, CALLS = 35, 41, 200


class Empty(torch.autograd.Function):
    """The least that a loss written in Python can cost: it allocates its loss and one gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.shape = x.shape
        return torch.empty(())

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        return torch.empty(ctx.shape)


def steps() -> dict[str, Callable[[], object]]:
    x, var = torch.rand(ELEMENTS, requires_grad=True), torch.ones(ELEMENTS, requires_grad=True)
    head = torch.rand(ELEMENTS, 2, requires_grad=True)
    y, mask = torch.ones(ELEMENTS), torch.arange(ELEMENTS) > 3

    def masked_laplace() -> Tensor:
        loc, raw = fn.unbind(head)
        return fn.nll(fn.Laplace(loc, fn.Softplus(raw)), y, mask=mask)

    grad = torch.autograd.grad
    return {
        "empty Function": lambda: grad(Empty.apply(x), x),
        "poisson_nll_loss": lambda: grad(fn.poisson_nll_loss(x, y), x),
        "gaussian_nll_loss": lambda: grad(fn.gaussian_nll_loss(x, y, var), (x, var)),
        "Poisson(Softplus)": lambda: grad(fn.nll(fn.Poisson(fn.Softplus(x)), y), x),
        "unbind, Laplace, mask": lambda: grad(masked_laplace(), head),
    }


def microseconds(step: Callable[[], object], backend: str) -> float:
    with fn.backend(backend):
        step()
        start = time.perf_counter()
        for _ in range(CALLS):
            step()
        return (time.perf_counter() - start) / CALLS * 1e6


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as directory:
        library = stub_driver.install(directory)
        library.cuCtxSetCurrent(ctypes.c_uint64(0xC0))  # As torch would have.
        cases = steps()
        # They take turns, so that a busy moment slows all alike.
        rounds = [
            {
                (name, backend): microseconds(step, backend)
                for name, step in cases.items()
                for backend in BACKENDS
            }
            for _ in range(ROUNDS)
        ]
    times = {key: statistics.median(each[key] for each in rounds) for key in rounds[0]}

    print(f"Median microseconds of {ROUNDS} rounds (and over the empty Function)")
    print(f"{'':24}{''.join(f'{backend:>16}' for backend in BACKENDS)}{'triton / cpu':>16}")
    for name in cases:
        cells = (
            f"{times[name, each]:.1f} ({times[name, each] / times['empty Function', each]:.2f})"
            for each in BACKENDS
        )
        ratio = times[name, "triton"] / times[name, "cpu"]
        print(f"{name:24}{''.join(f'{cell:>16}' for cell in cells)}{ratio:16.2f}")


if __name__ == "__main__":
    main()
