"""What distributions.pt holds. Running this module writes that file if it is missing."""

from pathlib import Path

import torch

import fusednll as fn

PATH = Path(__file__).with_suffix(".pt")
TARGET = torch.tensor([[1.0, 2.0, 1.0], [3.0, 1.0, 2.0]], dtype=torch.float64)


def _leaf(*shape):
    count = torch.Size(shape).numel()
    return torch.linspace(0.25, 1.75, count, dtype=torch.float64).reshape(shape).requires_grad_()


def samples():
    """Each sample's leaves, and the object that was made of them."""
    makers = {
        "poisson": ([(2, 3), (2, 1)], lambda a, b: fn.Poisson(fn.Exp(a), b)),
        "poisson_without_exposure": ([(2, 3)], lambda a: fn.Poisson(fn.Softplus(a, floor=0.1))),
        "normal_chunked": ([(2, 6)], lambda h: _normal(*fn.chunk(h, 2))),
        "normal_var": ([(2, 3), (3,)], lambda a, b: fn.Normal(a, var=fn.Exp(b, floor=0.5))),
        "laplace_unbound": ([(2, 3, 2)], lambda h: fn.Laplace(*fn.unbind(h))),
        "laplace_swapped": ([(2, 2, 3)], lambda h: fn.Laplace(*fn.unbind(h, 0)[::-1])),
        "laplace_with_a_spare_part": ([(2, 9)], lambda h: fn.Laplace(*fn.chunk(h, 3)[:2])),
        "student_t": ([(2, 3)], lambda a: fn.StudentT(4, a)),
        "exponential": ([(2, 3)], fn.Exponential),
        "gamma": ([(2, 3)], lambda a: fn.Gamma(2.5, fn.Softplus(a))),
        "von_mises": ([(2, 3), ()], lambda a, b: fn.VonMises(a, fn.Exp(b))),
        "negative_binomial": ([(3,), (2, 3)], lambda a, b: fn.NegativeBinomial(fn.Exp(a), b, exposure=2.0)),
        "categorical": ([(2, 3, 4)], lambda a: fn.Categorical(logits=a)),
        "joint": ([(2, 6), (3,)], lambda h, a: fn.Joint(size=_normal(*fn.chunk(h, 2)), count=fn.Poisson(a))),
        "independent": ([(2, 6)], lambda h: torch.distributions.Independent(_normal(*fn.chunk(h, 2)), 1)),
        "parts": ([(2, 6)], lambda h: fn.chunk(h, 2)),
        "links": ([(2, 3, 2)], lambda h: [fn.Exp(x, floor=0.25) for x in fn.unbind(h)]),
    }
    found = {}
    for name, (shapes, make) in makers.items():
        leaves = [_leaf(*shape) for shape in shapes]
        found[name] = leaves, make(*leaves)
    return found


def _normal(loc, raw):
    return fn.Normal(loc, std=fn.Softplus(raw, floor=0.2))


def outcome(leaves, sample):
    """The loss and the leaves' gradients, then the mode."""
    distribution = fn.Laplace(*sample) if isinstance(sample, tuple | list) else sample
    is_joint = isinstance(distribution, fn.Joint)
    loss = fn.nll(distribution, dict.fromkeys(distribution.outputs, TARGET) if is_joint else TARGET)
    return loss.detach(), torch.autograd.grad(loss, leaves, allow_unused=True), distribution.mode


if __name__ == "__main__" and not PATH.exists():
    torch.save(samples(), PATH)
