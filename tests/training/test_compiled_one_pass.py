"""Inside a compiled graph, too, the guess decides how many passes a loss takes, and never its bits."""

import contextlib
import gc
import weakref
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from fusednll import _native
from fusednll.engine import tracing
from tests.support.backends import KERNELS, changed
from tests.training.cases import CHUNKED, GAUSSIAN, UNBOUND_ROWS, assert_same_bits, gradients, outcome
from tests.training.test_compile import DEVICE, ONE_PASS, compiled, recording

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fresh_compiler")]
HIT, MISS, TWO_PASSES = "adopted", "replaced", "none"
CPU_KERNEL, TRITON = KERNELS[0], KERNELS[-1]


@pytest.fixture(autouse=True)
def nothing_is_traced(monkeypatch):
    monkeypatch.setattr(tracing, "TRACE_BELOW", 0)


@contextlib.contextmanager
def early_gradients():
    """Lists what became of them in each call of the backward operator."""
    fates, real = [], _native.operator_gradients

    def watched(description, tensors, upstream, needed, ticket):
        early = _native.early_gradients(ticket) if hasattr(ticket, "job") else None
        before = early and early[1].clone()
        found = real(description, tensors, upstream, needed, ticket)
        assert not early or found[0] is early[1]
        fates.append(TWO_PASSES if not early else HIT if torch.equal(found[0], before) else MISS)
        return found

    with mock.patch.object(_native, "operator_gradients", watched):
        yield fates


def two_passes(function, inputs, upstream=1.0):
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x):
        return outcome(function, inputs, upstream)


@pytest.mark.parametrize("case", [CHUNKED, UNBOUND_ROWS], ids=str)
def test_a_scale_is_learned_and_the_bits_are_those_of_two_passes(each_kind, case):
    if each_kind.name == "reference":
        pytest.skip("the reference makes no guess")
    loss, inputs = compiled(case.fused), case.inputs(each_kind.device, dtype=torch.float16)
    with each_kind.passes(1), early_gradients() as fates:
        for scale in (1.0, 1024.0, 1024.0, 1024.0):
            assert_same_bits(outcome(loss, inputs, scale), two_passes(case.fused, inputs, scale))
    assert fates == [HIT, MISS, TWO_PASSES, HIT]


def test_inductor_may_reuse_every_buffer():
    def step(x, var, y):
        """Backward works in place on our gradients, and the doubled inputs are donated buffers."""
        return 0.5 * GAUSSIAN.fused(2 * x, 2 * var, y)

    _native.forget()
    loss, inputs = compiled(step, backend="inductor"), GAUSSIAN.inputs(DEVICE)
    expected = two_passes(step, inputs)
    with early_gradients() as fates:
        found = [outcome(loss, inputs) for _ in range(3)]
        with mock.patch.object(torch._ops.OpOverload, "__call__", side_effect=AssertionError):
            found.append(outcome(loss, inputs))  # Nor does it enter the dispatcher.
    for each in found:
        assert_same_bits(each, expected)
    assert fates == [MISS, HIT, HIT, HIT]


def test_a_second_backward_gets_new_gradients():
    _native.forget()
    inputs = GAUSSIAN.inputs(DEVICE)
    expected, loss = two_passes(GAUSSIAN.fused, inputs)[1:], compiled(GAUSSIAN.fused)(*inputs)
    with early_gradients() as fates:
        for _ in range(2):
            found = gradients(loss, inputs, retain_graph=True)
            assert_same_bits(found, expected)
            found[0].zero_()
    assert fates == [HIT, TWO_PASSES]


@pytest.mark.parametrize(("backend", "dynamic"), [("aot_eager", True), ("inductor", False)])
def test_the_ticket_does_not_rule_out_retaining_the_graph(backend, dynamic):
    _native.forget()
    function, inputs = compiled(GAUSSIAN.fused, backend=backend, dynamic=dynamic), GAUSSIAN.inputs(DEVICE)
    expected = outcome(function, inputs)[1:]  # Backward is now compiled, for a graph that is used once.
    loss = function(*inputs)
    with early_gradients() as fates:
        for _ in range(2):
            assert_same_bits(gradients(loss, inputs, retain_graph=True), expected)
    assert fates == [HIT, TWO_PASSES]


def test_each_forward_has_its_own_gradients_and_drops_them_with_its_graph():
    _native.forget()
    function, batches = compiled(GAUSSIAN.fused), [GAUSSIAN.inputs(DEVICE) for _ in range(3)]
    *losses, abandoned = [function(*inputs) for inputs in batches]
    for loss, inputs in zip(losses, batches, strict=False):
        assert_same_bits(gradients(loss, inputs), two_passes(GAUSSIAN.fused, inputs)[1:])
    (ticket,) = [x for x in abandoned.grad_fn.saved_tensors if x.numel() == 0]
    held = weakref.ref(_native.early_gradients(ticket)[1])
    del abandoned, ticket
    gc.collect(0)
    assert held() is None


def checkpointed(function):
    return lambda *inputs: checkpoint(function, *inputs, use_reentrant=False)


@pytest.mark.parametrize(
    ("function", "context"),
    [
        (checkpointed(GAUSSIAN.fused), contextlib.nullcontext),
        (GAUSSIAN.fused, lambda: torch._functorch.config.patch(activation_memory_budget=0.5)),
        (GAUSSIAN.fused, torch.no_grad),
    ],
    ids=["checkpoint", "memory_budget", "no_grad"],
)
def test_a_graph_that_saves_memory_holds_no_gradients(function, context):
    graphs = []
    with context():
        compiled(function, backend=recording(graphs))(*GAUSSIAN.inputs(DEVICE))
    assert "fusednll.nll_forward.default" in graphs[0]
    assert ONE_PASS not in graphs[0]


def test_a_checkpoint_around_the_graph_holds_no_gradients():
    _native.forget()
    loss, inputs = compiled(GAUSSIAN.fused), GAUSSIAN.inputs(DEVICE)
    with early_gradients() as fates:
        for function in (loss, checkpointed(loss)):
            assert_same_bits(outcome(function, inputs), two_passes(GAUSSIAN.fused, inputs))
    assert fates == [HIT, TWO_PASSES]


def test_gradients_from_another_capture_are_not_trusted():
    with CPU_KERNEL.active():
        inputs = GAUSSIAN.inputs()
        with changed(CPU_KERNEL.native, "pretended_capture", 1):
            loss = compiled(GAUSSIAN.fused)(*inputs)
        (ticket,) = [x for x in loss.grad_fn.saved_tensors if x.numel() == 0]
        _native.early_gradients(ticket)[1].zero_()  # As if forward's graph had not been replayed.
    assert_same_bits(gradients(loss, inputs), two_passes(GAUSSIAN.fused, inputs)[1:])


def test_cuda_graph_trees_get_no_memory_that_they_cannot_see():
    from torch._inductor import cudagraph_trees

    in_use = {0: SimpleNamespace(tree_manager=object())}
    with TRITON.active(), TRITON.passes(1), early_gradients() as fates:
        loss, inputs = compiled(GAUSSIAN.fused), GAUSSIAN.inputs(TRITON.device)
        outcome(loss, inputs)
        with mock.patch.dict(cudagraph_trees.local.tree_manager_containers, in_use):
            outcome(loss, inputs)
    assert fates == [HIT, TWO_PASSES]
