"""What is generated from a function gives the function's values, and autograd's gradients."""

import math

import pytest
import torch
from torch.distributions import constraints

import fusednll as fn
from fusednll.custom.definition import from_text, to_text
from fusednll.families import FAMILIES
from tests import simulator
from tests.own import scalar
from tests.own.formulas import AT_EDGES, OF_OPERATORS, OF_TORCH, RANDOM, Case, between, with_gradients
from tests.support.backends import CPU, GPU, BackendUnderTest, needs_simulator
from tests.support.compare import loss_and_gradients
from tests.support.compilers import needs_compiler

CASES = [*OF_TORCH, *OF_OPERATORS, *RANDOM, *AT_EDGES]
TRITON = BackendUnderTest("triton", GPU or CPU)


def name_of(case):
    return case.family(*case.inputs()[:-1]).family


def through_nll(case, dtype=torch.float64, device=CPU):
    inputs = [x.detach().to(device, dtype).requires_grad_() for x in case.inputs()]
    return with_gradients(fn.nll(case.family(*inputs[:-1]), inputs[-1], reduction="none"), inputs)


def assert_as_in_torch(case, found, dtype=torch.float64):
    """A loss is finite where torch's is. A gradient may be elsewhere too: no untaken side spoils it."""
    inputs = [x.detach().to(dtype).double().requires_grad_() for x in case.inputs()]
    loss, *_ = expected = with_gradients(case.function(*inputs), inputs)
    assert torch.equal(found[0].isfinite().cpu(), loss.isfinite())
    tolerance = 1e-11 if dtype is torch.float64 else 1e-4
    for got, want in zip(found, expected, strict=True):
        is_known = want.isfinite() & loss.isfinite()
        assert is_known.all() or case in AT_EDGES
        torch.testing.assert_close(
            got.cpu().double()[is_known], want[is_known], rtol=tolerance, atol=tolerance
        )


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_reference(case):
    with fn.backend("reference"):
        assert_as_in_torch(case, through_nll(case))
    text = FAMILIES[name_of(case)].definition
    assert to_text(from_text(text)) == text


