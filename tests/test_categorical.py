"""`Categorical` as a loss and as a distribution."""

import math

import pytest
import torch
from torch import distributions as torchs
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import fusednll as fn
from tests.support.backends import raises_domain_error
from tests.support.masks import MASK, spoiled, with_gradient


def test_categorical_is_cross_entropy(backend):
    logits = torch.randn(6, 4, device=backend.device, requires_grad=True)
    target = spoiled(torch.randint(4, (6,)), -100).to(backend.device)
    actual = fn.nll(fn.Categorical(logits=logits), target, mask=target != -100)
    assert_close(with_gradient(actual, logits), with_gradient(F.cross_entropy(logits, target), logits))


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.uint16, torch.uint32, torch.uint64, torch.int8], ids=str
)
@pytest.mark.parametrize("mask", [None, MASK])
def test_class_labels_of_any_integer_type(dtype, mask):
    distribution, target = fn.Categorical(logits=torch.randn(6, 4)), torch.randint(4, (6,))
    assert torch.equal(fn.nll(distribution, target.to(dtype), mask), fn.nll(distribution, target, mask))


class LargeOutputs(TorchDispatchMode):
    """Counts the new tensors that have at least `size` elements."""

    def __init__(self, size):
        super().__init__()
        self.size, self.count = size, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.count += (
            isinstance(result, torch.Tensor) and not function.is_view and result.numel() >= self.size
        )
        return result


@pytest.mark.parametrize(("rows", "shape"), [((), (2000,)), ((6,), (50, 6)), ((6, 1), (6, 50))], ids=str)
def test_broadcast_logits_are_not_expanded(rows, shape):
    logits, target = torch.randn(*rows, 7, requires_grad=True), torch.randint(7, shape)
    mask = torch.rand(shape) < 0.7
    with LargeOutputs(target.numel() + 1) as large:
        actual = with_gradient(fn.nll(fn.Categorical(logits=logits), target, mask), logits)
    assert large.count == 0
    assert_close(
        actual, with_gradient(-torchs.Categorical(logits=logits).log_prob(target)[mask].mean(), logits)
    )
    with pytest.raises(IndexError):
        fn.nll(fn.Categorical(logits=logits), torch.zeros_like(target).put(torch.tensor(0), torch.tensor(7)))


def test_a_mask_does_not_copy_the_logits():
    logits, target = torch.randn(6, 40, requires_grad=True), torch.randint(4, (6,))
    with LargeOutputs(logits.numel()) as large:
        fn.nll(fn.Categorical(logits=logits), target, MASK)
    assert large.count == 0


@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.jacfwd, torch.func.hessian])
def test_dropped_nan_logits_under_torch_func(transform):
    logits, target = torch.randn(6, 4), torch.randint(4, (6,))
    actual = transform(lambda x: fn.nll(fn.Categorical(logits=x), target, MASK))(spoiled(logits))
    assert_close(actual, transform(lambda x: F.cross_entropy(x[MASK], target[MASK]))(logits))


@pytest.mark.parametrize("name", ["logits", "probs"])
def test_categorical_is_torchs_distribution(name):
    given = {name: torch.rand(6, 4)}
    ours, theirs = fn.Categorical(**given), torchs.Categorical(**given)
    for read in (
        lambda d: (d.logits, d.probs, d.mode, d.entropy(), d.enumerate_support()),
        lambda d: d.expand((2, 6)).log_prob(torch.tensor(1)),
        lambda d: torchs.kl_divergence(d, torchs.Categorical(torch.ones(4))),
    ):
        assert_close(read(ours), read(theirs))


def test_a_dropped_label_does_not_meet_a_class_of_probability_zero():
    probs, target = torch.tensor([0, 0.4, 0.6], requires_grad=True), torch.randint(1, 3, (6,))
    actual = fn.nll(fn.Categorical(probs), spoiled(target, -100), MASK)
    expected = -(probs[target[MASK]] / probs.sum()).log().mean()
    assert_close(with_gradient(actual, probs), with_gradient(expected, probs))
    assert fn.nll(fn.Categorical(probs), torch.tensor(0)) == math.inf


def test_a_negative_probability_is_an_error_unless_its_row_is_dropped():
    probs, target = torch.rand(6, 4), torch.randint(4, (6,))
    broken = fn.Categorical(spoiled(probs, -1.0))
    assert_close(fn.nll(broken, target, MASK), fn.nll(fn.Categorical(probs), target, MASK))
    with pytest.raises(ValueError, match="probs has negative"):
        fn.nll(broken, target)


def test_categorical_computes_half_logits_in_float32():
    logits, target = torch.randn(6, 4).bfloat16(), torch.randint(4, (6,))
    assert_close(fn.nll(fn.Categorical(logits=logits), target), F.cross_entropy(logits.float(), target))


def test_categorical_gives_no_plausible_loss_for_a_kept_non_class():
    distribution = fn.Categorical(logits=torch.zeros(3, 4))
    losses = fn.nll(distribution, torch.tensor([1.0, 1.5, math.nan]), reduction="none")
    assert losses.isnan().tolist() == [False, True, True]
    with raises_domain_error("target has negative"):
        fn.nll(distribution, torch.tensor([0, -100, 1]))
    with pytest.raises(IndexError, match="Target 4"):
        fn.nll(distribution, torch.tensor([0, 4, 1]))


def test_a_nan_logit_leaves_no_plausible_gradient(backend):
    logits = torch.tensor([[0.0, 1.0, torch.nan], [0.0, 1.0, 2.0]], device=backend.device, requires_grad=True)
    fn.nll(fn.Categorical(logits=logits), torch.tensor([1, 1], device=backend.device)).backward()
    assert logits.grad[0].isnan().any() and logits.grad[1].isfinite().all()
