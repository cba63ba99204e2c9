"""What must hold for every declared family, on every backend."""

import math

import pytest
import torch

import fusednll as fn
from fusednll import _native
from fusednll.families import FAMILIES
from tests.support.backends import raises_domain_error
from tests.support.compare import assert_near, assert_same_bits, loss_and_gradients, on_reference
from tests.support.families import LIKELIHOODS, LINKS, inputs_for, loss_of

every_family = pytest.mark.parametrize("family", LIKELIHOODS)


def test_the_kernels_and_the_declarations_agree():
    assert sorted(_native.families) == sorted(FAMILIES)


@every_family
@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("constant", ["exact", "drop"])
def test_matches_the_reference(kernel, family, link, constant):
    inputs = inputs_for(family, (211,), kernel.device)
    loss = loss_of(family, link, constant=constant, reduction="none")
    assert_near(loss_and_gradients(loss, *inputs), on_reference(loss, *inputs))


@every_family
@pytest.mark.parametrize("link", ["identity", "floored"])
def test_gradcheck(backend, family, link):
    inputs = [x.requires_grad_() for x in inputs_for(family, (5,), backend.device, torch.float64)]
    assert torch.autograd.gradcheck(
        loss_of(family, link, reduction="none"), inputs, fast_mode=backend.emulated
    )


@every_family
def test_gradgradcheck(family):
    inputs = [x.requires_grad_() for x in inputs_for(family, (3,), "cpu", torch.float64)]
    assert torch.autograd.gradgradcheck(loss_of(family, "softplus"), inputs)


@every_family
def test_dropping_constants_changes_no_parameters_gradient(backend, family):
    inputs = inputs_for(family, (40,), backend.device)
    exact, dropped = (
        loss_and_gradients(loss_of(family, constant=each), *inputs) for each in ("exact", "drop")
    )
    assert_near(dropped[1:-1], exact[1:-1])


@every_family
def test_one_pass_and_two_give_the_same_bits(kernel, family):
    inputs = inputs_for(family, (9, 1001), kernel.device)
    inputs[0] = inputs[0][0]
    loss = loss_of(family, "softplus", mask=inputs[-1] > 0.5)
    with kernel.passes(1):
        one = loss_and_gradients(loss, *inputs, upstream=1.0)
    with kernel.passes(2):
        assert_same_bits(loss_and_gradients(loss, *inputs, upstream=1.0), one)
    assert_same_bits([loss(*inputs)], one[:1])


@every_family
@pytest.mark.parametrize("how", ["mask", "weight", "ignore_nan"])
def test_dropped_elements_add_exactly_zero(backend, family, how):
    inputs = inputs_for(family, (4, 35), backend.device)
    kept = torch.rand(4, 35, device=backend.device) > 0.4
    junk = torch.tensor([math.nan, math.inf, -math.inf, -100.0], device=backend.device)[:, None]
    spoiled = [torch.where(kept, x, junk.roll(i)) for i, x in enumerate(inputs)]
    if how == "ignore_nan":
        spoiled[-1] = torch.where(kept, inputs[-1], math.nan)
    options = {how: {"mask": kept, "weight": kept.float(), "ignore_nan": True}[how]}

    loss, *gradients = loss_and_gradients(loss_of(family, **options), *spoiled)
    assert all(gradient[~kept].eq(0).all() for gradient in gradients)
    expected = on_reference(loss_of(family), *[x[kept] for x in inputs])
    assert_near([loss, *[gradient[kept] for gradient in gradients]], expected)


@every_family
def test_a_negative_value_is_named(backend, family):
    for slot, name in enumerate(FAMILIES[family].inputs):
        inputs = inputs_for(family, (70,), backend.device)
        inputs[slot][66] = -0.5
        if name in FAMILIES[family].non_negative:
            with raises_domain_error(f"^{name} has negative"):
                assert loss_of(family)(*inputs).isnan()
        else:
            assert loss_of(family)(*inputs).isfinite()


@every_family
@pytest.mark.parametrize("link", ["identity", "exp", "softplus"])
def test_overflow_gives_nan_and_no_exception(backend, family, link):
    count = len(FAMILIES[family].inputs)
    inputs = inputs_for(family, (count + 1, 3), backend.device)
    for slot, x in enumerate(inputs):
        x[slot] = torch.tensor([math.inf, -math.inf, math.nan])
    for result in loss_and_gradients(loss_of(family, link, reduction="none"), *inputs):
        assert not result[:count].isfinite().any()
        assert result[count].isfinite().all()
    fn.check_errors()
