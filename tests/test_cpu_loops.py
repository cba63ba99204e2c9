"""The CPU kernel has several loops for a family, and several ways to exp, log and memory. All agree."""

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


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_stepping_through_contiguous_tiles_agrees_with_finding_each(dtype, reduction):
    size = 5 * 1024 + 37
    loc = torch.randn(size).to(dtype).requires_grad_()
    strided = torch.randint(9, (size, 2), dtype=torch.uint8)[:, 0]
    mask, upstream = torch.rand(size) > 0.2, torch.rand(size if reduction == "none" else ())

    def outcome(target):
        loss = fn.nll(fn.Laplace(loc, 0.7), target, mask, reduction=reduction)
        return loss, *torch.autograd.grad(loss, loc, upstream.to(loss.dtype))

    torch.testing.assert_close(outcome(strided.contiguous()), outcome(strided), rtol=0, atol=0)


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


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("unusual", [-87.5, -100.0, 88.5, -709.0, -740.0, 709.5, 1e30, -1e30, torch.nan])
def test_an_exponential_does_not_depend_on_its_neighbours(dtype, unusual):
    def losses(log_rate):
        return fn.poisson_nll_loss(log_rate, torch.zeros_like(log_rate), reduction="none")

    log_rate = torch.linspace(-86, 86, 256, dtype=dtype)
    mixed, info = log_rate.clone(), torch.finfo(dtype)
    mixed[::2] = unusual
    assert torch.equal(losses(mixed)[1::2], losses(log_rate)[1::2])
    exact = mixed.double().exp().to(dtype)
    torch.testing.assert_close(
        losses(mixed), exact, rtol=2 * info.eps, atol=info.tiny * info.eps, equal_nan=True
    )


HEADS = {
    2: lambda a, b: fn.Normal(a, std=fn.Softplus(b)),
    3: lambda a, b, c: fn.StudentT(fn.Softplus(c), a, fn.Exp(b)),
    4: lambda a, b, c, d: fn.ZeroInflated(fn.StudentT(fn.Softplus(c), a, fn.Exp(b)), d),
    5: lambda a, b, c, d, e: fn.Affine(fn.StudentT(fn.Softplus(c), a, fn.Exp(b)), e, fn.Exp(d)),
}


@pytest.mark.parametrize("parts", HEADS)
@pytest.mark.parametrize(
    ("dtype", "target_dtype"),
    [
        (torch.float32,) * 2,
        (torch.float64,) * 2,
        (torch.bfloat16, torch.float32),
        (torch.float32, torch.float64),
    ],
)
def test_alternating_parameters_get_the_gradients_of_separate_ones(parts, dtype, target_dtype):
    head, target = torch.randn(2091, parts).to(dtype).requires_grad_(), torch.randn(2091, dtype=target_dtype)
    separate = [x.detach().contiguous().requires_grad_() for x in head.unbind(-1)]
    for parameters in (fn.unbind(head), separate):
        fn.nll(HEADS[parts](*parameters), target).backward()
    assert torch.equal(head.grad, torch.stack([x.grad for x in separate], -1))


@pytest.mark.parametrize("dim", [None, -1])
@pytest.mark.parametrize("way", ["mask", "weight", "ignore_nan"])
def test_each_way_to_count_gives_the_same_mean(way, dim):
    (loc, target), kept = torch.randn(2, 3, 1500), torch.rand(3, 1500) < 0.7
    distribution, options = fn.Laplace(loc, 1.0), {"mask": kept, "weight": kept.float(), "ignore_nan": True}
    found = fn.nll(distribution, target.where(kept, torch.nan), dim=dim, **{way: options[way]})
    losses = -torch.distributions.Laplace(loc.double(), 1.0).log_prob(target.double()) * kept
    torch.testing.assert_close(found, (losses.sum(dim) / kept.sum(dim)).float())
