"""A user's family takes all that a built-in one does."""

import copy
import dataclasses
import io
import math

import pytest
import torch
from torch import distributions as D
from torch.distributions import constraints

import fusednll as fn
from tests.own.examples import Counts, Gumbel, drawn, gumbel, gumbel_in_torch
from tests.support.backends import raises_domain_error
from tests.support.compare import assert_near, assert_same_bits, loss_and_gradients

SHAPE = (6, 70)


def assert_alike(fused, written_out, *tensors):
    expected = loss_and_gradients(written_out, *[x.double() for x in tensors])
    assert_near(loss_and_gradients(fused, *tensors), expected)


@pytest.mark.parametrize("scales", [SHAPE, (70,), (6, 1), ()], ids=str)
def test_mask_weight_and_dim(backend, scales):
    loc, raw, y = drawn(SHAPE, scales, SHAPE, device=backend.device)
    mask, weight = torch.rand_like(y) < 0.7, torch.rand_like(y)

    def fused(loc, raw, y):
        spoiled = loc.masked_fill(~mask, math.nan), raw, y.masked_fill(~mask, -math.inf)
        return gumbel(*spoiled, mask=mask, weight=weight, dim=-1)

    def written_out(loc, raw, y):
        share = weight.double() * mask
        return -(gumbel_in_torch(loc, raw).log_prob(y) * share).sum(-1) / share.sum(-1)

    assert_alike(fused, written_out, loc, raw, y)


def test_a_packed_head_in_a_joint(backend):
    def fused(head, y):
        loc, raw = fn.unbind(head, -1)
        joint = fn.Joint(peak=Gumbel(scale=fn.Softplus(raw), loc=loc), level=fn.Laplace(0.0, 1.0))
        return fn.nll(joint, {"peak": y, "level": y})

    def written_out(head, y):
        return (math.log(2) + y.abs() - gumbel_in_torch(*head.unbind(-1)).log_prob(y)).mean()

    assert_alike(fused, written_out, *drawn((*SHAPE, 2), SHAPE, device=backend.device))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_one_pass_and_two_give_the_same_bits(backend, dtype):
    tensors = [x.to(dtype) for x in drawn(SHAPE, SHAPE, SHAPE, device=backend.device)]
    results = []
    for passes in (1, 2):
        with backend.passes(passes):
            results.append(loss_and_gradients(gumbel, *tensors, upstream=1))
    assert_same_bits(*results)


def test_floors_and_numbers(backend):
    for floor in (0.3, 1e-30):
        assert_alike(
            lambda raw, y: fn.nll(Gumbel(0.25, fn.Exp(raw, floor)), y),  # noqa: B023
            lambda raw, y: Gumbel.formula(0.25, raw.exp() + floor, y).mean(),  # noqa: B023
            *drawn(SHAPE, SHAPE, device=backend.device),
        )


