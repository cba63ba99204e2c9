"""The CPU kernel has several loops for a family, and two ways to take a logarithm. All give the same bits."""

import pytest
import torch

import fusednll as fn

pytestmark = pytest.mark.usefixtures("cpu_kernel")
SHAPE = (8, 256)
LIKELIHOODS = {
    "plain": lambda a, b: (fn.Laplace(a, fn.Softplus(b)), {}),
    "with an option": lambda a, b: (fn.Normal(a, var=b), {"beta": 0.5}),
    "with shared terms": lambda a, b: (fn.Gamma(fn.Softplus(a[0]), b), {}),
    "without its optional parameter": lambda a, b: (fn.NegativeBinomial(a, b), {}),
    "with its optional parameter": lambda a, b: (fn.Poisson(a, b), {}),
    "with a number": lambda a, b: (fn.StudentT(3.0, a, b), {}),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_the_unweighted_loop_agrees_with_a_mask_that_keeps_all(name):
    a, b = (torch.rand(SHAPE).add(0.1).requires_grad_() for _ in range(2))
    target = torch.rand(SHAPE) * 5

    def outcome(mask):
        distribution, options = LIKELIHOODS[name](a, b)
        loss = fn.nll(distribution, target, mask, reduction="sum", **options)
        return loss, *torch.autograd.grad(loss, (a, b))

    torch.testing.assert_close(outcome(None), outcome(target >= 0), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("unusual", [0.0, 1e-40, 1e-310, -1.0, torch.inf, torch.nan])
def test_a_logarithm_does_not_depend_on_its_neighbours(dtype, unusual):
    def losses(rate):
        return fn.poisson_nll_loss(rate, torch.ones_like(rate), log_input=False, eps=0.0, reduction="none")

    rate = torch.logspace(-30, 1, 256, dtype=dtype)
    mixed = rate.clone()
    mixed[::2] = unusual
    assert torch.equal(losses(mixed)[1::2], losses(rate)[1::2])
    torch.testing.assert_close(losses(mixed), mixed - mixed.log(), equal_nan=True)
