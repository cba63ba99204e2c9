"""`Independent` around a fused family."""

import math
from unittest import mock

import pytest
import torch
from torch import distributions as torchs
from torch.testing import assert_close

import fusednll as fn
from tests.support.masks import MASK, spoiled, with_gradient


def test_one_nan_drops_its_whole_event():
    distribution, target = torchs.Independent(fn.Normal(torch.zeros(2, 3), std=1), 1), torch.ones(2, 3)
    target[0, 1] = math.nan
    assert_close(fn.nll(distribution, target, ignore_nan=True), -distribution.log_prob(target)[1])


@pytest.mark.parametrize("normal", [fn.Normal, torchs.Normal])
@pytest.mark.parametrize("dropping", ["nothing", "mask", "weight", "ignore_nan"])
@pytest.mark.parametrize(
    "reducing", [{}, {"reduction": "none"}, {"reduction": "sum"}, {"dim": 0}, {"dim": -1}], ids=str
)
def test_independent_is_fused_and_its_elements_are_events(normal, dropping, reducing):
    raw, target = (torch.rand(2, 6, 2, 3) + 0.5).requires_grad_(), torch.randn(4, 6, 2, 3)
    weight = {"nothing": torch.ones(6), "weight": MASK * torch.rand(6)}.get(dropping, MASK.float())
    log_std = raw[1].log()
    scalars = (log_std + ((target - raw[0]) / raw[1]) ** 2 / 2) * raw[1].detach()
    expected, weights = scalars.sum((-2, -1)) * weight, weight.expand(4, 6)
    if reducing.get("reduction") != "none":
        dim = reducing.get("dim")
        total = weights.sum(dim) if "reduction" not in reducing else torch.ones(())
        expected = expected.sum(dim) / torch.where(total == 0, 1, total)

    if dropping != "nothing":
        target[:, ~MASK, 1, 2] = math.nan
    options = {"mask": {"mask": MASK}, "weight": {"weight": weight}, "ignore_nan": {"ignore_nan": True}}
    events = torchs.Independent(torchs.Independent(normal(*raw), 1), 1)
    actual = fn.nll(events, target, constant="drop", beta=0.5, **options.get(dropping, {}), **reducing)
    assert_close(with_gradient(actual, raw), with_gradient(expected, raw), rtol=1e-5, atol=1e-5)


def test_a_group_counts_the_events_of_independent():
    events, target = torchs.Independent(fn.Normal(torch.zeros(6, 3), 2), 1), torch.randn(6, 3)
    with (  # The other rank keeps 8 events, of whatever size.
        mock.patch("torch.distributed.all_reduce", lambda total, group: total.add_(8)),
        mock.patch("torch.distributed.get_world_size", return_value=2),
    ):
        actual = fn.nll(events, spoiled(target), MASK, beta=0.5, group=object())
    assert_close(actual, -2 * events.log_prob(target)[MASK].sum() / 6)


def test_independent_has_no_dim_within_its_event():
    with pytest.raises(ValueError, match="of a 1-dimensional loss"):
        fn.nll(torchs.Independent(fn.Poisson(torch.ones(2, 3)), 1), torch.ones(2, 3), dim=1)
