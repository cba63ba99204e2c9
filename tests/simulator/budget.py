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
    data: list = field(default_factory=list)  # What else is read, at full size.

    def bytes_moved(self):
        data = [self.target, *self.data, *[x for x in self.options.values() if isinstance(x, torch.Tensor)]]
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


def _classes(dim):
    def make(shape, _):
        target = torch.randint(shape[dim], torch.empty(shape, device="meta").select(dim, 0).shape)
        return Step([_head(*shape)], target, lambda x: [x.movedim(dim, -1)])

    return _nll(lambda h: fn.Categorical(logits=h)), make


def _profile(dim, constant):
    return _nll(lambda h: fn.PoissonMultinomial(fn.Softplus(h), dim, total_weight=0.2), constant=constant)


def _row_cases():
    held = (2**17, 10), (50_000, 21), (12_000, 100), (2048, 1000)
    for shape in [*held, (1024, 4096), (528, 50_257), (16, 128_256)]:
        yield f"categorical, classes {shape}", (*_classes(-1), shape, 1)
    for shape in [(2, 21, 200, 200), (2, 150, 101, 101)]:
        yield f"categorical, pixels {shape}", (*_classes(1), shape, 1)
    profiles = [
        ("first", -1, (1, 300, 6144)),
        ("first", -1, (1024, 2, 1000)),
        ("first", -1, (1, 132, 32_768)),
    ]
    profiles += [("last", 1, shape) for shape in [(1, 6144, 1500), (1, 896, 5313), (2, 896, 5313)]]
    for (tracks, dim, shape), constant in itertools.product(profiles, ("exact", "drop")):
        name = f"poisson multinomial {constant}, tracks {tracks} {shape}"
        yield name, (_profile(dim, constant), _plain, shape, 1)


CASES = dict(_cases())
ROW_CASES = dict(_row_cases())


def _single_cell(shape, _):
    target = _counts(shape) * _chance(0.13, shape)
    heads, library = [_head(*shape), _head(*shape), torch.randn(shape[1:])], target.sum(-1, keepdim=True)
    return Step(heads, target, lambda *xs: [*xs, library], {"dim": -1, "reduction": "sum"})


def _zinb(h, gate, log_theta, library):
    return fn.ZeroInflated(fn.NegativeBinomial(fn.Softmax(h), fn.Exp(log_theta), exposure=library), gate)


def _components(shape, parameters):
    *events, components = shape
    options = {"mask": _chance(0.8, events)}
    return Step(
        [_head(*events, parameters * components)],
        torch.randn(events),
        lambda x: fn.chunk(x, parameters),
        options,
    )


def _times(shape, parameters):
    time = torch.rand(shape) + 0.5
    upper = torch.where(_chance(0.6, shape), math.inf, time)
    return Step([_head(*shape) / 2 for _ in range(parameters)], time, lambda *xs: [*xs, upper], data=[upper])


def _rescaled(shape, parameters):
    level, spread = torch.randn(shape[0], 1), torch.rand(shape[0], 1) + 0.5
    options = {"mask": _chance(0.9, shape)}
    return Step(
        [_head(*shape, parameters)], torch.randn(shape), lambda x: [*fn.unbind(x), level, spread], options
    )


def _student_t(df, loc, scale, level, spread):
    return fn.Affine(fn.StudentT(fn.Softplus(df, floor=2.0), loc, fn.Softplus(scale)), level, spread)


def _shares(shape, parameters):
    return Step([_head(*shape) for _ in range(parameters)], torch.randn(shape).sigmoid())


# Too long for a budget, or held to none: they are only reported.
OTHER_CASES = {
    f"{name} {shape}": (_nll(build), make, shape, parameters)
    for name, build, make, shape, parameters in [
        ("zero-inflated negative binomial with softmax", _zinb, _single_cell, (1024, 2000), 3),
        ("zero-inflated negative binomial with softmax", _zinb, _single_cell, (128, 20000), 3),
        (
            "zero-inflated poisson",
            lambda h, g: fn.ZeroInflated(fn.Poisson(fn.Exp(h)), g),
            _plain,
            (2**21,),
            2,
        ),
        (
            "mixture of normals",
            lambda w, m, h: fn.Mixture(fn.Normal(m, std=fn.Exp(h)), w),
            _components,
            (1024, 400, 5),
            3,
        ),
        (
            "censored weibull",
            lambda a, b, u: fn.Censored(fn.Weibull(fn.Exp(a), fn.Exp(b)), upper=u),
            _times,
            (2**21,),
            2,
        ),
        ("affine student-t", _student_t, _rescaled, (8192, 168), 3),
        ("bernoulli", lambda h: fn.Bernoulli(logits=h), _shares, (2**21,), 1),
        ("beta", lambda a, b: fn.Beta(fn.Exp(a), fn.Exp(b)), _shares, (2**21,), 2),
        ("log-normal", lambda a, b: fn.LogNormal(a, fn.Exp(b)), _shares, (2**21,), 2),
        ("weibull", lambda a, b: fn.Weibull(fn.Exp(a), fn.Exp(b)), _shares, (2**21,), 2),
    ]
}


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
    for name, case in (CASES | ROW_CASES | OTHER_CASES).items():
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
