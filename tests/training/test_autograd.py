"""Autograd's corners, with the gradients written during forward and during backward."""

import contextlib

import pytest
import torch
from torch.testing import assert_close

import fusednll as fn
from tests.training.cases import (
    CHUNKED,
    MASKED,
    UNREDUCED,
    assert_same_bits,
    gaussian_formula,
    gradients,
    outcome,
    positive,
    real,
)

pytestmark = pytest.mark.usefixtures("passes")


def test_repeated_backward_survives_edits_to_earlier_results(backend, case):
    inputs = case.inputs(backend.device)
    loss, expected = case.fused(*inputs), case.formula(*inputs)
    results = []
    for upstream in (1.0, -0.3, 1.0):
        found = gradients(loss, inputs, upstream, retain_graph=True)
        assert_close(found, gradients(expected, inputs, upstream, retain_graph=True))
        results.append([gradient.clone() for gradient in found])
        for gradient in found:
            gradient.fill_(torch.nan)
    assert_same_bits(results[0], results[2])


def test_gradients_accumulate_and_inputs_stay_as_they_were(backend):
    inputs = MASKED.inputs(backend.device)
    before = [x.detach().clone() for x in inputs]
    loss = MASKED.fused(*inputs)
    loss.backward(retain_graph=True)
    loss.backward()
    assert_close([x.grad for x in inputs[:2]], gradients(MASKED.formula(*inputs), inputs, 2.0))
    assert_same_bits(inputs, before)
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_create_graph_gives_a_gradient_penalty(backend, case):
    inputs = case.inputs(backend.device, dtype=torch.float64)

    def penalty(loss):
        return sum(gradient.square().sum() for gradient in gradients(loss, inputs, 0.7, create_graph=True))

    assert_close(
        gradients(penalty(case.fused(*inputs)), inputs), gradients(penalty(case.formula(*inputs)), inputs)
    )


def test_batched_upstream_gradients(backend, case):
    inputs = case.inputs(backend.device)
    loss, expected = case.fused(*inputs), case.formula(*inputs)
    upstream = torch.randn(3, *loss.shape, device=backend.device)
    wanted = gradients(expected, inputs, upstream, is_grads_batched=True)
    assert_close(gradients(loss, inputs, upstream, is_grads_batched=True, retain_graph=True), wanted)
    assert_close(torch.vmap(lambda each: gradients(loss, inputs, each))(upstream), wanted)


def test_zero_upstream_gradient(backend, case):
    assert not any(gradient.any() for gradient in outcome(case.fused, case.inputs(backend.device), 0.0)[1:])


@pytest.mark.parametrize(
    "upstream",
    [
        lambda device: torch.randn(5, 6, device=device),
        lambda device: torch.randn(6, device=device).expand(5, 6),
        lambda device: torch.randn(6, 11, device=device).t()[1::2],
    ],
    ids=["random", "expanded", "strided"],
)
def test_upstream_layouts_of_an_unreduced_loss(backend, upstream):
    inputs, upstream = UNREDUCED.inputs(backend.device), upstream(backend.device)
    assert_close(outcome(UNREDUCED.fused, inputs, upstream), outcome(UNREDUCED.formula, inputs, upstream))


def test_the_loss_may_be_edited_in_place(backend, case):
    inputs = case.inputs(backend.device)
    assert_close(
        gradients(case.fused(*inputs).mul_(3), inputs), gradients(case.formula(*inputs), inputs, 3.0)
    )


@pytest.mark.parametrize("edited", range(3), ids=["head", "target", "weight"])
def test_an_edit_between_forward_and_backward_raises_or_changes_nothing(backend, edited):
    inputs = CHUNKED.inputs(backend.device)
    expected = gradients(CHUNKED.formula(*inputs), inputs)
    loss = CHUNKED.fused(*inputs)
    inputs[edited].detach().add_(1)
    if backend.name == "reference":  # It keeps float64 copies.
        assert_close(gradients(loss, inputs), expected)
    else:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.parametrize("create_graph", [False, True])
def test_the_same_tensor_passed_twice(backend, create_graph):
    x, y = positive(5).to(backend.device).requires_grad_(), real(5).to(backend.device)
    whole, other = fn.chunk(x, 1)[0], fn.chunk(x, 1)[0]
    losses = [fn.gaussian_nll_loss(x, y, x)]
    for loc, var in ((x, x), (whole, whole), (whole, other), (whole, x)):
        losses.append(fn.nll(fn.Normal(loc, var=var), y, constant="drop"))
    expected = gradients(gaussian_formula(x, x, y).mean(), [x])
    for loss in losses:
        assert_close(gradients(loss, [x], create_graph=create_graph), expected)


def test_only_some_gradients_are_asked_for(backend):
    inputs = MASKED.inputs(backend.device)
    expected = gradients(MASKED.formula(*inputs), inputs[1:])
    assert_close(gradients(MASKED.fused(*inputs), inputs[1:]), expected)
    assert_close(gradients(MASKED.fused(inputs[0].detach(), *inputs[1:]), inputs[1:]), expected)


@contextlib.contextmanager
def deterministic_mode():
    """It also fills `torch.empty` with NaN, which shows any element that a kernel leaves unwritten."""
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def test_modes_do_not_change_the_bits(backend, case):
    inputs = case.inputs(backend.device)
    expected = outcome(case.fused, inputs)
    with deterministic_mode():
        assert_same_bits(outcome(case.fused, inputs), expected)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            loss = case.fused(*inputs)
        assert not loss.requires_grad
        assert_same_bits([loss], expected[:1])
