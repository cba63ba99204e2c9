"""Tensors of plain type whose memory is not what their pointer says."""

import contextlib

import pytest
import torch
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.flop_counter import FlopCounterMode

import fusednll as fn
from tests.training.cases import CHUNKED, GAUSSIAN, MASKED, UNREDUCED, gradients, outcome

FREED = "larger than its storage"


def dispatch_mode():
    return FlopCounterMode(display=False)


in_and_out_of_a_mode = pytest.mark.parametrize("mode", [contextlib.nullcontext, dispatch_mode])


def with_negative_bit(x):
    return (-x.detach())._neg_view().requires_grad_(x.requires_grad) if x.is_floating_point() else x


def free(x):
    x.untyped_storage().resize_(0)
    return x


@in_and_out_of_a_mode
def test_a_null_upstream_pointer(each_kind, case, mode):
    inputs = case.inputs(each_kind.device)
    with each_kind.passes(1), mode():
        found = gradients(case.fused(*inputs).sgn(), inputs)
    assert_close(found, [torch.zeros_like(x) for x in inputs[: case.learned]])


@in_and_out_of_a_mode
def test_a_null_input_pointer(each_kind, mode):
    x, var, y = GAUSSIAN.inputs(each_kind.device)
    with mode():
        found = outcome(GAUSSIAN.fused, [x, var, torch._efficientzerotensor(y.shape, device=y.device)])
    assert_close(found, outcome(GAUSSIAN.formula, [x, var, torch.zeros_like(y)]))


@in_and_out_of_a_mode
def test_the_negative_bit(each_kind, case, mode):
    inputs = case.inputs(each_kind.device)
    upstream = torch.ones_like(case.formula(*inputs))
    expected = outcome(case.formula, inputs)
    with each_kind.passes(1), mode():
        assert_close(outcome(case.fused, [with_negative_bit(x) for x in inputs]), expected)
        assert_close(outcome(case.fused, inputs, with_negative_bit(upstream)), expected)


@in_and_out_of_a_mode
def test_empty_tensors_whose_pointers_are_null(each_kind, case, mode):
    inputs = case.inputs(each_kind.device, rows=0)
    with mode():
        found = outcome(case.fused, inputs)
    assert [x.shape for x in found] == [x.shape for x in outcome(case.formula, inputs)]


def test_the_negative_bit_from_a_saved_tensor_hook(each_kind):
    inputs = CHUNKED.inputs(each_kind.device)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x, with_negative_bit):
        found = outcome(CHUNKED.fused, inputs)
    assert_close(found, outcome(CHUNKED.formula, inputs))


def test_hidden_batching_after_a_forward_in_a_mode(each_kind):
    inputs, upstream = MASKED.inputs(each_kind.device), torch.randn(3, device=each_kind.device)
    with dispatch_mode():
        loss = MASKED.fused(*inputs)
    expected = gradients(MASKED.formula(*inputs), inputs, upstream, is_grads_batched=True)
    assert_close(gradients(loss, inputs, upstream, is_grads_batched=True), expected)


def test_a_subclass_with_its_own_dispatch(each_kind):
    x, var, y = GAUSSIAN.inputs(each_kind.device)
    loss = GAUSSIAN.fused(x, var, TwoTensor(y, -y))
    assert_close([loss.a, loss.b], [GAUSSIAN.formula(x, var, y), GAUSSIAN.formula(x, var, -y)])


def in_a_mode(loss, inputs):
    with dispatch_mode():
        return loss(*inputs)


def in_forward_mode(loss, inputs):
    with torch.autograd.forward_ad.dual_level():
        return loss(*inputs)


ROUTES = {
    "eager": lambda loss, inputs: loss(*inputs),
    "dispatch_mode": in_a_mode,
    "grad": lambda loss, inputs: torch.func.grad(loss)(*inputs),
    "forward_mode": in_forward_mode,
    "beside_a_negative_bit": lambda loss, inputs: loss(inputs[0]._neg_view(), *inputs[1:]),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("slot", "name"), list(enumerate(["rate", "exposure", "target", "mask"])))
def test_a_freed_input_raises(each_kind, route, slot, name):
    inputs = MASKED.inputs(each_kind.device)
    free(inputs[slot])
    with pytest.raises(RuntimeError, match=f"{name} is {FREED}|out of bounds for storage"):
        ROUTES[route](MASKED.fused, inputs)


def test_a_shrunken_storage_raises(each_kind):
    x, var, y = GAUSSIAN.inputs(each_kind.device)
    y.untyped_storage().resize_(y.nbytes - 1)
    with pytest.raises(RuntimeError, match=f"target is {FREED}"):
        fn.gaussian_nll_loss(x, y, var)


@in_and_out_of_a_mode
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("count", [1, 2])
def test_an_input_freed_before_backward_raises(kernel, mode, create_graph, count):
    inputs = MASKED.inputs(kernel.device)
    with kernel.passes(count), mode():
        loss = MASKED.fused(*inputs)
        free(inputs[2])
        with pytest.raises(RuntimeError, match=f"target is {FREED}"):
            gradients(loss * 2, inputs, create_graph=create_graph)  # A right guess would read no input.


@in_and_out_of_a_mode
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_freed_upstream_gradient_raises(kernel, mode, create_graph):
    inputs = UNREDUCED.inputs(kernel.device)
    with mode():
        loss = UNREDUCED.fused(*inputs)
        with pytest.raises(RuntimeError, match=f"upstream gradient is {FREED}"):
            gradients(loss, inputs, free(torch.ones_like(loss)), create_graph=create_graph)


def test_a_storage_that_is_freed_and_refilled_between_the_passes(kernel):
    """As FSDP does with parameters."""
    inputs = MASKED.inputs(kernel.device)
    expected, values = gradients(MASKED.formula(*inputs), inputs), inputs[0].detach().clone()
    loss = MASKED.fused(*inputs)
    inputs[0].data.fill_(torch.nan)
    free(inputs[0]).untyped_storage().resize_(values.nbytes)
    inputs[0].data.copy_(values)
    assert_close(gradients(loss, inputs), expected)


@in_and_out_of_a_mode
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_data_made_under_inference_mode(each_kind, case, dtype, mode):
    first, *others = case.inputs(each_kind.device, dtype=dtype)
    with torch.inference_mode():
        frozen = [x.clone() for x in others]
    with mode():
        found = outcome(case.fused, [first, *frozen])
    assert_close(found, outcome(case.formula, [first, *others])[:2])


@in_and_out_of_a_mode
def test_a_sparse_upstream_gradient(kernel, mode):
    inputs = UNREDUCED.inputs(kernel.device)
    index = torch.tensor([[1, 2]], device=kernel.device)
    with mode():
        found = outcome(lambda *xs: UNREDUCED.fused(*xs).gather(0, index, sparse_grad=True), inputs)
    assert_close(found, outcome(lambda *xs: UNREDUCED.formula(*xs).gather(0, index), inputs))
