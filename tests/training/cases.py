"""Losses that between them use every option, each beside its formula in plain torch."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F

import fusednll as fn

COLUMNS = 6


@dataclass(frozen=True)
class Case:
    """`fused` and `formula` take the tensors that `sample` gives. The first `learned` get gradients."""

    name: str
    fused: Callable
    formula: Callable
    sample: Callable
    learned: int = 1

    def __str__(self):
        return self.name

    def inputs(self, device="cpu", rows=5, dtype=torch.float32):
        tensors = [x.to(device, dtype if x.is_floating_point() else None) for x in self.sample(rows)]
        return [x.requires_grad_(index < self.learned) for index, x in enumerate(tensors)]

    def bound(self, loss, inputs):
        """A function of the learned inputs alone."""
        return lambda *learned: loss(*learned, *inputs[self.learned :])


def gradients(loss, inputs, upstream=1.0, **options):
    if not isinstance(upstream, torch.Tensor):
        upstream = torch.full_like(loss, upstream)
    return torch.autograd.grad(loss, [x for x in inputs if x.requires_grad], upstream, **options)


def outcome(function, inputs, upstream=1.0):
    loss = function(*inputs)
    return loss.detach(), *gradients(loss, inputs, upstream)


def assert_same_bits(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        assert torch.equal(*[x.contiguous().flatten().view(torch.uint8) for x in (one, other)])


def real(rows, *rest):
    return torch.randn(rows, *(rest or (COLUMNS,)))


def positive(rows, columns=COLUMNS):
    return torch.rand(rows, columns) + 0.5


def counts(rows):
    return torch.poisson(2 * positive(rows))


def mask(rows):
    return torch.rand(rows, COLUMNS) < 0.7


def gappy(rows):
    target = real(rows)
    target[::2, ::3] = math.nan
    return target


def gaussian_formula(x, var, y):
    return (var.log() + (x - y) ** 2 / var) / 2


def normal_formula(loc, var, y):
    return gaussian_formula(loc, var, y) + math.log(2 * math.pi) / 2


def _masked(raw, exposure, y, keep):
    return fn.nll(fn.Poisson(fn.Softplus(raw), exposure), y, mask=keep)


def _masked_formula(raw, exposure, y, keep):
    mean = F.softplus(raw) * exposure
    return ((mean - y * mean.log() + torch.lgamma(y + 1)) * keep).sum() / keep.sum()


def _chunked(head, y, weight):
    loc, raw = fn.chunk(head, 2)
    return fn.nll(fn.Normal(loc, std=fn.Softplus(raw, floor=0.2)), y, weight=weight)


def _chunked_formula(head, y, weight):
    loc, raw = head.chunk(2, -1)
    return (normal_formula(loc, (F.softplus(raw) + 0.2) ** 2, y) * weight).sum() / weight.sum()


def _unbound_rows(head, y):
    loc, log_var = fn.unbind(head)
    return fn.nll(fn.Normal(loc, var=fn.Exp(log_var)), y, ignore_nan=True, dim=-1)


def _unbound_rows_formula(head, y):
    kept = ~y.isnan()
    return (normal_formula(head[..., 0], head[..., 1].exp(), y.nan_to_num()) * kept).sum(-1) / kept.sum(-1)


POISSON = Case("poisson", fn.poisson_nll_loss, F.poisson_nll_loss, lambda n: (real(n), counts(n)))
GAUSSIAN = Case(
    "gaussian",
    lambda x, var, y: fn.gaussian_nll_loss(x, y, var),
    lambda x, var, y: gaussian_formula(x, var, y).mean(),
    lambda n: (real(n), positive(n), real(n)),
    learned=2,
)
MASKED = Case(
    "masked", _masked, _masked_formula, lambda n: (real(n), positive(n, 1), counts(n), mask(n)), learned=2
)
CHUNKED = Case(
    "chunked", _chunked, _chunked_formula, lambda n: (real(n, 2 * COLUMNS), real(n), positive(n) * mask(n))
)
UNBOUND_ROWS = Case(
    "unbound_rows", _unbound_rows, _unbound_rows_formula, lambda n: (real(n, COLUMNS, 2), gappy(n))
)
UNREDUCED = Case(
    "unreduced",
    lambda x, var, y: fn.gaussian_nll_loss(x, y, var, reduction="none"),
    gaussian_formula,
    lambda n: (real(n), positive(n, 1), real(n)),
    learned=2,
)
REDUCED = [POISSON, GAUSSIAN, MASKED, CHUNKED, UNBOUND_ROWS]
CASES = [*REDUCED, UNREDUCED]


def _packed(head):
    loc, raw = fn.chunk(head, 2)
    return fn.Normal(loc, std=fn.Softplus(raw))


def _exposed(head):
    loc, raw = fn.chunk(head, 2)
    return fn.Normal(loc.tensor, std=fn.Softplus(raw))


def _joint(head):
    loc, raw = fn.chunk(head, 2)
    return fn.Joint(size=fn.Normal(loc, std=1.0), count=fn.Poisson(fn.Exp(raw)))


def _joint_with_torchs_classes(head):
    loc, raw = head.chunk(2, -1)
    weibull = torch.distributions.Weibull(raw.exp(), 1.5)
    return fn.Joint(size=torch.distributions.Independent(fn.Normal(loc, std=1.0), 1), time=weibull)


# What a model may return, made from a head of COLUMNS columns. Each is for half as many targets.
OUTPUTS = {
    "tensors": lambda head: fn.Normal(head[:, :3] * 1, std=head[:, 3:].exp()),
    "packed": _packed,
    "views": _exposed,
    "categorical": lambda head: fn.Categorical(logits=head.view(-1, 3, 2) * 1),
    "mixture": lambda head: fn.Mixture(fn.Normal(head[:, None], 1.0), head[:, None].expand(-1, 3, -1) * 1),
    "inflated": lambda head: fn.ZeroInflated(fn.Poisson(fn.Softmax(head[:, :3] * 1)), head[:, 3:] * 1),
    "wrapped_torchs": lambda head: fn.Affine(
        torch.distributions.Cauchy(head[:, :3] * 1, 1.0), head[:, 3:] * 1
    ),
    "profile": lambda head: fn.PoissonMultinomial(fn.Exp(head[:, :3] + head[:, 3:])),
    "joint": _joint,
    "joint_with_torchs_classes": _joint_with_torchs_classes,
    "parts": lambda head: fn.chunk(head, 2),
    "links": lambda head: (fn.Exp(head[:, :3] * 1), fn.Softplus(head[:, 3:] * 1, floor=0.1)),
}


def loss_of_output(output, target):
    if isinstance(output, tuple):
        loc, scale = output
        output = fn.Laplace(loc, scale if isinstance(scale, fn.Softplus) else fn.Exp(scale))
    return fn.nll(output, dict.fromkeys(output.outputs, target) if isinstance(output, fn.Joint) else target)
