"""`nll`'s options, against the same loss written out with torch.distributions."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import distributions

import fusednll as fn
from tests.support.backends import raises_domain_error
from tests.support.compare import assert_near, assert_same_bits, loss_and_gradients


def normal(loc, raw, y, **options):
    return fn.nll(fn.Normal(loc, std=fn.Softplus(raw, floor=0.1)), y, **options)


def written_out(loc, raw, y):
    return -distributions.Normal(loc, F.softplus(raw) + 0.1).log_prob(y)


def assert_matches(loss, expected, *tensors):
    assert_near(
        loss_and_gradients(loss, *tensors), loss_and_gradients(expected, *[x.double() for x in tensors])
    )


@pytest.mark.parametrize("reduction", ["sum", "mean"])
@pytest.mark.parametrize("dim", [None, 0, -1, (0, 2), (1, 2), (0, 1, 2)], ids=str)
@pytest.mark.parametrize(
    ("mask_shape", "weight_shape"),
    [(None, None), ((4, 5, 17), None), ((5, 1), (17,)), (None, (4, 1, 1)), ((), ())],
    ids=str,
)
def test_masks_weights_and_dims(backend, reduction, dim, mask_shape, weight_shape):
    tensors = torch.randn(3, 4, 5, 17, device=backend.device)
    mask = None if mask_shape is None else torch.rand(mask_shape, device=backend.device) > 0.4
    weight = None if weight_shape is None else torch.rand(weight_shape, device=backend.device)

    def expected(*xs):
        share = torch.ones_like(xs[0]) * (1 if mask is None else mask) * (1 if weight is None else weight)
        summed, total = (written_out(*xs) * share).sum(dim), share.sum(dim)
        return summed if reduction == "sum" else summed / total.masked_fill(total == 0, 1)

    assert_matches(
        lambda *xs: normal(*xs, mask=mask, weight=weight, dim=dim, reduction=reduction), expected, *tensors
    )


def test_unreduced_loss_is_weighted_and_survives_an_infinite_upstream_gradient(backend):
    tensors = torch.randn(3, 40, device=backend.device)
    weight = torch.arange(40, device=backend.device) % 3
    upstream = torch.where(weight == 0, math.inf, 1.0)
    found = loss_and_gradients(
        lambda *xs: normal(*xs, weight=weight, reduction="none"), *tensors, upstream=upstream
    )
    assert_near(
        found, loss_and_gradients(lambda *xs: written_out(*xs) * weight, *tensors.double(), upstream=1.0)
    )


@pytest.mark.parametrize("shape", [(6, 7), (0, 7)])
def test_nothing_kept_gives_zero(backend, shape):
    tensors = torch.full((3, *shape), math.nan, device=backend.device)
    nothing = torch.zeros(shape, device=backend.device)
    for options in ({"mask": nothing.bool()}, {"weight": nothing}, {"ignore_nan": True, "dim": 0}):
        assert all(
            x.eq(0).all() for x in loss_and_gradients(lambda *xs, o=options: normal(*xs, **o), *tensors)
        )
    assert normal(*tensors[:, :0]).item() == 0


@pytest.mark.parametrize("scale", ["std", "var"])
def test_beta(backend, scale):
    def expected(loc, raw, y):
        var = raw.exp() ** (2 if scale == "std" else 1)
        return (-distributions.Normal(loc, var.sqrt()).log_prob(y) * var.detach() ** 0.5).mean()

    tensors = torch.randn(3, 100, device=backend.device)
    assert_matches(
        lambda loc, raw, y: fn.nll(fn.Normal(loc, **{scale: fn.Exp(raw)}), y, beta=0.5), expected, *tensors
    )


def test_poisson_constants(backend):
    raw, exposure = torch.randn(6, 20, device=backend.device), torch.rand(6, 1, device=backend.device) + 0.5
    y = torch.poisson(raw.exp() * 3) + (raw > 1) * 0.25
    written = {
        "exact": lambda log_mean: (log_mean.exp() - y * log_mean + torch.lgamma(y.double() + 1)).mean(),
        "drop": lambda log_mean: F.poisson_nll_loss(log_mean, y.double()),
        "stirling": lambda log_mean: F.poisson_nll_loss(log_mean, y.double(), full=True),
    }
    for constant, expected in written.items():
        assert_matches(
            lambda h, e, constant=constant: fn.nll(fn.Poisson(fn.Exp(h), e), y, constant=constant),
            lambda h, e, expected=expected: expected(h + e.log()),
            raw,
            exposure,
        )


def test_numbers_as_parameters(backend):
    y = torch.randn(9, device=backend.device)
    assert_matches(
        lambda y: fn.nll(fn.Normal(1, var=4.0), y),
        lambda y: (y - 1).square().mean() / 8 + math.log(8 * math.pi) / 2,
        y,
    )


@pytest.mark.parametrize(
    ("dtype", "result"),
    [(torch.float16, torch.float32), (torch.bfloat16, torch.float32), (torch.float64, torch.float64)],
)
def test_result_dtype(backend, dtype, result):
    raw, y = (
        torch.randn(8, device=backend.device).to(dtype),
        torch.ones(8, dtype=torch.uint8, device=backend.device),
    )
    loss, gradient = loss_and_gradients(lambda h: fn.nll(fn.Poisson(fn.Softplus(h)), y), raw)
    assert (loss.dtype, gradient.dtype) == (result, dtype)


HEADS = {
    "chunks": ((6, 9, 34), lambda split, head: split.chunk(head, 2, -1), (6, 9, 17)),
    "interleaved": ((6, 9, 8, 2), lambda split, head: split.unbind(head, -1), (6, 9, 8)),
    "channels": ((3, 2, 10, 11), lambda split, head: split.unbind(head, 1), (3, 10, 11)),
    "a spare part": ((50, 3), lambda split, head: split.unbind(head, -1)[::2], (50,)),
    "one part twice": ((50, 2), lambda split, head: split.unbind(head, -1)[:1] * 2, (50,)),
    "broadcast": ((1, 10), lambda split, head: split.chunk(head, 2, -1), (40, 5)),
    "uneven": ((30, 3), lambda split, head: split.chunk(head, 2, -1), (30, 2)),
}


@pytest.mark.parametrize("name", HEADS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("passes", [1, 2])
def test_packed_head_matches_ordinary_slices(backend, name, dtype, passes):
    shape, cut, target_shape = HEADS[name]
    head, y = (
        torch.randn(shape, device=backend.device).to(dtype),
        torch.randn(target_shape, device=backend.device),
    )
    with backend.passes(passes):
        packed, sliced = (
            loss_and_gradients(
                lambda h, y, split=split: normal(*cut(split, h), y, mask=y > -1), head, y, upstream=1.0
            )
            for split in (fn, torch)
        )
    assert_same_bits(packed, sliced)


def test_packed_head_gets_its_gradient_directly(kernel):
    head = torch.randn(5, 2, device=kernel.device, requires_grad=True)
    loss = normal(*fn.unbind(head), torch.zeros(5, device=kernel.device))
    assert [node.variable for node, _ in loss.grad_fn.next_functions if node] == [head]


def test_module():
    loc, raw, y = torch.randn(3, 4, 5)
    options = {"dim": 1, "constant": "drop", "beta": 0.5, "reduction": "sum", "ignore_nan": True}
    found = fn.LikelihoodLoss(**options)(
        fn.Normal(loc, std=fn.Softplus(raw, 0.1)), y, mask=y > 0, weight=loc.abs()
    )
    assert torch.equal(found, normal(loc, raw, y, mask=y > 0, weight=loc.abs(), **options))


def test_negative_weight(backend):
    tensors = torch.randn(3, 4, device=backend.device)
    weight = torch.tensor([1.0, -2.0, 1.0, 1.0], device=backend.device)
    with raises_domain_error("weight has negative"):
        assert normal(*tensors, weight=weight).isnan()
    assert normal(*tensors, weight=weight, mask=weight > 0).isfinite()


X = torch.ones(4, 3)
POISSON = fn.Poisson(X)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fn.nll(X, X), TypeError, "distribution must be"),
        (lambda: fn.nll(POISSON, [1.0]), TypeError, "target must be a Tensor"),
        (lambda: fn.nll(POISSON, X * 1j), TypeError, "target must be real"),
        (lambda: fn.nll(POISSON, X, mask=X), TypeError, "mask must be bool"),
        (lambda: fn.nll(POISSON, X, mask=True), TypeError, "mask must be a Tensor"),
        (lambda: fn.nll(POISSON, X, mask=X[None] > 0), ValueError, "mask of shape"),
        (lambda: fn.nll(POISSON, X, weight=X[:2]), ValueError, "weight of shape"),
        (
            lambda: fn.nll(POISSON, X, weight=X.clone().requires_grad_()),
            ValueError,
            "weight gets no gradient",
        ),
        (lambda: fn.nll(POISSON, X, weight=X.to("meta")), RuntimeError, "weight is on meta"),
        (lambda: fn.nll(fn.Poisson(X[:, :1]), X[:, 0]), ValueError, r"rate \(4, 1\), target \(4,\)"),
        (lambda: fn.nll(POISSON, X, dim=2), ValueError, "dim must name"),
        (lambda: fn.nll(POISSON, X, dim=(1, -1)), ValueError, "dim must name"),
        (lambda: fn.nll(POISSON, X, dim=()), ValueError, "dim must name"),
        (lambda: fn.nll(POISSON, X, dim=1.0), TypeError, "dim must be"),
        (lambda: fn.nll(POISSON, X, dim=0, reduction="none"), ValueError, "dim has no meaning"),
        (lambda: fn.nll(POISSON, X, reduction="max"), ValueError, "reduction"),
        (lambda: fn.nll(POISSON, X, constant="full"), ValueError, "constant must be"),
        (lambda: fn.nll(fn.Exponential(X), X, constant="stirling"), ValueError, "Poisson only"),
        (lambda: fn.nll(POISSON, X, beta=0.5), ValueError, "beta is for Normal"),
        (lambda: fn.nll(fn.Normal(X, std=X), X, beta=-1), ValueError, "beta must be"),
        (lambda: fn.nll(POISSON, X, reduction="sum", group=object()), ValueError, "group needs"),
        (lambda: fn.Normal(X), ValueError, "exactly one of std and var"),
        (lambda: fn.Normal(X, std=-1.0), ValueError, "std must not be negative"),
        (lambda: fn.Poisson("3"), TypeError, "rate must be"),
        (lambda: fn.Exp(1.0), TypeError, "raw value must be a Tensor"),
        (lambda: fn.Softplus(X, floor=-1), ValueError, "floor must be"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert X.eq(1).all()


def test_a_head_with_parts_to_spare_is_not_packed(kernel):
    parts = fn.unbind(torch.randn(5, 3, device=kernel.device, requires_grad=True))
    loss = normal(*parts[:2], torch.zeros(5, device=kernel.device))
    assert {node for node, _ in loss.grad_fn.next_functions if node} == {parts[0].tensor.grad_fn}


@pytest.mark.parametrize("split", [fn.unbind, lambda head: fn.chunk(head, 2)], ids=["unbind", "chunk"])
def test_parts_cut_without_grad_give_the_head_no_gradient(backend, split):
    head = torch.randn(5, 2, device=backend.device, requires_grad=True)
    with torch.no_grad():
        loc, raw = split(head)
    normal(loc, raw, torch.zeros_like(loc.tensor, requires_grad=True)).backward()
    assert head.grad is None


def test_a_part_of_a_constant_head_can_get_its_own_gradient(backend):
    loc, raw = fn.unbind(torch.randn(5, 2, device=backend.device))
    normal(loc, raw, loc.tensor.requires_grad_().detach() + 1).backward()
    assert loc.tensor.grad.lt(0).all()
