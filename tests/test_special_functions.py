"""Each primitive over its whole range, in ulps, read off through a loss that reduces to it."""

import math

import mpmath as mp
import pytest
import torch

import fusednll as fn
from fusednll.backends.reference.portable import Portable
from fusednll.distributions.base import FusedDistribution

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def every_magnitude(dtype, count=400, subnormal=False):
    info = torch.finfo(dtype)
    low = math.log2(info.tiny * info.eps if subnormal else info.tiny)
    wide = torch.linspace(low, math.log2(info.max) - 8, count, dtype=torch.float64).exp2()
    return torch.cat([wide, torch.logspace(-2, 2, count), 1 + torch.linspace(-0.3, 0.6, count)]).to(dtype)


def exponents(dtype):
    info = torch.finfo(dtype)
    wide = torch.linspace(
        math.log(info.tiny * info.eps) - 2, math.log(info.max) - 1e-3, 1500, dtype=torch.float64
    )
    return torch.cat([wide, torch.linspace(-2, 2, 500)]).to(dtype)


def worst_ulps(got, exact, x, floor=0.0):
    """An ulp is taken as epsilon times the exact value's size, or times `floor` if that is more."""
    info = torch.finfo(x.dtype)
    worst = 0.0
    for value, at in zip(got.tolist(), x.tolist(), strict=True):
        with mp.workdps(40 + (int(abs(math.log10(abs(at)))) if at else 0)):
            right = exact(mp.mpf(at))
            assert math.isfinite(value), at
            worst = max(worst, abs(value - right) / (info.eps * max(abs(right), info.tiny, floor)))
    return worst


def with_gradient(loss, x, device):
    x = x.to(device, copy=True).requires_grad_()
    value = loss(x)
    return value, torch.autograd.grad(value.sum(), x)[0]


def unreduced(distribution, y, **options):
    return fn.nll(distribution, y, reduction="none", **options)


@DTYPES
def test_exp(kernel, dtype):
    x = exponents(dtype)
    got = fn.poisson_nll_loss(x.to(kernel.device), torch.zeros((), dtype=dtype), reduction="none")
    # CUDA's expf is documented to be within 2 ulps of the rounded value, which is half an ulp from the exact.
    is_cudas = kernel.name == "cuda" and dtype is torch.float32
    assert worst_ulps(got, mp.exp, x) <= (2.5 if is_cudas else 2)


@DTYPES
def test_log(kernel, dtype):
    x = every_magnitude(dtype, subnormal=True)
    rate = x.to(kernel.device)
    _, got = with_gradient(
        lambda y: fn.poisson_nll_loss(rate, y, log_input=False, eps=0, reduction="none"), x * 0, kernel.device
    )
    assert worst_ulps(-got, mp.log, x) <= 2


@DTYPES
def test_softplus_and_its_slope(kernel, dtype):
    x = exponents(dtype)
    value, slope = with_gradient(
        lambda h: unreduced(fn.Poisson(fn.Softplus(h)), torch.zeros_like(h)), x, kernel.device
    )
    assert worst_ulps(value, lambda h: mp.log1p(mp.exp(h)), x) <= 3
    assert worst_ulps(slope, lambda h: 1 / (1 + mp.exp(-h)), x) <= 3


@DTYPES
def test_sigmoid_and_its_slope(kernel, dtype):
    x = exponents(dtype)
    value, slope = with_gradient(
        lambda h: unreduced(fn.Poisson(fn.Sigmoid(h)), torch.zeros_like(h)), x, kernel.device
    )
    assert worst_ulps(value, lambda h: 1 / (1 + mp.exp(-h)), x) <= 3
    assert worst_ulps(slope, lambda h: 1 / (2 + 2 * mp.cosh(h)), x) <= 4


@DTYPES
def test_log_ndtr_and_its_slope(kernel, dtype):
    """Above 0, only at whole quarters: their squares are exact, whose rounding exp would magnify."""
    x = torch.cat([-torch.logspace(-3, 5, 300), torch.arange(0, 3, 0.25)]).to(dtype)
    value, slope = with_gradient(
        lambda z: unreduced(FusedDistribution("normal_std_tail", 0.0, 1.0, -1.0), z), x, kernel.device
    )
    assert worst_ulps(-value, lambda z: mp.log(mp.ncdf(z)), x) <= 4
    assert worst_ulps(-slope, lambda z: mp.npdf(z) / mp.ncdf(z), x) <= 4


def test_the_erfc_that_onnx_gets():
    x = torch.linspace(0, 6, 601, dtype=torch.float64)
    with Portable():
        found = x.erfc()
    torch.testing.assert_close(found, x.erfc(), rtol=1e-12, atol=0)


@DTYPES
def test_log_factorial_and_digamma(kernel, dtype):
    x = every_magnitude(dtype, 150)
    x = x[x < torch.finfo(dtype).max / 1024]
    value, slope = with_gradient(lambda y: unreduced(fn.Poisson(1.0), y), x, kernel.device)
    assert worst_ulps(value, lambda y: 1 + mp.loggamma(y + 1), x) <= 4
    assert worst_ulps(slope, lambda y: mp.digamma(y + 1), x, floor=1) <= 4


@DTYPES
def test_half_step_of_lgamma(kernel, dtype):
    x = every_magnitude(dtype, 100)
    value, slope = with_gradient(lambda n: unreduced(fn.StudentT(n), torch.zeros_like(n)), x, kernel.device)

    def normaliser(n):
        return mp.log(n * mp.pi) / 2 + mp.loggamma(n / 2) - mp.loggamma((n + 1) / 2)

    assert worst_ulps(value, normaliser, x) <= 4
    log_slope = slope.cpu() * x
    assert (
        worst_ulps(log_slope, lambda n: (1 + n * (mp.psi(0, n / 2) - mp.psi(0, (n + 1) / 2))) / 2, x, 1) <= 4
    )


@DTYPES
def test_bessel_functions(kernel, dtype):
    x = every_magnitude(dtype, 150)
    value, slope = with_gradient(
        lambda k: unreduced(fn.VonMises(0.0, k), torch.zeros_like(k), constant="drop"), x, kernel.device
    )
    assert worst_ulps(value, lambda k: mp.log(mp.besseli(0, k)) - k, x, floor=1) <= 4
    assert worst_ulps(slope, lambda k: mp.besseli(1, k) / mp.besseli(0, k) - 1, x) <= 8


@DTYPES
def test_sine(kernel, dtype):
    x = torch.linspace(-math.pi, math.pi, 1000, dtype=dtype)
    _, got = with_gradient(lambda y: unreduced(fn.VonMises(0.0, 1.0), y), x, kernel.device)
    assert worst_ulps(got, mp.sin, x, floor=1) <= 4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_types_convert_exactly_and_round_to_nearest_even(kernel, dtype):
    """The gradient of exp(0) - y x in y is -x, which takes x through both conversions."""
    every = torch.arange(-(2**15), 2**15, 7 if kernel.emulated else 1).short().view(dtype).to(kernel.device)
    ties = (every.float() + every.roll(1).float()) / 2
    for x in (every, ties, ties.nextafter(ties * 2), ties * 1.0001):
        y = torch.zeros(x.shape, dtype=dtype, device=kernel.device, requires_grad=True)
        fn.poisson_nll_loss(x, y, reduction="sum").backward()
        torch.testing.assert_close(y.grad, (-x).to(dtype), rtol=0, atol=0, equal_nan=True)
