"""Losses as a careful torch user writes them out: the peers of `fusednll.nll`.

Where eager and compiled torch are fastest on different forms of a formula, each gets its own.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)


def log1p(x: Tensor) -> Tensor:
    """Compiled, torch's is several times slower than its `log`, by a factor that varies between processes."""
    return torch.log(1 + x) if torch.compiler.is_compiling() else x.log1p()


def softplus(x: Tensor) -> Tensor:
    """The compiled form avoids torch's `log1p`, and overflows from 88."""
    return log1p(x.exp()) if torch.compiler.is_compiling() else F.softplus(x)


def poisson(rate: Tensor, log_rate: Tensor, target: Tensor, constant: str = "exact") -> Tensor:
    """Takes both forms of the rate, so that an exp link costs no logarithm."""
    loss = rate - target * log_rate
    if constant == "exact":
        return loss + torch.lgamma(target + 1.0)
    if constant == "stirling":
        stirling = target * torch.log(target) - target + 0.5 * torch.log(2 * math.pi * target)
        return loss + torch.where(target > 1, stirling, 0.0)
    return loss


def negative_binomial_log_probs(
    mean: Tensor, log_mean: Tensor, theta: Tensor, log_theta: Tensor, target: Tensor
) -> tuple[Tensor, Tensor]:
    """Of a count of 0, and of the target. Torch's class would broadcast `theta` before taking its lgamma."""
    log_total = torch.log(theta + mean)
    log_zero = theta * (log_theta - log_total)
    log_choose = (target + theta).lgamma() - theta.lgamma() - (target + 1).lgamma()
    return log_zero, log_zero + target * (log_mean - log_total) + log_choose


def bernoulli(logits: Tensor, target: Tensor) -> Tensor:
    return softplus(logits) - target * logits


def normal(loc: Tensor, var: Tensor, target: Tensor, beta: float = 0.0) -> Tensor:
    loss = 0.5 * (torch.log(var) + (target - loc) ** 2 / var) + HALF_LOG_TAU
    return loss * var.detach() ** beta if beta else loss


def normal_by_log_std(loc: Tensor, log_std: Tensor, target: Tensor) -> Tensor:
    return 0.5 * ((target - loc) * torch.exp(-log_std)) ** 2 + log_std + HALF_LOG_TAU


def normal_tail(z: Tensor) -> Tensor:
    """P(Z > z). Torch's log_ndtr would stay right further into the tail, but is several times slower."""
    return torch.erfc(z / math.sqrt(2)) / 2


def tobit(loc: Tensor, log_std: Tensor, target: Tensor) -> Tensor:
    below = normal_tail(loc * torch.exp(-log_std))
    return torch.where(target <= 0, -below.log(), normal_by_log_std(loc, log_std, target))


def student_t(df: Tensor, scale: Tensor, error: Tensor) -> Tensor:
    z = error / scale
    normaliser = (df / 2).lgamma() - ((df + 1) / 2).lgamma() + torch.log(scale * (df * math.pi).sqrt())
    return normaliser + (df + 1) / 2 * log1p(z * z / df)


def von_mises(loc: Tensor, concentration: Tensor, target: Tensor) -> Tensor:
    # The polynomials of torch's class take many operators, but are vectorised, and i0e is not.
    if torch.compiler.is_compiling() or concentration.numel() > 1 << 14:
        log_prob: Tensor = torch.distributions.VonMises(loc, concentration, False).log_prob(target)  # type: ignore[no-untyped-call]
        return -log_prob
    log_bessel: Tensor = torch.special.i0e(concentration).log()
    return concentration * (1 - torch.cos(target - loc)) + log_bessel + 2 * HALF_LOG_TAU


def beta(a: Tensor, b: Tensor, target: Tensor) -> Tensor:
    normaliser = a.lgamma() + b.lgamma() - (a + b).lgamma()
    return normaliser - (a - 1) * target.log() - (b - 1) * (1 - target).log()


def weibull_terms(
    log_scale: Tensor, power: Tensor, log_power: Tensor, log_time: Tensor
) -> tuple[Tensor, Tensor]:
    """The cumulative hazard and the hazard's logarithm. An event's loss is their difference."""
    log_cumulative = power * (log_time - log_scale)
    return log_cumulative.exp(), log_power + log_cumulative - log_time


def zero_inflated(base: Tensor, gate: Tensor, target: Tensor) -> Tensor:
    return torch.where(target == 0, -gate - softplus(-base - gate), base) + softplus(gate)


def hurdle(base: Tensor, gate: Tensor, target: Tensor) -> Tensor:
    return torch.where(target == 0, -gate, base) + softplus(gate)


def mixture(components: Tensor, logits: Tensor, dim: int) -> Tensor:
    joint = logits - components
    return logits.logsumexp(dim) - joint.logsumexp(dim)


def poisson_multinomial(
    rate: Tensor, target: Tensor, dim: int, total_weight: float, constant: str, log_rate: Tensor | None = None
) -> Tensor:
    total, count = rate.sum(dim), target.sum(dim)
    profile = count * total.log() - (target * (rate.log() if log_rate is None else log_rate)).sum(dim)
    loss = profile + total_weight * (total - count * total.log())
    if constant == "drop":
        return loss
    return loss + (target + 1).lgamma().sum(dim) + (total_weight - 1) * (count + 1).lgamma()


def reduce(
    loss: Tensor,
    mask: Tensor | None = None,
    weight: Tensor | None = None,
    dim: int | tuple[int, ...] | None = None,
    reduction: str = "mean",
) -> Tensor:
    if weight is not None:
        loss = loss * weight
    if mask is not None:
        loss = torch.where(mask, loss, 0.0)
    if reduction == "none":
        return loss
    if reduction == "sum":
        return loss.sum(dim)
    share = weight if mask is None else mask if weight is None else mask * weight
    if share is None:
        return loss.mean(dim)
    return loss.sum(dim) / _broadcast_sum(share, loss.shape, dim).clamp(min=1e-30)


def _broadcast_sum(values: Tensor, shape: torch.Size, dim: int | tuple[int, ...] | None) -> Tensor:
    """`values.expand(shape).sum(dim)`, up to broadcasting, without visiting a value twice."""
    dims = tuple(range(len(shape))) if dim is None else (dim,) if isinstance(dim, int) else dim
    values = values[(None,) * (len(shape) - values.ndim)]
    repeats = math.prod([shape[axis] // values.shape[axis] for axis in dims])
    return values.sum(dims) * float(repeats)
