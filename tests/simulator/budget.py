"""Instructions for each element of a whole step, beside what an H100 can issue while its memory is busy.

`python -m tests.simulator.budget [words in a case's name]` prints the table. A count is not a timing.
"""

import itertools
import math
import sys
from dataclasses import dataclass, field

import torch

import fusednll as fn
from tests.simulator import simulated

INSTRUCTIONS_PER_BYTE = 9.6


@dataclass
class Step:
    """`heads` get gradients. `split(*heads)` gives the family's raw parameters."""

    heads: list
    target: torch.Tensor
    split: object = lambda *heads: heads
    options: dict = field(default_factory=dict)

    def bytes_moved(self):
        data = [self.target, *[x for x in self.options.values() if isinstance(x, torch.Tensor)]]
        return 2 * sum(x.nbytes for x in self.heads) + sum(x.nbytes for x in data)


def _head(*shape, dtype=torch.bfloat16):
    return torch.randn(shape).to(dtype)


def _counts(shape, dtype=torch.float32):
    return torch.randint(4, shape).to(dtype)


def _chance(probability, shape):
    return torch.rand(shape) < probability


def _plain(shape, parameters, target_dtype=torch.float32):
    return Step([_head(*shape) for _ in range(parameters)], _counts(shape, target_dtype))


def _spikes(shape, parameters, target_dtype):
    trials, steps, neurons = shape
    heads = [_head(steps, trials, neurons, dtype=torch.float16) for _ in range(parameters)]
    options = {"mask": _chance(0.25, shape)}
    return Step(heads, _counts(shape, target_dtype), lambda *xs: [x.transpose(0, 1) for x in xs], options)


def _gaps(shape, parameters):
    step = _plain(shape, parameters)
    step.target[_chance(0.3, shape)] = math.nan
    step.options = {"ignore_nan": True, "dim": (1, 2)}
    return step


def _cells(shape, parameters, by_gene):
    """The last of several parameters is one for each cell, or for each gene."""
    step = _plain(shape, parameters)
    if parameters > 1:
        step.heads[-1] = torch.randn(shape[1:] if by_gene else (shape[0], 1))
    step.options = {"dim": -1, "reduction": "sum"}
    return step


def _forecast(shape, parameters):
    weight = torch.rand(shape) * _chance(0.9, shape)
    return Step([_head(*shape, parameters)], _counts(shape), fn.unbind, {"weight": weight})


def _weather(shape, parameters):
    head = _head(*shape[:-1], parameters * shape[-1])
    options = {"mask": _chance(0.85, (shape[2], 1)), "dim": (1, 2, 3)}
    return Step([head], _counts(shape), lambda x: fn.chunk(x, parameters), options)


def _depth(shape, parameters):
    head = _head(shape[0], parameters, *shape[1:], dtype=torch.float16)
    return Step([head], _counts(shape), lambda x: fn.unbind(x, 1), {"mask": _chance(0.7, shape)})


# The layouts of the `workloads` benchmarks, each with a round shape and an odd one of over 2^20 elements.
LAYOUTS = {
    "genomics": (_plain, (1, 256, 5313), (3, 211, 1777)),
    "spikes uint8": (lambda *given: _spikes(*given, torch.uint8), (64, 180, 182), (61, 157, 131)),
    "spikes int64": (lambda *given: _spikes(*given, torch.int64), (64, 180, 182), (61, 157, 131)),
    "gaps": (_gaps, (256, 45, 182), (1201, 27, 37)),
    "cells": (lambda *given: _cells(*given, by_gene=False), (128, 20000), (701, 1999)),
    "genes": (lambda *given: _cells(*given, by_gene=True), (128, 20000), (701, 1999)),
    "forecast": (_forecast, (2048, 96, 8), (2003, 77, 7)),
    "weather": (_weather, (1, 2, 63784, 17), (3, 2, 14001, 13)),
    "depth": (_depth, (8, 416, 544), (7, 333, 517)),
}


