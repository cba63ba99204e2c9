"""A GPU backend reports a bad value without waiting for the kernel that finds it."""

import pytest
import torch

import fusednll as fn
from tests.training.cases import GAUSSIAN, MASKED, POISSON, gradients, outcome


@pytest.fixture
def deferring(kernel):
    if kernel.name == "cpu":
        pytest.skip("on CPU tensors this backend raises at once")
    return kernel


def bad_step(device):
    inputs = GAUSSIAN.inputs(device)
    inputs[1].detach()[2, 3] = -1
    loss = GAUSSIAN.fused(*inputs)
    assert loss.isnan()  # Also waits for the kernel.
    return loss, inputs


@pytest.mark.parametrize("count", [1, 2])
def test_the_loss_and_that_elements_gradients_are_nan(deferring, count):
    with deferring.passes(count):
        loss, inputs = bad_step(deferring.device)
    for gradient in gradients(loss, inputs):
        assert gradient.isnan().nonzero().tolist() == [[2, 3]]
    with pytest.raises(ValueError, match=r"var has negative.*earlier"):
        fn.check_errors()
    fn.check_errors()


@pytest.mark.parametrize("case", [POISSON, MASKED], ids=str)
def test_the_next_call_raises_once(deferring, case):
    bad_step(deferring.device)
    inputs = case.inputs(deferring.device)
    with pytest.raises(ValueError, match=r"var has negative.*earlier"):
        case.fused(*inputs)
    assert all(x.isfinite().all() for x in outcome(case.fused, inputs))


def test_the_references_check_on_the_cpu_raises_it_too(deferring):
    bad_step(deferring.device)
    with fn.backend("reference"), pytest.raises(ValueError, match=r"var has negative.*earlier"):
        GAUSSIAN.fused(*GAUSSIAN.inputs())


def test_the_first_call_may_be_in_inference_mode(deferring):
    with torch.inference_mode():
        bad_step(deferring.device)
    with pytest.raises(ValueError, match="var has negative"):
        fn.check_errors()
