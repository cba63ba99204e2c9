"""What cannot be fused is an error that names it, and never a wrong loss."""

import math
import random

import numpy as np
import pytest
import torch
from torch.distributions import constraints

import fusednll as fn
from fusednll.custom.registry import define, header
from fusednll.distributions.base import FusedDistribution
from fusednll.families import FAMILIES
from tests.own.examples import Gumbel

OUTSIDE = torch.tensor(2.0)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def _under_no_grad(a, y):
    with torch.no_grad():
        size = a.abs()
    return y / size


def _behind_detach(a, y):
    b = a * 2
    b.detach().add_(1)
    return b * y


def _through_a_view_of_a_constant(a, y):
    whole = torch.zeros(1, *a.shape, dtype=a.dtype)
    whole[0].add_(a)
    return whole[0] * y


REFUSED = [
    ("uses sum", lambda a, y: (a * y).sum()),
    ("uses mean", lambda a, y: a - y.mean()),
    ("softmax", lambda a, y: a.softmax(-1) * y),
    ("uses cumsum", lambda a, y: a.cumsum(0) * y),
    (r"uses select \(in __getitem__\)", lambda a, y: a[0] * y),
    ("uses stack", lambda a, y: torch.stack([a, y]).logsumexp(0)),
    ("uses unsqueeze", lambda a, y: a.unsqueeze(-1) * y),
    ("uses view.*changes the shape", lambda a, y: a.view(-1, 1, 1) * y),
    ("uses digamma", lambda a, y: a.digamma() * y),
    ("uses floor", lambda a, y: a * torch.where(y.floor() > 0, 1, 2)),
    ("uses floor", lambda a, y: (a * y).floor_()),
    ("rounding_mode", lambda a, y: torch.div(a, y, rounding_mode="trunc")),
    ("uses bool, to get a value in Python, as `if`", lambda a, y: a if y > 0 else -a),
    ("uses bool", lambda a, y: max(a, y)),
    ("uses float", lambda a, y: a + math.log(y)),
    ("uses item", lambda a, y: a * y.item()),
    ("uses tolist", lambda a, y: a * y.tolist()[0]),
    ("uses array", lambda a, y: a * np.log(y)),
    ("uses equal", lambda a, y: a if torch.equal(a, y) else y),
    ("a tensor that it captured", lambda a, y: a * y * OUTSIDE),
    ("a tensor that it captured", lambda a, y: a * y * OUTSIDE.item()),
    ("a tensor that it captured", lambda a, y: a * y * OUTSIDE.exp()),
    ("a tensor that it captured", lambda a, y: OUTSIDE),
    ("a constant of shape", lambda a, y: a * y * torch.arange(2)),
    ("uses randn_like, which is random", lambda a, y: a * y + torch.randn_like(a)),
    ("uses empty_like", lambda a, y: a * y + torch.empty_like(a)),
    ("two formulas", lambda a, y: a * y * random.random()),
    ("two formulas", lambda a, y: a * y / len(y)),
    ("to get torch.int64", lambda a, y: a * y.long()),
    ("to get torch.float16", lambda a, y: a * y.half()),
    (r"\(in double\), to get torch.float64", lambda a, y: (a.double() + y).lgamma() - a.double().lgamma()),
    ("on the bits", lambda a, y: a * y.view(torch.int32)),
    ("with `out`", lambda a, y: torch.exp(a, out=y)),
    ("autograd Function", lambda a, y: Reversed.apply(a) * y),
    ("uses abs, under no_grad", _under_no_grad),
    ("uses add_, on memory", _behind_detach),
    ("uses add_, on memory", _through_a_view_of_a_constant),
    ("torch.bool as its result", lambda a, y: a > y),
    ("tuple as its result", lambda a, y: (a, y)),
    ("failed when it was traced: NameError", lambda a, y: a * undefined),  # noqa: F821
]


