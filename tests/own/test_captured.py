"""A function's result follows whatever it reads from outside."""

import contextlib
import functools
import math
import types
from unittest import mock

import numpy as np
import pytest
import torch
import torch.utils.flop_counter

import fusednll as fn
from fusednll.custom import source

ONE = torch.ones(1)
NUMBER = 2.0


@pytest.fixture(autouse=True)
def on_the_reference():
    with fn.backend("reference"):
        yield


def _helper(x):
    return x * NUMBER + math.log(1)


class Settings:
    number = 2.0

    @property
    def same(self):
        return self.number

    def times(self, x):
        return x * self.number

    def __call__(self, a, y):
        return a * self.number


def in_a_global():
    return lambda a, y: a * NUMBER, lambda x: globals().update(NUMBER=x)


def in_a_helper():
    return lambda a, y: sum(_helper(each) for each in [a]), lambda x: globals().update(NUMBER=x)


def in_a_closure():
    number = 2.0

    def change(x):
        nonlocal number
        number = x

    return lambda a, y: a * number, change


def in_an_attribute():
    outer = types.SimpleNamespace(inner=Settings())
    return lambda a, y: a * outer.inner.number, functools.partial(setattr, outer.inner, "number")


def in_a_replaced_object():
    outer = types.SimpleNamespace(inner=Settings())
    return lambda a, y: a * outer.inner.same, lambda x: setattr(outer, "inner", types.SimpleNamespace(same=x))


def in_containers():
    table = {"numbers": [2.0]}
    return lambda a, y: a * table.get("numbers")[-1], table["numbers"].append


def in_a_default():
    def function(a, y, *, number=2.0):
        return a * number

    return function, lambda x: function.__kwdefaults__.update(number=x)


def in_a_partial():
    function = functools.partial(lambda a, y, number: a * number, number=2.0)
    return function, lambda x: function.keywords.update(number=x)


def in_reloaded_code():
    def function(a, y):
        return a * 2

    return function, lambda _: setattr(function, "__code__", (lambda a, y: a * 3).__code__)


def in_a_method():
    settings = Settings()
    return lambda a, y: settings.times(a), functools.partial(setattr, settings, "number")


def in_a_callable_object():
    settings = Settings()
    return settings, functools.partial(setattr, settings, "number")


def in_an_array():
    array = np.array([2.0])
    return lambda a, y: a * array[0], array.fill


def by_its_name():
    return lambda a, y: a * globals()["NUMBER"], lambda x: globals().update(NUMBER=x)


FOLLOWED = [
    *[in_a_global, in_a_helper, in_a_closure, in_an_attribute, in_a_replaced_object],
    *[in_containers, in_a_default, in_a_partial, in_reloaded_code],
]
OPAQUE = [in_a_method, in_a_callable_object, in_an_array, by_its_name]


@pytest.fixture(params=[*FOLLOWED, *OPAQUE])
def place(request):
    with mock.patch.dict(globals(), NUMBER=2.0):
        yield request.param


def test_a_changed_number(place):
    function, change = place()
    distribution = fn.family(function)(ONE)
    wrapped = fn.Affine(distribution)
    assert fn.nll(distribution, ONE) == fn.nll(wrapped, ONE) == 2
    change(3.0)
    assert fn.nll(distribution, ONE) == fn.nll(wrapped, ONE) == 3
    with mock.patch.object(source, "trace", wraps=source.trace) as trace:
        assert fn.nll(distribution, ONE) == 3
    assert trace.called == (place in OPAQUE)


@pytest.mark.slow
@pytest.mark.parametrize("place", [in_a_closure, in_an_array], indirect=True)
def test_a_changed_number_under_compile(place, fresh_compiler):
    function, change = place()
    Scaled, graphs = fn.family(function), []

    def count(graph, _):
        graphs.append(graph)
        return graph

    compiled = torch.compile(lambda a: fn.nll(Scaled(a), ONE), fullgraph=True, backend=count)
    for number in (2.0, 2.0, 3.0, 5.0, 5.0, 2.0):
        change(number)
        assert compiled(ONE) == number
    assert len(graphs) == 3


def test_backward_keeps_the_number_of_its_forward(backend):
    function, change = in_a_closure()
    a = torch.ones(1, device=backend.device, requires_grad=True)
    loss = fn.nll(fn.family(function)(a), a.detach(), reduction="none")
    change(3.0)
    loss.sum().backward()
    assert a.grad == 2


def test_a_number_that_keeps_changing_is_warned_of():
    function, change = in_a_closure()
    distribution = fn.family(function)(ONE)
    with pytest.warns(RuntimeWarning, match="Make it a parameter") as warned:
        for number in range(10):
            change(number)
            assert fn.nll(distribution, ONE) == number
    assert len(warned) == 1


def test_a_notebook_cell_that_is_run_again(backend):
    cell, notebook = "@fn.family()\ndef Model(a, y):\n    return a * {}", {"fn": fn, "__name__": "__main__"}
    one = ONE.to(backend.device)
    for number in (2, 3, 2):
        exec(cell.format(number), notebook)
        assert fn.nll(notebook["Model"](one), one) == number


@pytest.mark.parametrize(
    "state",
    [
        torch.inference_mode,
        torch.no_grad,
        lambda: torch.autocast("cpu"),
        lambda: torch.device("meta"),
        lambda: torch.utils.flop_counter.FlopCounterMode(display=False),
        contextlib.nullcontext,
    ],
)
def test_the_first_use_may_be_in_any_state_of_torch(state):
    Scaled = fn.family(lambda a, y: a.exp().log() * torch.tensor(2.0))
    with state():
        name = Scaled(ONE).family
    assert name == fn.family(lambda a, y: a.exp().log() * 2)(ONE).family
    assert torch.func.vmap(lambda a: fn.nll(fn.family(Scaled.formula)(a), ONE))(ONE[None]) == 2
