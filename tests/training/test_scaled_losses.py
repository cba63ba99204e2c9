"""The guessed upstream gradient decides how many passes a step takes, and never its bits."""

import math

import pytest
import torch
from torch.autograd.graph import save_on_cpu

from fusednll import _native
from tests.support.backends import KERNELS, changed
from tests.training.cases import (
    CHUNKED,
    POISSON,
    REDUCED,
    UNBOUND_ROWS,
    UNREDUCED,
    assert_same_bits,
    outcome,
)


def gradient_passes(loss):
    """Backpropagates, and lists "forward" or "backward" for each pass that wrote a fused loss's gradients."""
    nodes, writers = [loss.grad_fn], []
    for node in nodes:
        nodes += [each for each, _ in node.next_functions if each]
    for node in [each for each in nodes if "FusedLoss" in each.name()]:
        if early := _native.early_gradients(node):
            writers.append("forward")
            early[1].fill_(math.nan)  # It stays, unless backward writes over it.
        node.register_hook(lambda found, _: None if found[0].isnan().all() else writers.append("backward"))
    loss.backward()  # Reading the gradients also waits for a GPU to record what it saw.
    return writers


def passes_of_each_step(kernel, case, steps):
    """A step is a function from the loss function to what is differentiated."""
    inputs = case.inputs(kernel.device)
    with kernel.passes(1):
        return [gradient_passes(step(lambda: case.fused(*inputs))) for step in steps]


def weighted(weight):
    return lambda loss: (weight * loss()).mean()


HIT, MISS, TWO_PASSES = ["forward"], ["forward", "backward"], ["backward"]


@pytest.mark.parametrize("case", REDUCED, ids=str)
def test_a_steady_weight_takes_one_pass_after_the_first_step(kernel, case):
    assert passes_of_each_step(kernel, case, [weighted(0.3)] * 3) == [MISS, HIT, HIT]


def test_an_unscaled_loss_takes_one_pass_at_once(kernel):
    assert passes_of_each_step(kernel, POISSON, [weighted(1.0)] * 3) == [HIT] * 3


def test_a_new_scale_is_learned_in_two_steps(kernel):
    steps = [weighted(scale) for scale in (1.0, 1.0, 0.5, 0.5, 0.5)]
    assert passes_of_each_step(kernel, POISSON, steps) == [HIT, HIT, MISS, TWO_PASSES, HIT]


def test_an_ever_changing_weight_takes_two_passes(kernel):
    steps = [weighted(0.3 + step / 100) for step in range(5)]
    assert passes_of_each_step(kernel, POISSON, steps)[2:] == [TWO_PASSES] * 3


def test_two_like_losses_with_different_weights_take_two_passes_each(kernel):
    steps = [lambda loss: 0.3 * loss() + 2 * loss()] * 3
    assert passes_of_each_step(kernel, POISSON, steps)[1:] == [TWO_PASSES * 2] * 2


def test_unlike_losses_keep_their_own_weights(kernel):
    poisson, normal = POISSON.inputs(kernel.device), CHUNKED.inputs(kernel.device)
    for _ in range(2):
        with kernel.passes(1):
            writers = gradient_passes(0.3 * POISSON.fused(*poisson) + 2 * CHUNKED.fused(*normal))
    assert writers == HIT * 2


def test_rows_with_different_weights_take_two_passes(kernel):
    steps = [weighted(torch.arange(5.0, device=kernel.device))] * 3
    assert passes_of_each_step(kernel, UNBOUND_ROWS, steps)[1:] == [TWO_PASSES] * 2


def test_no_gradients_are_held_for_an_unreduced_or_offloaded_loss(kernel):
    assert passes_of_each_step(kernel, UNREDUCED, [lambda loss: loss().sum()]) == [TWO_PASSES]
    with save_on_cpu():
        assert passes_of_each_step(kernel, POISSON, [weighted(1.0)]) == [TWO_PASSES]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("case", REDUCED, ids=str)
def test_the_bits_do_not_depend_on_the_guess(kernel, case, dtype):
    inputs = case.inputs(kernel.device, rows=37, dtype=dtype)
    with kernel.passes(2):
        expected = outcome(case.fused, inputs, 0.3)
    right = torch.tensor(0.3, dtype=expected[0].dtype)
    for guess in (right.item(), (right + right * torch.finfo(right.dtype).eps).item(), math.inf):
        with kernel.passes(1):
            for _ in range(2):
                outcome(case.fused, inputs, guess)[1].cpu()
            assert_same_bits(outcome(case.fused, inputs, 0.3), expected)


def test_the_sign_of_a_zero_upstream_gradient_is_not_guessed(kernel):
    inputs = POISSON.inputs(kernel.device)
    with kernel.passes(2):
        expected = outcome(POISSON.fused, inputs, -0.0)
    with kernel.passes(1):
        for _ in range(2):
            outcome(POISSON.fused, inputs, 0.0)
        assert_same_bits(outcome(POISSON.fused, inputs, -0.0), expected)


def test_the_bits_do_not_depend_on_the_guess_when_one_row_differs(kernel):
    inputs = UNBOUND_ROWS.inputs(kernel.device)
    upstream = torch.tensor([1.0, 1.0, 1.0, 0.5, 1.0], device=kernel.device)
    with kernel.passes(2):
        expected = outcome(UNBOUND_ROWS.fused, inputs, upstream)
    with kernel.passes(1):
        assert_same_bits(outcome(UNBOUND_ROWS.fused, inputs, upstream), expected)


@pytest.mark.parametrize(
    ("forward", "backward", "passes"), [(7, 7, HIT), (7, 8, MISS), (7, 0, MISS), (0, 7, MISS)]
)
def test_the_guess_is_trusted_only_within_one_graph_capture(forward, backward, passes):
    """Either graph may be replayed alone, and a replay for another upstream gradient spoils the buffers."""
    cpu = KERNELS[0]
    with cpu.active(), changed(cpu.native, "pretended_capture", forward):
        loss = POISSON.fused(*POISSON.inputs())
        cpu.native.pretended_capture = backward
        assert gradient_passes(loss) == passes
