"""Extreme weights, idle elements, and sparse and jagged tensors."""

import contextlib
import math
import typing
from collections.abc import Mapping

import pytest
import torch
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import fusednll as fn
from tests.training.cases import COLUMNS, counts, gradients, normal_formula, outcome, positive, real


@pytest.mark.parametrize(
    "mode", [contextlib.nullcontext, lambda: FlopCounterMode(display=False)], ids=["eager", "operator"]
)
@pytest.mark.parametrize("size", [1e36, 3e38, 1e-42])
@pytest.mark.parametrize(("shape", "dim"), [((2, 1000), None), ((2, 1000), -1), ((), None)], ids=str)
def test_weights_whose_total_does_not_fit_float32(backend, passes, mode, size, shape, dim):
    loc, y = torch.randn(2, 2, 1000, device=backend.device).unbind()
    weight = (size * (torch.rand(shape, device=backend.device) / 2 + 0.5)).float()

    def formula(loc):
        share = weight.double().expand(2, 1000)
        return ((normal_formula(loc, torch.ones_like(loc), y) * share).sum(dim) / share.sum(dim)).float()

    with mode():
        found = outcome(
            lambda x: fn.nll(fn.Normal(x, std=1), y, weight=weight, dim=dim), [loc.requires_grad_()]
        )
    assert_close(found, outcome(formula, [loc]), rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_parameter_as_weight_where_there_are_no_gradients(each_kind, mode):
    x, weight = positive(5).to(each_kind.device), torch.nn.Parameter(positive(5).to(each_kind.device))
    for distribution in (fn.Poisson(x), torch.distributions.Cauchy(x, x)):
        with mode():
            found = fn.nll(distribution, x, weight=weight)
        assert_close(found, fn.nll(distribution, x, weight=weight.detach()))
        with pytest.raises(ValueError, match="weight gets no gradient"):
            fn.nll(distribution, x, weight=weight)


def hurdle(concentration):
    """Its first element's log_prob is -inf, and is not used."""
    y = torch.tensor([0.0, 1.5])
    return torch.where(y > 0, fn.Gamma(concentration, 1.0).log_prob(y), 0).sum()


def with_graph(loss):
    return lambda x: gradients(loss(x.requires_grad_()), [x], create_graph=True)[0]


def plainly(loss):
    return lambda x: gradients(loss(x.requires_grad_()), [x])[0]


def on_the_reference(loss):
    return fn.backend("reference")(plainly(loss))


def compiled(function):
    return torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=False)


SLOPE = math.log(1.5) - torch.digamma(torch.tensor(2.0)).item()


@pytest.mark.parametrize(
    "differentiate",
    [
        on_the_reference,
        with_graph,
        torch.func.grad,
        torch.func.jacrev,
        lambda loss: lambda x: torch.vmap(torch.func.grad(loss))(x[None])[0],
        lambda loss: plainly(lambda x: torch.vmap(loss)(x[None]).sum()),
        pytest.param(lambda loss: compiled(torch.func.grad(loss)), marks=pytest.mark.slow),
    ],
    ids=["reference", "create_graph", "grad", "jacrev", "vmap_of_grad", "backward_of_vmap", "compiled_grad"],
)
@pytest.mark.usefixtures("fresh_compiler")
def test_an_idle_element_adds_exactly_zero_on_the_reference_route(differentiate):
    assert_close(differentiate(hurdle)(torch.tensor([2.0, 2.0])), torch.tensor([0, SLOPE]))
    assert_close(differentiate(hurdle)(torch.tensor([2.0])), torch.tensor([SLOPE]))


@pytest.mark.slow
@pytest.mark.usefixtures("fresh_compiler")
def test_an_idle_element_adds_exactly_zero_in_a_traced_formula():
    y = torch.tensor([1.0, 0.0])
    loss = compiled(lambda rate: torch.where(y == 0, fn.Poisson(rate).log_prob(y), 0).sum())
    with fn.backend("reference"):
        assert plainly(loss)(torch.tensor([0.0, 2.0])).tolist() == [0, -1]


