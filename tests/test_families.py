"""What must hold for every declared family, on every backend."""

import math
import os
import subprocess
import sys

import mpmath
import pytest
import torch

import fusednll as fn
from fusednll import _native
from fusednll.distributions.base import FusedDistribution
from fusednll.families import FAMILIES, LIKELIHOODS
from fusednll.families.declaration import REAL
from tests.support.backends import raises_domain_error
from tests.support.compare import assert_near, assert_same_bits, loss_and_gradients, on_reference
from tests.support.families import LINKS, inputs_for, is_share, loss_of

every_family = pytest.mark.parametrize("family", LIKELIHOODS)


def test_the_module_has_a_kernel_for_each_declared_name():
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
@pytest.mark.parametrize("upstream", ["each", "uniform"])
def test_a_zero_upstream_gradient_adds_exactly_zero(backend, family, upstream):
    inputs = inputs_for(family, (4, 35), backend.device)
    used = torch.rand(4, 35, device=backend.device) > (0.4 if upstream == "each" else 1)
    junk = torch.tensor([math.nan, math.inf, 0.0, 1e-44], device=backend.device)[:, None]
    spoiled = [torch.where(used, x, junk.roll(i // 2)).requires_grad_() for i, x in enumerate(inputs)]
    losses = loss_of(family, reduction="none")(*spoiled)
    gradients = torch.autograd.grad(
        (losses.where(used, 0) if upstream == "each" else losses).sum() * used.any(), spoiled
    )
    assert all(gradient[~used].eq(0).all() for gradient in gradients)
    expected = on_reference(loss_of(family, reduction="sum", mask=used), *inputs, upstream=1.0)
    assert_near(gradients, expected[1:])


@every_family
def test_an_extreme_element_changes_no_bit_of_the_others(kernel, family):
    inputs = inputs_for(family, (3, 700), kernel.device)
    inputs[0] = inputs[0][0]
    loss = loss_of(family, "exp", reduction="none")
    plain = loss_and_gradients(loss, *inputs, upstream=1.0)
    for x in inputs[:-1]:
        x[..., 333] = 95.0
    others = torch.arange(700, device=kernel.device) != 333
    found = loss_and_gradients(loss, *inputs, upstream=1.0)
    assert_same_bits([x[..., others] for x in found], [x[..., others] for x in plain])


@pytest.mark.slow
def test_a_thread_without_memory_raises():
    if os.environ.get("FUSEDNLL_TEST_NATIVE"):
        pytest.skip("a sanitizer needs its own address space")
    script = """
import resource, torch, fusednll as fn
torch.set_num_threads(2)
x = torch.rand(1 << 17, dtype=torch.float64)
small = x.float()
fn.poisson_nll_loss(small, small)  # Starts the threads. Buffers for float64 are allocated apart.
_, hard = resource.getrlimit(resource.RLIMIT_DATA)
in_use = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmData"))
resource.setrlimit(resource.RLIMIT_DATA, (1024 * (in_use + 256), hard))
try:
    fn.poisson_nll_loss(x, x)
except MemoryError:
    resource.setrlimit(resource.RLIMIT_DATA, (hard, hard))
    print(fn.poisson_nll_loss(x, x).isfinite().item())
"""
    # Otherwise malloc may find room in memory that the process already has.
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr


@every_family
def test_the_domains_are_the_declared_ones_and_a_value_outside_is_named(backend, family):
    for slot, name in enumerate(FAMILIES[family].inputs):
        inputs, domain = inputs_for(family, (70,), backend.device), FAMILIES[family].domains.get(name, REAL)
        inputs[slot][65], inputs[slot][66] = max(domain.low, -1e6), min(domain.high, 1e6)
        losses = loss_of(family, reduction="none")(*inputs)
        fn.check_errors()
        assert domain != REAL or losses.isfinite().all()
        complaint = r"entry/entries outside \[0, 1\]" if is_share(family, name) else "negative"
        for outsider in filter(math.isfinite, (domain.low - 1e-30, domain.high * (1 + 2**-23))):
            inputs[slot][65:67] = inputs[slot][0]
            inputs[slot][66] = outsider
            with raises_domain_error(f"^{name} has {complaint}"):
                assert loss_of(family)(*inputs).isnan()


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


# The loss as a function of a log concentration or log df, and the same from mpmath's loggamma.
CONCENTRATED = {
    "negative_binomial": (
        lambda h: fn.nll(fn.NegativeBinomial(5.0, fn.Exp(h)), h.new_tensor(3.0)),
        lambda r, lg: lg(r) - lg(r + 3) + lg(4) + r * mpmath.log1p(5 / r) + 3 * mpmath.log1p(r / 5),
    ),
    "student_t": (
        lambda h: fn.nll(fn.StudentT(fn.Exp(h)), h.new_tensor(3.0)),
        lambda n, lg: (
            lg(n / 2) - lg((n + 1) / 2) + (mpmath.log(n * mpmath.pi) + (n + 1) * mpmath.log1p(9 / n)) / 2
        ),
    ),
    "gamma": (
        lambda h: fn.nll(fn.Gamma(fn.Exp(h), fn.Exp(h)), h.new_tensor(1.0)),
        lambda a, lg: lg(a) - a * mpmath.log(a) + a,
    ),
}


@pytest.mark.parametrize("family", CONCENTRATED)
@pytest.mark.parametrize("raw", [-5.0, 2.0, 7.0, 7.7, 20.0, 40.0, 80.0])
def test_the_reference_and_its_derivatives_hold_at_any_concentration(family, raw):
    loss, exact = CONCENTRATED[family]
    for order in range(3):
        with mpmath.workdps(80):
            expected = float(mpmath.diff(lambda h: exact(mpmath.exp(h), mpmath.loggamma), raw, order))
        with fn.backend("reference"):
            assert loss(torch.tensor(raw, dtype=torch.float64)).item() == pytest.approx(expected, abs=1e-9)
        loss = torch.func.grad(loss)


@pytest.mark.parametrize(("name", "raw"), [("std", -400.0), ("var", -800.0)])
def test_the_reference_weights_a_beta_loss_before_it_overflows(name, raw):
    raw = torch.tensor(raw, dtype=torch.float64, requires_grad=True)
    with fn.backend("reference"):
        loss = fn.nll(fn.Normal(0.0, **{name: fn.Exp(raw)}), torch.tensor(2.0), beta=1.0)
    assert (loss.item(), torch.autograd.grad(loss, raw)[0].item()) == (2, -4 if name == "std" else -2)


@pytest.mark.parametrize("family", ["normal_std", "normal_var", "laplace", "log_normal", "von_mises"])
@pytest.mark.parametrize("link", ["identity", "exp", "floored"])
def test_a_sigmoid_on_the_location_gives_the_same_bits_summed_or_not(cpu_kernel, family, link):
    head, spread, target = inputs_for(family, (5003,), cpu_kernel.device)
    head[2000], head[4000] = -200, 200

    def loss(reduction):
        return lambda h, s: fn.nll(
            FusedDistribution(family, fn.Sigmoid(h), LINKS[link](s)), target, reduction=reduction
        )

    summed = loss_and_gradients(loss("sum"), head, spread, upstream=torch.tensor(1.0))
    each, *gradients = loss_and_gradients(loss("none"), head, spread, upstream=torch.ones(5003))
    assert_same_bits(summed[1:], gradients)
    assert_near(summed[:1], [each.double().sum()])