@pytest.mark.parametrize(("message", "function"), REFUSED, ids=[message for message, _ in REFUSED])
def test_functions(message, function):
    a, y = torch.ones(3), torch.ones(3)
    for _ in range(2):
        with pytest.raises(TypeError, match=message):
            fn.nll(fn.family(function)(a), y)
    assert a.tolist() == y.tolist() == [1, 1, 1] and OUTSIDE == 2


@pytest.mark.parametrize(
    ("message", "function", "domains"),
    [
        ("no input 'sigma': its inputs are a, y", lambda a, y: a, {"sigma": constraints.positive}),
        ("no input 'power'", lambda a, y, power=2: a, {"power": constraints.positive}),
        ("a must be one of torch.distributions.constraints", lambda a, y: a, {"a": "positive"}),
        ("a must be one of", lambda a, y: a, {"a": constraints.simplex}),
        ("y must be one of", lambda a, y: a, {"y": constraints.greater_than}),
        ("bounds of a must be Python numbers", lambda a, y: a, {"a": constraints.greater_than(OUTSIDE)}),
        ("lower bound of a must be below", lambda a, y: a, {"a": constraints.interval(2, 1)}),
        ("from 1 to 10 parameters", lambda y: y, {}),
        ("from 1 to 10 parameters", lambda a, b, c, d, e, f, g, h, i, j, k, y: y, {}),
        ("one positional argument", lambda *inputs: inputs[0], {}),
        ("one positional argument", lambda a, *, y: a, {}),
        ("takes a function", constraints.positive, {}),
    ],
)
def test_declarations(message, function, domains):
    with pytest.raises((TypeError, ValueError), match=message):
        fn.family(function, **domains)


@pytest.mark.parametrize(
    "build",
    [lambda: Gumbel(0.0), lambda: Gumbel(0, 1, 2), lambda: Gumbel(0, loc=1), lambda: Gumbel(0, 1, sd=1)],
)
def test_arguments(build):
    with pytest.raises(TypeError, match="Gumbel takes loc, scale, once each"):
        build()


def test_names_stay_out_of_generated_code(backend):
    def function(double, formula, y, raws, outcome):
        return double * formula + y * raws * outcome

    function.__name__ = function.__qualname__ = 'two "words"; */ #'
    inputs = [torch.tensor([x], device=backend.device) for x in (2.0, 3, 5, 7, 11)]
    distribution = fn.family(function)(*inputs[:-1])
    assert fn.nll(distribution, inputs[-1]) == 391
    assert distribution.family.isidentifier() and FAMILIES[distribution.family].parameters[2] == "y_"
    assert not any(name in header(distribution.family) for name in ("double", "raws", "outcome", "words"))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "a:0:1 target:0:1;density;gamma v0;v2",
        "a:0:1 target:0:1;density;add v0;v2",
        "a:0:1 target:0:1;density;add v0 v3;v2",
        "a:0:1 target:0:1;density;add v0 one;v2",
        "a:0:1 target:0:1;density;lt v0 v1;v2",
        "a:0:1 target:0:1;density;where v0 v0 v1;v2",
        "a%20b:0:1 target:0:1;density;v0",
        "a:nan:1 target:0:1;density;v0",
    ],
)
def test_a_damaged_definition(text):
    with pytest.raises(ValueError, match="definition is damaged"):
        define(text)


def test_a_definition_that_programs_have_stored():
    text = (
        "loc:-inf:inf %CE%BE:0.0:inf target:-inf:inf;density;sub v2 v0;div v3 v1;abs v4;log v1;add v5 v6;v7"
    )
    assert define(text) == "own_5e821af44265dfc662f18c72"
    assert FAMILIES[define(text)].parameters == ("loc", "ξ")
    with fn.backend("reference"):
        loss = fn.nll(FusedDistribution(define(text), 1.0, 2.0), torch.tensor(-2.0))
    assert loss.item() == pytest.approx(1.5 + math.log(2))
