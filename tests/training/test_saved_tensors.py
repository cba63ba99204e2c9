"""Checkpointing, offloading and compression of what backward needs."""

import gc
import weakref

import pytest
import torch
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.testing import assert_close
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

import fusednll as fn
from tests.training.cases import CHUNKED, MASKED, POISSON, assert_same_bits, gradients, outcome


def recompute_everything():
    return create_selective_checkpoint_contexts(lambda *_, **__: CheckpointPolicy.PREFER_RECOMPUTE)


@pytest.mark.parametrize(
    "options",
    [
        {"use_reentrant": True},
        {"use_reentrant": False},
        {"use_reentrant": False, "context_fn": recompute_everything},
    ],
    ids=["reentrant", "non_reentrant", "selective"],
)
@pytest.mark.parametrize("case", [POISSON, CHUNKED], ids=str)
def test_checkpointing_differently_weighted_losses(backend, passes, case, options):
    def step(loss):
        torch.manual_seed(0)
        first, second = case.inputs(backend.device), case.inputs(backend.device)
        (loss(*first) + 0.3 * loss(*second)).backward()
        return first[0].grad, second[0].grad

    expected = step(case.fused)
    assert_close(expected, step(case.formula))
    assert_same_bits(step(lambda *inputs: checkpoint(case.fused, *inputs, **options)), expected)


@pytest.mark.parametrize("options", [{}, {"context_fn": recompute_everything}], ids=["plain", "selective"])
@pytest.mark.parametrize("names", [("reference", "cpu"), ("cpu", "reference")], ids="_then_".join)
def test_a_checkpoint_may_recompute_on_another_backend(case, names, options):
    inputs = case.inputs()
    with fn.backend(names[0]):
        loss = checkpoint(case.fused, *inputs, use_reentrant=False, **options)
    with fn.backend(names[1]):
        assert_close((loss, *gradients(loss, inputs)), outcome(case.formula, inputs))


def test_save_on_cpu(backend, passes, case):
    inputs = case.inputs(backend.device)
    with save_on_cpu():
        found = outcome(case.fused, inputs)
    assert_same_bits(found, outcome(case.fused, inputs))


def test_a_compressing_hook_sees_the_inputs_and_no_gradients(kernel, case):
    def pack(x):
        return x.dtype, x.bfloat16()

    inputs = case.inputs(kernel.device)
    for x in inputs:  # Compression now loses nothing of the inputs, but would of a gradient.
        x.detach().copy_(x.bfloat16())
    if case is CHUNKED:  # Nor of the total weight.
        inputs[-1].round_()
    with kernel.passes(1):
        with saved_tensors_hooks(pack, lambda packed: packed[1].to(packed[0])):
            found = outcome(case.fused, inputs)
        assert_same_bits(found, outcome(case.fused, inputs))


def test_create_graph_under_hooks(backend):
    inputs = MASKED.inputs(backend.device, dtype=torch.float64)
    saved = []

    def second_derivatives(loss):
        return gradients(gradients(loss(*inputs), inputs, create_graph=True)[0].sum(), inputs)

    with saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        found = second_derivatives(MASKED.fused)
        saved.clear()
        inputs[0].sin()
    assert len(saved) == 1, "the hooks are back in place"
    assert_close(found, second_derivatives(MASKED.formula))


def test_backward_releases_the_inputs_while_the_loss_lives(backend, passes):
    leaf, *others = CHUNKED.inputs(backend.device)
    gc.disable()
    try:
        head = leaf * 2
        storage = weakref.ref(head.untyped_storage())
        loss = CHUNKED.fused(head, *others)
        del head
        loss.backward()
        assert storage() is None
    finally:
        gc.enable()
