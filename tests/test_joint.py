"""Several outputs in one loss."""

import math
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

import fusednll as fn


def model(head):
    loc, raw_std, raw_rate = fn.unbind(head[:, :3])
    return fn.Joint(
        size=fn.Normal(loc, std=fn.Softplus(raw_std)),
        count=fn.Poisson(fn.Exp(raw_rate)),
        kind=fn.Categorical(logits=head[:, 3:]),
    )


@pytest.fixture
def head():
    return torch.randn(8, 7, requires_grad=True)


@pytest.fixture
def target(head):
    return model(head).sample()


def test_each_output_has_its_own_options(head, target):
    joint, mask, weight = model(head), torch.arange(8) % 2 == 0, torch.rand(8)
    target["count"][0] = math.nan
    options = {"mask": {"size": mask}, "weight": weight, "ignore_nan": True, "beta": {"size": 0.5}}
    expected = {
        "size": fn.nll(joint["size"], target["size"], mask, weight, beta=0.5),
        "count": fn.nll(joint["count"], target["count"], weight=weight, ignore_nan=True),
        "kind": fn.nll(joint["kind"], target["kind"], weight=weight),
    }
    assert_close(fn.nll_by_output(joint, target, **options), expected, rtol=0, atol=0)
    totals = fn.nll(joint, target, **options), sum(expected.values())
    assert_close(*totals)
    assert_close(*[torch.autograd.grad(total, head) for total in totals])


def test_unreduced_loss_is_the_joint_density(head, target):
    joint = model(head)
    expected = -sum(joint[name].log_prob(value) for name, value in target.items())
    assert_close(fn.LikelihoodLoss(reduction="none")(joint, target), expected)


def test_point_estimates(head):
    expected = {"size": head[:, 0], "count": head[:, 2].exp().floor(), "kind": head[:, 3:].argmax(-1)}
    assert_close(model(head).mode, expected)
    assert_close(model(head).mean["count"], head[:, 2].exp())


def test_names_need_not_be_identifiers():
    assert repr(fn.Joint({"wind speed": fn.Exponential(2)})) == "Joint(wind speed=Exponential(rate=2.0))"


def test_losses_of_different_shapes_are_not_broadcast():
    joint = fn.Joint(a=fn.Poisson(1), b=fn.Poisson(1))
    target = {"a": torch.ones(4, 1), "b": torch.ones(4)}
    with pytest.raises(ValueError, match="one shape"):
        fn.nll(joint, target, reduction="none")
    assert fn.nll(joint, target, dim={"a": (0, 1)}).item() == pytest.approx(2)


@pytest.mark.parametrize(
    ("error", "match", "call"),
    [
        (ValueError, "at least one output", lambda joint, target: fn.Joint()),
        (TypeError, "outputs must be a dict", lambda joint, target: fn.Joint(joint["size"])),
        (TypeError, "output 'a' must be a Distribution", lambda joint, target: fn.Joint(a=1)),
        (TypeError, "joint must be a Joint", lambda joint, target: fn.nll_by_output(joint["size"], target)),
        (TypeError, "target must be a dict", lambda joint, target: fn.nll(joint, target["size"])),
        (ValueError, "target lacks.*count", lambda joint, target: fn.nll(joint, {"size": target["size"]})),
        (ValueError, "mask names 'sise'", lambda joint, target: fn.nll(joint, target, mask={"sise": None})),
        (ValueError, "output 'count': beta", lambda joint, target: fn.nll(joint, target, beta=0.5)),
    ],
)
def test_bad_arguments(head, target, error, match, call):
    with pytest.raises(error, match=match):
        call(model(head), target)


@pytest.mark.slow
def test_compiles_whole(head, target):
    def loss(head, target, mask):
        return fn.nll(model(head), target, mask={"kind": mask})

    mask = torch.arange(8) % 2 == 0
    totals = [
        each(head, target, mask) for each in (loss, torch.compile(loss, fullgraph=True, backend="aot_eager"))
    ]
    assert_close(*totals)
    assert_close(*[torch.autograd.grad(total, head) for total in totals])


@pytest.mark.parametrize(
    ("distribution", "bad", "error"),
    [
        (fn.Poisson(torch.ones(2)), -1, ValueError),
        (torch.distributions.Independent(fn.Poisson(torch.ones(2).double()), 1), -1, ValueError),
        (fn.Categorical(logits=torch.zeros(2, 3)), -1, ValueError),
        (fn.Categorical(logits=torch.zeros(2, 3)), 3, IndexError),
    ],
)
def test_a_bad_value_is_raised_after_the_same_collectives_as_a_good_one_has(distribution, bad, error):
    def loss(value):
        target = {"a": torch.tensor([1, value]), "b": torch.ones(3)}
        return fn.nll(fn.Joint(a=distribution, b=fn.Poisson(1)), target, group=object())

    sent = []
    with mock.patch.multiple(
        torch.distributed, all_reduce=lambda x, group: sent.append(x.clone()), get_world_size=lambda group: 1
    ):
        loss(1)
        with pytest.raises(error):
            loss(bad)
    assert_close(sent[2:], sent[:2])