def _nll(build, **fixed):
    return lambda raw, target, **options: fn.nll(build(*raw), target, **fixed, **options)


# The number of parameters, and the loss.
FAMILIES = {
    "poisson exp": (1, _nll(lambda h: fn.Poisson(fn.Exp(h)), constant="drop")),
    "poisson softplus": (1, _nll(lambda h: fn.Poisson(fn.Softplus(h)), constant="drop")),
    "exponential": (1, _nll(lambda h: fn.Exponential(fn.Softplus(h)))),
    "normal": (2, _nll(lambda loc, h: fn.Normal(loc, std=fn.Softplus(h)))),
    "normal var": (2, _nll(lambda loc, h: fn.Normal(loc, var=fn.Softplus(h, floor=1e-3)))),
    "laplace": (2, _nll(lambda loc, h: fn.Laplace(loc, fn.Softplus(h)))),
}
DROP_INS = {
    "poisson_nll_loss": (1, lambda raw, y: fn.poisson_nll_loss(*raw, y)),
    "poisson_nll_loss rate": (1, lambda raw, y: fn.poisson_nll_loss(*raw, y, log_input=False)),
    "gaussian_nll_loss": (2, lambda raw, y: fn.gaussian_nll_loss(raw[0], y, raw[1])),
}


def _drop_in_step(layout, shape, parameters):
    """They have no mask, weight, `dim` or link."""
    step = (
        LAYOUTS[layout][0](shape, parameters)
        if layout in LAYOUTS
        else _plain(shape, parameters, torch.bfloat16)
    )
    step.heads, step.options = [x.abs() + 0.1 for x in step.heads], {}
    return step


def _cases():
    for layout, (make, *shapes) in LAYOUTS.items():
        for (family, (parameters, loss)), shape in itertools.product(FAMILIES.items(), shapes):
            if layout != "genes" or parameters > 1:
                yield f"{family}, {layout} {shape}", (loss, make, shape, parameters)
    exposed = _nll(lambda h, e: fn.Poisson(fn.Exp(h), exposure=fn.Exp(e)), constant="drop")
    for shape in LAYOUTS["cells"][1:]:
        yield f"poisson exposure, cells {shape}", (exposed, LAYOUTS["cells"][0], shape, 2)
    for layout in ("bfloat16", "genomics", "spikes uint8", "cells"):
        for (name, (parameters, loss)), shape in itertools.product(
            DROP_INS.items(), LAYOUTS.get(layout, LAYOUTS["genomics"])[1:]
        ):
            yield (
                f"{name}, {layout} {shape}",
                (loss, lambda *given, layout=layout: _drop_in_step(layout, *given), shape, parameters),
            )


CASES = dict(_cases())


@dataclass(frozen=True)
class Count:
    instructions: float  # For each element.
    budget: float
    launches: list


def count(loss, make, shape, parameters):
    """A forward and backward whose guess holds, as in steady training."""
    torch.manual_seed(0)
    step = make(shape, parameters)
    heads = [x.requires_grad_() for x in step.heads]
    with simulated(sample=True) as launches:
        value = loss(step.split(*heads), step.target, **step.options)
        torch.autograd.grad(value, heads, torch.ones_like(value))
    elements = math.prod(shape)
    total = sum(launch.instructions for launch in launches)
    return Count(total / elements, INSTRUCTIONS_PER_BYTE * step.bytes_moved() / elements, launches)


if __name__ == "__main__":
    print("| call | instructions | budget | share | launches | registers | stack |\n|---|" + "--:|" * 6)
    for name, case in CASES.items():
        if all(word in name for word in sys.argv[1:]):
            found = count(*case)
            kernels = [launch.kernel for launch in found.launches]
            registers = (
                f"{max(each.registers for each in kernels)} | {max(each.stack_bytes for each in kernels)}"
            )
            figures = (
                f"{found.instructions:.0f} | {found.budget:.0f} | {found.instructions / found.budget:.2f}"
            )
            print(f"| {name} | {figures} | {len(found.launches)} | {registers} |", flush=True)
