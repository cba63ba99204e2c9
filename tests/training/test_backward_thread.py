"""For a GPU, autograd runs backward, and so a checkpoint's recomputation, on a thread of its own."""

import contextvars
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import fusednll as fn
from fusednll.backends import selection
from tests.training.cases import POISSON
from tests.training.test_saved_tensors import *  # noqa: F403 (its tests run again here)


@pytest.fixture(autouse=True)
def backward_on_a_thread():
    """Like autograd's own thread, this one gets the caller's context where torch passes one on."""
    engine = torch.autograd.Variable._execution_engine

    def on_the_thread(context, arguments, options):
        if context is None:
            return engine.run_backward(*arguments, **options)
        torch._C._stash_obj_in_tls("context", context)
        try:
            return engine.run_backward(*arguments, **options)
        finally:
            torch._C._remove_obj_from_tls("context")

    def run_backward(*arguments, **options):
        if torch._C._current_graph_task_id() != -1 or torch._C._are_functorch_transforms_active():
            return engine.run_backward(*arguments, **options)
        context = torch._C._get_obj_in_tls("context") if torch._C._is_key_in_tls("context") else None
        return pool.submit(contextvars.Context().run, on_the_thread, context, arguments, options).result()

    stand_in = mock.Mock(run_backward=run_backward, queue_callback=engine.queue_callback)
    with (
        ThreadPoolExecutor(1) as pool,
        mock.patch.object(torch.autograd.Variable, "_execution_engine", stand_in),
    ):
        yield


def backends_of_a_step(backward=torch.Tensor.backward, reentrant=False):
    """Those that forward and the recomputation ask for."""
    seen = []

    def loss(*inputs):
        seen.append(selection.requested())
        return POISSON.fused(*inputs)

    backward(checkpoint(loss, *POISSON.inputs(), use_reentrant=reentrant))
    return seen


def on_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize(
    "backward", [torch.Tensor.backward, lambda loss: on_another_thread(loss.backward)], ids=["own", "helper"]
)
def test_the_recomputation_follows_the_thread_that_took_the_loss(backward, reentrant):
    with fn.backend("reference"):
        assert backends_of_a_step(backward, reentrant) == ["reference"] * 2
        assert on_another_thread(backends_of_a_step, backward, reentrant) == [selection.DEFAULT] * 2
    assert backends_of_a_step(backward, reentrant) == [selection.DEFAULT] * 2


@pytest.mark.skipif(torch.__version__ < "2.14", reason="this torch does not pass the caller's context on")
def test_another_threads_loss_before_backward_does_not_change_the_recomputation():
    def backward(loss):
        on_another_thread(POISSON.fused, *POISSON.inputs())
        loss.backward()

    with fn.backend("reference"):
        assert backends_of_a_step(backward) == ["reference"] * 2