def test_an_element_that_is_not_idle_keeps_its_nan_on_the_reference_route():
    y = torch.tensor([math.nan, 1.0])
    assert torch.func.grad(lambda x: fn.nll(fn.Normal(x, std=1), y))(torch.ones(2)).isnan().tolist() == [
        True,
        False,
    ]


def test_a_zero_upstream_gradient_still_has_a_derivative():
    """torch.autograd.functional.jvp differentiates a backward pass in an upstream gradient of 0."""
    x = torch.tensor([1.0, 3.0])
    _, found = torch.autograd.functional.jvp(lambda x: fn.Normal(x, std=1).log_prob(x.new_zeros(2)), x, x)
    assert_close(found, -x * x)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc], ids=str)
def test_sparse_counts_masks_and_weights(each_kind, layout):
    raw, y = real(5).to(each_kind.device).requires_grad_(), counts(5).to(each_kind.device)

    def losses(raw, y, mask):
        poisson = fn.Poisson(fn.Exp(raw))
        others = torch.distributions.Independent(poisson, 1), torch.distributions.Geometric(logits=raw)
        fused = fn.nll(poisson, y, mask=mask), fn.nll(poisson, y, weight=y), poisson.log_prob(y).sum()
        return torch.stack([*fused, *[fn.nll(each, y) for each in others]])

    sparse = [x.to_sparse(layout=layout) for x in (y, y > 1)]
    assert_close(outcome(losses, [raw, *sparse]), outcome(losses, [raw, y, y > 1]))


LENGTHS = (2, 0, 3)
OFFSETS = torch.tensor([0, *LENGTHS]).cumsum(0)


def jagged(values):
    return torch.nested.nested_tensor_from_jagged(values, OFFSETS)


def padded(values):
    return torch.nn.utils.rnn.pad_sequence(values.split(LENGTHS), batch_first=True)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("dim", [None, 1, (0, 1), (1, 2)], ids=str)
@pytest.mark.parametrize("std_shape", [(COLUMNS,), (1, 1, COLUMNS), (3, 1, 1)], ids=str)
@pytest.mark.parametrize("weighted", [False, True])
def test_jagged_tensors_give_what_padded_and_masked_ones_do(reduction, dim, std_shape, weighted):
    y, weight, options = real(5), positive(5), {"reduction": reduction, "dim": dim}

    def loss(arrange, **more):
        more |= {"weight": arrange(weight)} if weighted else {}
        return lambda loc, raw: fn.nll(
            fn.Normal(arrange(loc), std=fn.Exp(raw)), arrange(y), **options, **more
        )

    inputs = [real(5).requires_grad_(), torch.randn(std_shape, requires_grad=True)]
    assert_close(outcome(loss(jagged), inputs), outcome(loss(padded, mask=padded(y == y)), inputs))


def test_a_jagged_loss_that_keeps_its_ragged_dimension_is_jagged():
    loc, y = real(5), real(5)
    flat, nested = fn.Normal(loc, std=2), fn.Normal(jagged(loc), std=2)
    assert_close(nested.log_prob(jagged(y)).values(), flat.log_prob(y))
    found = fn.nll(nested, jagged(y), dim=-1)
    assert (found.offsets() is OFFSETS, found.values().tolist()) == (True, fn.nll(flat, y, dim=-1).tolist())
    with pytest.raises(ValueError, match="batch dimension"):
        fn.nll(nested, jagged(y), dim=0)


@pytest.mark.parametrize("function", [fn.nll, fn.LikelihoodLoss.__init__])
@pytest.mark.parametrize("option", ["ignore_nan", "dim", "reduction", "constant", "beta"])
def test_type_hints_allow_a_dict_for_each_option(function, option):
    assert Mapping in map(typing.get_origin, typing.get_args(typing.get_type_hints(function)[option]))
