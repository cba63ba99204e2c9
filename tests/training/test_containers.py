"""torch finds the tensors inside our objects, and can rebuild the objects around others."""

import dataclasses

import pytest
import torch
from torch.distributed.utils import _apply_to_tensors
from torch.nn.parallel.distributed import _find_tensors
from torch.testing import assert_close
from torch.utils import _pytree as pytree

import fusednll as fn
from tests.training.cases import COLUMNS, OUTPUTS, loss_of_output, real

EVERY_OUTPUT = pytest.mark.parametrize("name", OUTPUTS)


def gradient(head, output):
    return torch.autograd.grad(loss_of_output(output, torch.ones(4, COLUMNS // 2)), head)


@EVERY_OUTPUT
@pytest.mark.parametrize("find", [pytree.tree_leaves, _find_tensors], ids=["pytree", "dataclass"])
def test_every_gradient_passes_through_a_tensor_that_is_found(name, find):
    head = real(4).requires_grad_()
    output = OUTPUTS[name](head + 0)
    for x in {id(x): x for x in find(output) if x.requires_grad}.values():
        x.register_hook(lambda found: None if found is None else found * 0)
    assert not gradient(head, output)[0].any()


@EVERY_OUTPUT
@pytest.mark.parametrize("rebuild", [pytree.tree_map, _apply_to_tensors], ids=["pytree", "dataclass"])
def test_a_rebuilt_object_has_the_same_type_and_gradient(name, rebuild):
    head = real(4).requires_grad_()
    output = OUTPUTS[name](head)
    rebuilt = rebuild(torch.clone, output)
    assert type(rebuilt) is type(output)
    assert_close(gradient(head, rebuilt), gradient(head, OUTPUTS[name](head)))


def test_a_packed_head_is_one_leaf_and_stays_packed():
    head, other = real(4).requires_grad_(), real(4).requires_grad_()
    leaves, structure = pytree.tree_flatten(OUTPUTS["packed"](head))
    assert [x is head for x in leaves] == [True]
    assert structure == pytree.tree_structure(OUTPUTS["packed"](other))
    loss = loss_of_output(pytree.tree_unflatten([other], structure), torch.ones(4, COLUMNS // 2))
    assert [node.variable is other for node, _ in loss.grad_fn.next_functions] == [True]


def test_a_subclass_keeps_its_own_constructor_and_attributes():
    class Shifted(fn.Normal):
        def __init__(self, loc, shift):
            super().__init__(loc + shift, std=1.0)
            self.shift = shift

    original = Shifted(torch.zeros(3), shift=torch.ones(3))
    assert dataclasses.replace(original).shift is original.shift
    doubled = pytree.tree_map(lambda x: 2 * x, original)
    assert (type(doubled), doubled.shift.tolist(), doubled.mean.tolist()) == (Shifted, [2] * 3, [2] * 3)


def test_a_rebuilt_inverse_transform_still_has_its_inverse():
    original, target = fn.Censored(torch.distributions.Gumbel(real(4), 1.0), upper=1.0), real(4)
    assert_close(fn.nll(pytree.tree_map(torch.clone, original), target), fn.nll(original, target))


def test_vmap_returns_a_distribution():
    heads = real(4, 2, 3).requires_grad_()
    found = torch.vmap(lambda head: fn.Normal(fn.unbind(head, 0)[0], std=1.0))(heads)
    assert_close(found.mean, heads[:, 0])


def test_vmap_takes_a_distribution_as_an_argument():
    distribution, targets = OUTPUTS["packed"](real(4).requires_grad_()), real(2, 4, COLUMNS // 2)
    found = torch.vmap(fn.nll, in_dims=(None, 0))(distribution, targets)
    assert_close(found, torch.stack([fn.nll(distribution, y) for y in targets]))
