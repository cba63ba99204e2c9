"""Wrapped and row-normalising likelihoods on every backend, against the reference and textbooks."""

import math

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from tests.support.backends import raises_domain_error
from tests.support.compare import assert_near, assert_same_bits, loss_and_gradients, on_reference
from tests.support.programs import BY_NAME, CASES, ROW_CASES, report_of

each_case = pytest.mark.parametrize("case", CASES, ids=str)


def some_of(shape, device):
    return (torch.rand(shape) < 0.7).to(device)


@each_case
def test_it_is_fused_whole(case):
    *parameters, target = case.inputs((3, 4))
    assert report_of(case.build(*parameters, -1), target) == (case.family, ())


@each_case
@pytest.mark.parametrize("dim", [-1, -2])
def test_the_reference_is_the_textbooks_formula(case, dim):
    tensors = case.inputs((3, 4, 5), dtype=torch.float64, dim=dim)
    expected = loss_and_gradients(lambda *x: -case.log_prob(*x, tensors[-1], dim), *tensors[:-1])
    found = on_reference(lambda *x: case.loss(dim, reduction="none")(*x, tensors[-1]), *tensors[:-1])
    torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-11)


@each_case
def test_first_and_second_derivatives(case):
    *parameters, target = case.inputs((2, 3), dtype=torch.float64)
    is_smooth = "zero_inflated" not in case.family and target.is_floating_point()
    tensors = [x.requires_grad_() for x in (*parameters, target + 0.25 if is_smooth else target.double())]
    tensors[-1].requires_grad_(is_smooth)
    loss = case.loss(mask=some_of(case.loss_shape((2, 3)), "cpu"), reduction="sum")
    assert gradcheck(loss, tensors, fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(loss, tensors, fast_mode=True)


@each_case
def test_parity_unreduced(kernel, case):
    tensors, loss = case.inputs((5, 37), kernel.device), case.loss(reduction="none")
    assert_near(loss_and_gradients(loss, *tensors), on_reference(loss, *tensors))


@each_case
def test_parity_of_a_weighted_mean_along_another_dimension(kernel, case):
    shape = (3, 6, 11)
    tensors, own = case.inputs(shape, kernel.device, dim=-2), case.loss_shape(shape, -2)
    weight = torch.rand(own[-1], device=kernel.device)
    loss = case.loss(-2, mask=some_of(own, kernel.device), weight=weight, dim=-1, constant="drop")
    assert_near(loss_and_gradients(loss, *tensors), on_reference(loss, *tensors))


@each_case
def test_one_pass_and_two_give_the_same_bits(kernel, case):
    tensors = case.inputs((5, 37), kernel.device)
    loss = case.loss(mask=some_of(case.loss_shape((5, 37)), kernel.device))
    with kernel.passes(1):
        one = loss_and_gradients(loss, *tensors, upstream=1.0)
    with kernel.passes(2):
        assert_same_bits(loss_and_gradients(loss, *tensors, upstream=1.0), one)
    assert_near(one, on_reference(loss, *tensors, upstream=1.0))


@each_case
def test_a_dropped_row_adds_exactly_nothing(backend, case):
    tensors = case.inputs((5, 37), backend.device)
    is_kept = torch.tensor([True, False, True, False, True], device=backend.device)
    mask = is_kept.view(5, *[1] * (not case.has_event)).expand(case.loss_shape((5, 37))).contiguous()
    spoiled = [x.clone() for x in tensors]
    for x in spoiled:
        x[1], x[3] = (math.nan, -math.inf) if x.is_floating_point() else (-100, 1000)
    found = loss_and_gradients(case.loss(mask=mask), *spoiled, upstream=1.0)
    assert_same_bits(found, loss_and_gradients(case.loss(mask=mask), *tensors, upstream=1.0))
    assert not any(gradient[~is_kept].any() for gradient in found[1:])


@each_case
def test_a_row_that_nothing_depends_on_gets_no_gradient(backend, case):
    tensors = case.inputs((5, 37), backend.device)
    tensors[0][1] = math.nan
    upstream = torch.ones(case.loss_shape((5, 37)))
    upstream[1] = 0
    loss, *gradients = loss_and_gradients(case.loss(reduction="none"), *tensors, upstream=upstream)
    assert loss[1].isnan().any()
    assert all(x.isfinite().all() and not x[1].any() for x in gradients)


@pytest.mark.parametrize("case", ROW_CASES, ids=str)
@pytest.mark.parametrize("shape", [(3, 1), (0, 4), (2, 1500)], ids=str)
def test_rows_of_unusual_lengths(kernel, case, shape):
    tensors, loss = case.inputs(shape, kernel.device), case.loss()
    found, expected = loss_and_gradients(loss, *tensors), on_reference(loss, *tensors)
    torch.testing.assert_close(found, expected, rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize("name", ["softmax", "mixture", "categorical"])
def test_a_logit_of_minus_infinity_is_as_good_as_none(backend, name):
    case = BY_NAME[name]
    tensors, slot = case.inputs((5, 37), backend.device), 2 if name == "mixture" else 0
    wider = [torch.cat([x, x[:, :1]], 1) if x.ndim == 2 else x for x in tensors]
    wider[slot][:, -1] = -math.inf
    mask = None if case.has_event else torch.arange(38, device=backend.device) < 37
    loss, *gradients = loss_and_gradients(case.loss(mask=mask), *wider)
    assert not any(x[:, -1].any() for x in gradients if x.ndim == 2)
    found = [loss, *[x[:, :-1] if x.ndim == 2 else x for x in gradients]]
    assert_near(found, on_reference(case.loss(), *tensors))


@pytest.mark.parametrize(
    ("name", "slot", "value", "match"),
    [
        ("zero_inflated", -1, -1.0, "target has negative"),
        ("affine", 0, -1.0, "df has negative"),
        ("censored", 2, 9.0, "lower has entry/entries above upper"),
        ("single_cell", 2, -1.0, "exposure has negative"),
        ("inflated_mixture", 0, -1.0, "rate has negative"),
        ("categorical", -1, -1, "target has negative"),
        ("multinomial", 0, -1.0, "rate has negative"),
        ("profile", -1, -1.0, "target has negative"),
    ],
)
def test_a_kept_value_outside_its_domain_is_named(backend, name, slot, value, match):
    tensors = BY_NAME[name].inputs((5, 37), backend.device)
    tensors[slot][2] = value
    with raises_domain_error(match):
        BY_NAME[name].loss()(*tensors)