def test_gradcheck(backend):
    inputs = [x.double().requires_grad_() for x in drawn(3, 3, 3, device=backend.device)]
    assert torch.autograd.gradcheck(gumbel, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(gumbel, inputs, fast_mode=True)


def test_zero_inflated_counts_may_be_zero_themselves(backend):
    y = torch.poisson(torch.ones(SHAPE)).to(backend.device)

    def written_out(raw, gate):
        own = D.Poisson(raw.exp()).log_prob(y.double()).exp()
        return -(gate.sigmoid() * (y == 0) + (-gate).sigmoid() * own).log().mean()

    assert_alike(
        lambda raw, gate: fn.nll(fn.ZeroInflated(Counts(fn.Exp(raw)), gate), y),
        written_out,
        *drawn(SHAPE, SHAPE, device=backend.device),
    )


@pytest.mark.parametrize(
    "support", [constraints.positive_integer, constraints.positive], ids=["from_1", "density"]
)
def test_any_other_family_gets_a_hurdle(backend, support):
    Base = fn.family(lambda rate, y: rate * y - rate.log() + 1 / y, rate=constraints.positive, y=support)
    y = torch.poisson(torch.ones(SHAPE)).to(backend.device)

    def written_out(raw, gate):
        beyond = Base.formula(raw.exp(), y.double().clamp(min=1)) - (-gate).sigmoid().log()
        return torch.where(y == 0, -gate.sigmoid().log(), beyond).mean()

    assert_alike(
        lambda raw, gate: fn.nll(fn.ZeroInflated(Base(fn.Exp(raw)), gate), y),
        written_out,
        *drawn(SHAPE, SHAPE, device=backend.device),
    )


def test_an_affine_mixture(backend):
    def fused(loc, raw, logits, shift, y):
        return fn.nll(fn.Affine(fn.Mixture(Gumbel(loc, fn.Softplus(raw)), logits), shift, 2.0), y)

    def written_out(loc, raw, logits, shift, y):
        each = gumbel_in_torch(loc, raw).log_prob(((y - shift) / 2).unsqueeze(-1)) + logits.log_softmax(-1)
        return math.log(2) - each.logsumexp(-1).mean()

    assert_alike(fused, written_out, *drawn(*[(40, 3)] * 3, 40, 40, device=backend.device))


def test_a_softmax(backend):
    y = torch.poisson(torch.ones(SHAPE)).to(backend.device)
    assert_alike(
        lambda raw: fn.nll(Counts(fn.Softmax(raw)), y),
        lambda raw: -D.Poisson(raw.softmax(-1)).log_prob(y.double()).mean(),
        *drawn(SHAPE, device=backend.device),
    )


@fn.family(
    weight=constraints.interval(-3, -2), ξ=constraints.greater_than(2), outcome=constraints.less_than(0)
)
def Bounded(weight, ξ, outcome):
    return (weight + 3).log() + (ξ - 2).log() + (-outcome).log()


@pytest.mark.parametrize(
    ("slot", "value", "message"),
    [
        (0, -1.0, r"weight_ has entry/entries outside \[-3, -2\]"),
        (1, 1.0, r"ξ has entry/entries outside \[2, inf\]"),
        (2, 0.5, r"target has entry/entries outside \[-inf, 0\]"),
    ],
)
def test_domains_are_checked_where_an_element_is_kept(backend, slot, value, message):
    def loss(weight, ξ, y, mask=None):
        return fn.nll(Bounded(weight, ξ), y, mask=mask)

    inputs = [torch.full((5,), x, device=backend.device) for x in (-2.0, 3.0, -1.0)]
    inputs[slot][3] = value
    with raises_domain_error(message):
        loss(*inputs)
    found, *gradients = loss_and_gradients(loss, *inputs, inputs[slot] != value, upstream=4)
    assert found == 0
    assert [x.tolist() for x in gradients] == [[x, x, x, 0, x] for x in (1, 1, -1)]


@fn.family(rate=constraints.positive, y=constraints.interval(0, math.pi))
def Survival(rate, end, y):
    """In float32, 0.7 rounds down, and 0.1 and pi round up."""
    seen = (y < end) & (y > 0.1) & (y.clamp(max=0.1) >= 0.1)
    return torch.where(seen, rate * y - rate.log(), rate * torch.where(y > 0.1, end, 0.0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_target_that_was_clamped_to_a_number_equals_it(backend, dtype):
    y = torch.tensor([0.1, 0.5, 0.7, math.pi], dtype=dtype, device=backend.device)
    for rate in (2.0, torch.full_like(y, 2, dtype=torch.float32)):
        for distribution in (Survival(rate, 0.7), fn.Affine(Survival(rate, 0.7))):
            found = fn.nll(distribution, y, reduction="none")
            assert found.tolist() == pytest.approx([0, 1 - math.log(2), 1.4, 1.4])


def test_an_input_may_be_infinite_or_nan_on_an_untaken_side(backend):
    inputs = [2.0, 2, 2, 2], [math.inf, math.nan, 1, math.inf], [1.0, 0, 2, 3]
    found = loss_and_gradients(
        lambda rate, end, y: fn.nll(Survival(rate, end), y, reduction="sum"),
        *[torch.tensor(x, device=backend.device) for x in inputs],
        upstream=1,
    )
    assert found[0].item() == pytest.approx(10 - 2 * math.log(2))
    assert [x.tolist() for x in found[1:]] == [[0.5, 0, 1, 2.5], [0, 0, 2, 0], [2, 0, 0, 2]]
    taken = torch.tensor([math.inf, math.nan], device=backend.device)
    assert not fn.nll(Survival(taken, 2.0), torch.ones_like(taken), reduction="none").isfinite().any()


def test_finfo_is_that_of_the_compute_type(backend):
    """Torch clamps a probability to 1 - eps, and float64's is 1 in float32."""
    Coin = fn.family(lambda p, y: -D.Bernoulli(p).log_prob(y))
    for dtype in (torch.float32, torch.float64):
        p, y = torch.tensor([[1, 1, 0, 0], [1, 0, 1, 0]], dtype=dtype, device=backend.device)
        torch.testing.assert_close(fn.nll(Coin(p), y, reduction="none"), Coin.formula(p, y))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, event, y: a * y - (1 - (1 - event)) * a.log(),
        lambda a, event, y: a * y - torch.where(event, a.log(), 0),
        lambda a, event, y: a * y - a.log().masked_fill(~event, 0),
    ],
)
def test_a_boolean_input_serves_as_a_number_or_a_condition(function):
    Flagged = fn.family(function, event=constraints.boolean)
    with fn.backend("reference"):
        found = Flagged(2.0, torch.tensor([True, False])).log_prob(torch.ones(2))
    assert found.tolist() == pytest.approx([math.log(2) - 2, -2])


def test_numbers_and_links_must_keep_to_the_domain():
    raw = torch.zeros(3)
    with pytest.raises(ValueError, match=r"ξ must be in \[2, inf\], but is 1.0"):
        Bounded(-2.5, 1.0)
    with pytest.raises(
        ValueError, match=r"ξ must be in \[2, inf\], but its link gives any value from 1 to inf"
    ):
        Bounded(-2.5, fn.Softplus(raw, floor=1))
    assert Bounded(-2.5, fn.Exp(raw, floor=2)).ξ.tolist() == [3, 3, 3]
    Share = fn.family(lambda p, y: p * y, p=constraints.unit_interval)
    assert Share(fn.Sigmoid(raw)).p.tolist() == [0.5] * 3
    with pytest.raises(ValueError, match="p must be in"):
        Share(fn.Exp(raw))
    with pytest.raises(ValueError, match="scale has entries outside"):
        Gumbel(raw, raw - 1, validate_args=True)


def test_it_is_a_distribution():
    loc, raw, y = drawn(3, 3, (2, 1))
    peak = Gumbel(loc, fn.Softplus(raw))
    assert repr(peak) == "Gumbel(loc=torch.Size([3]), scale=Softplus(torch.Size([3])))"
    assert (Gumbel.__doc__, Gumbel.__module__) == ("The largest of many.", "tests.own.examples")
    assert (peak.support, peak.arg_constraints["scale"]) == (constraints.real, constraints.positive)
    assert peak.expand((2, 3)).batch_shape == (2, 3)
    stored = io.BytesIO()
    torch.save(peak, stored)
    stored.seek(0)
    for each in (
        peak,
        copy.deepcopy(peak),
        dataclasses.replace(peak),
        torch.load(stored, weights_only=False),
    ):
        torch.testing.assert_close(each.log_prob(y), gumbel_in_torch(loc, raw).log_prob(y))
    for unknown in (peak.sample, lambda: peak.mean, lambda: peak.cdf(y)):
        with pytest.raises(NotImplementedError, match="Gumbel has only a log_prob"):
            unknown()


def test_a_subclass_can_add_what_it_lacks():
    class Whole(Gumbel):
        @property
        def mean(self):
            return self.loc + 0.5772 * self.scale

        def cdf(self, value):
            return ((self.loc - value) / self.scale).exp().neg().exp()

    loc, raw, y = drawn(3, 3, 3)
    whole = Whole(loc, fn.Softplus(raw))
    torch.testing.assert_close(whole.mean, gumbel_in_torch(loc, raw).mean, rtol=0, atol=1e-4)
    assert fn.nll(whole, y) == gumbel(loc, raw, y)
    torch.testing.assert_close(
        fn.Censored(whole, lower=y).log_prob(y), gumbel_in_torch(loc, raw).cdf(y).log()
    )