@pytest.fixture(scope="module")
def in_cpp(tmp_path_factory):
    return scalar.compiled(sorted(set(map(name_of, CASES))), tmp_path_factory.mktemp("scalar"))


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_cpp(in_cpp, case):
    assert_as_in_torch(case, in_cpp(name_of(case), case.inputs()))


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize("case", [x for x in CASES if constraints.positive in x.domains.values()], ids=str)
def test_positive_parameters_through_a_link(in_cpp, case):
    """Their gradients then come by way of their logarithms."""
    linked = [i for i, x in enumerate(case.family.arg_constraints.values()) if x is constraints.positive]

    def each(change, inputs):
        return [change(x) if i in linked else x for i, x in enumerate(inputs)]

    raws = [x.detach().requires_grad_() for x in each(torch.log, case.inputs())]
    expected = with_gradients(case.function(*each(torch.exp, raws)), raws)
    with fn.backend("reference"):
        loss = fn.nll(case.family(*each(fn.Exp, raws[:-1])), raws[-1], reduction="none")
    for found in (with_gradients(loss, raws), in_cpp(name_of(case), raws, linked)):
        torch.testing.assert_close(list(found), expected, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("case", CASES[:: 4 if GPU else 1], ids=str)
def test_on_triton(case):
    with TRITON.active():
        assert_as_in_torch(case, through_nll(case, device=TRITON.device))


def _medley(a, b, y):
    roots = (a * a + 1).sqrt() + b**-0.3 + (y.abs() + 0.5) ** a.tanh()
    special = torch.lgamma(a.clamp(-0.9, -0.1)) + torch.lgamma(b) + a.erf() + torch.special.log_ndtr(y)
    return roots + special + torch.where(y > 0, (b * y).log1p(), a.sin() * y.expm1()) + torch.logaddexp(a, y)


MEDLEY = Case("medley", _medley, lambda: [between(-2, 2)(), between(0.2, 4)(), between(-3, 3)()])


@pytest.mark.slow
def test_each_kind_of_operation_in_float32(kernel):
    assert_as_in_torch(MEDLEY, through_nll(MEDLEY, torch.float32, kernel.device), torch.float32)


@pytest.mark.slow
def test_terms_of_a_broadcast_parameter_are_computed_once_to_the_same_bits(kernel):
    a, b, y = [x.detach().to(kernel.device, torch.float32) for x in MEDLEY.inputs()]
    y = y.expand(4, -1)
    shared, whole = [
        MEDLEY.family(*parameters).log_prob(y)
        for parameters in ((a, b[0]), (a.repeat(4, 1), b[0].repeat(y.shape)))
    ]
    assert torch.equal(shared, whole)


@needs_simulator
@pytest.mark.slow
def test_each_kind_of_operation_in_the_simulator():
    with simulator.simulated(), fn.backend("cuda"):
        assert_as_in_torch(MEDLEY, through_nll(MEDLEY, torch.float32), torch.float32)


@fn.family(rate=constraints.positive)
def Choosing(a, rate, y):
    root = a.sqrt()  # It matters on two sides, under different conditions.
    itself = (a - y).log()  # Its condition depends on it.
    return (
        torch.where(y > 0, torch.where(a > 0, root * y.log(), 1 / y), 0.0)
        + torch.where(a > 2, root + rate, a * y)
        + torch.where(itself > 0, itself, 0.0)
        + a.abs().log().clamp(min=-1)
    )


def test_the_untaken_side_never_reaches_a_gradient(backend):
    def in_python(a, raw, y):
        loss = 0 * raw + ((a.sqrt() * y.log() if a > 0 else 1 / y) if y > 0 else 0)
        loss = loss + (a.sqrt() + raw.exp() if a > 2 else a * y) + ((a - y).log() if a - y > 1 else 0)
        return loss + (a.abs().log() if a != 0 else -1)

    def fused(a, raw, y):
        return fn.nll(Choosing(a, fn.Exp(raw)), y, reduction="none")

    a, y = torch.cartesian_prod(torch.tensor([-2.0, 0, 1, 4]), torch.tensor([-1.5, 0, 1, 3.5])).unbind(1)
    raw = torch.where(a > 2, 0.5, 1000.0)  # The link overflows where it is not used.
    expected = loss_and_gradients(lambda *x: torch.stack(list(map(in_python, *x))), a, raw, y)
    found = loss_and_gradients(fused, *[x.to(backend.device) for x in (a, raw, y)])
    torch.testing.assert_close([x.cpu() for x in found], expected)


def test_nor_does_it_reach_a_second_derivative_or_a_tangent():
    Root = fn.family(lambda a, y: torch.where(a > 0, a.sqrt() * y, a * a))

    def loss(a):
        return fn.nll(Root(a), torch.tensor(2.0), reduction="sum")

    a = torch.tensor([-1.0, 0.0, 4.0])
    torch.testing.assert_close(torch.func.jacfwd(loss)(a), torch.tensor([-2.0, 0.0, 0.5]))
    for hessian in (torch.func.hessian(loss)(a), torch.autograd.functional.hessian(loss, a)):
        torch.testing.assert_close(hessian, torch.tensor([2.0, 2.0, -1 / 16]).diag())


@fn.family(p=constraints.positive)
def Logarithms(p, y):
    scaled = torch.log(2 * math.pi * p**2) + torch.log(3 / p.sqrt())
    return p.log() + torch.xlogy(y, p) + scaled + p**-0.01 - torch.lgamma(p)


@pytest.mark.parametrize("link", [fn.Exp, fn.Softplus, fn.Sigmoid])
def test_the_logarithm_of_a_link_that_underflows(backend, link):
    """There each link is exp, and lgamma(p) is -log p."""

    def expected(raw, y):
        return (3.5 + y) * raw + math.log(6 * math.pi) + (-0.01 * raw).exp()

    inputs = torch.tensor([-50.0, -100, -200, -2000]), torch.tensor([0.0, 1, 0, 3])
    found = loss_and_gradients(
        lambda raw, y: fn.nll(Logarithms(link(raw)), y, reduction="none"),
        *[x.to(backend.device) for x in inputs],
    )
    torch.testing.assert_close(
        [x.cpu() for x in found], loss_and_gradients(expected, *inputs), rtol=1e-5, atol=0
    )


def test_a_scale_that_overflows(backend):
    raw = torch.tensor([100.0, 1000.0], device=backend.device)
    found = loss_and_gradients(
        lambda raw: fn.nll(fn.family(lambda s, y: s.log() + y / s)(fn.Exp(raw)), torch.ones_like(raw)),
        raw,
        upstream=1,
    )
    assert (found[0].item(), found[1].tolist()) == (550, [0.5, 0.5])


def _long(a, y):
    for _ in range(700):
        a = a * 0.999 + 0.001
    return a * y


@pytest.mark.parametrize(
    "function", [lambda a, y: a, lambda a, y: y * 2, lambda a, y: torch.full_like(a, 3.0), _long]
)
@needs_compiler
@pytest.mark.slow
def test_a_formula_that_ignores_an_input_or_is_very_long(function, tmp_path):
    case = Case("odd", function, lambda: [between(-1, 1)(), between(-1, 1)()])
    with fn.backend("reference"):
        assert_as_in_torch(case, through_nll(case))
    assert_as_in_torch(case, scalar.compiled([name_of(case)], tmp_path)(name_of(case), case.inputs()))
