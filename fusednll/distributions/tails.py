"""What Censored needs of a base whose tails have no kernel: -log P(Y >= y), and -log P(Y <= y).

Ours are computed as logarithms throughout, so they stay right where the probability underflows, and they have
a gradient in every parameter. They serve under monotone transforms too. Any other distribution is asked for
its `cdf`.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import torch
from torch import Tensor
from torch.distributions import Distribution

from fusednll.backends import reference
from fusednll.backends.reference import Parameter, beta_fraction
from fusednll.backends.reference import programs as definitions
from fusednll.backends.reference.parameter import product
from fusednll.core.call import Call
from fusednll.core.internals import disable_dynamo
from fusednll.core.shapes import with_dim
from fusednll.distributions.base import FusedDistribution
from fusednll.distributions.censored import Censored
from fusednll.distributions.dropped import without_dropped
from fusednll.distributions.dropped_targets import harmless_target
from fusednll.distributions.from_torch import as_fused
from fusednll.distributions.mixture import Mixture
from fusednll.distributions.wrappers import Affine, ZeroInflated, has_atoms
from fusednll.evaluation.lookup import as_family, law_of, monotone_steps
from fusednll.families import FAMILIES

_Density: TypeAlias = Callable[[Tensor], Tensor]  # Its logarithm, at the family's parameters.
_LIMIT = 1e30  # A Gamma is a Beta with so large a second concentration.


def tail_losses(distribution: Distribution, is_upper: Tensor, y: Tensor, asked: Tensor) -> Tensor:
    """In y's type. Where not `asked` they are finite, and pass no gradient back to a bad value."""
    fused = as_fused(distribution) or as_family(distribution)
    for kind, through in _THROUGH:
        if isinstance(fused, kind):
            return through(fused, is_upper, y, asked)
    if isinstance(fused, FusedDistribution):
        if f"{fused.family}_tail" in FAMILIES:
            return _by_formula(fused, is_upper, y, asked)
        if fused.family in _LOG_TAILS:
            return _by_fraction(fused, is_upper, y, asked)
    elif (steps := monotone_steps(distribution)) and as_fused(steps[0]) and not has_atoms(steps[0]):
        return _through_transforms(distribution, is_upper, y, asked)
    return _by_law(distribution, is_upper, y, asked)


def _own(distribution: Any, like: Tensor) -> list[Parameter]:
    return distribution._linked(like.dtype, like.device)


def _composer(like: Tensor) -> definitions.Composer:
    return definitions.Composer(Call("given", like.dtype, "none", "exact"), reference.evaluate)


def _by_formula(distribution: FusedDistribution, is_upper: Tensor, y: Tensor, asked: Tensor) -> Tensor:
    side = 2 * is_upper.to(y.dtype) - 1
    return _composer(y).tails(distribution.family, _own(distribution, y), side, y, asked)


def _through_affine(wrapper: Affine, is_upper: Tensor, y: Tensor, asked: Tensor) -> Tensor:
    loc, scale = _own(wrapper, y)
    z, scale = definitions.standardised(loc, scale, y, asked)
    return tail_losses(wrapper.base, is_upper != (scale.value < 0), z, asked)


def _through_gate(wrapper: ZeroInflated, is_upper: Tensor, y: Tensor, asked: Tensor) -> Tensor:
    base_loss, (logits,) = tail_losses(wrapper.base, is_upper, y, asked), _own(wrapper, y)
    return definitions.gated(
        torch.where(asked, logits.raw, 0), base_loss, torch.where(is_upper, y <= 0, y >= 0)
    )


def _through_bounds(wrapper: Censored, is_upper: Tensor, y: Tensor, asked: Tensor) -> Tensor:
    lower, upper = [x.raw for x in _own(wrapper, y)]
    is_certain, is_impossible = (
        torch.where(is_upper, y <= lower, y >= upper),
        torch.where(is_upper, y > upper, y < lower),
    )
    losses = tail_losses(wrapper.base, is_upper, y, asked & ~is_certain & ~is_impossible)
    validity = definitions.censoring(lower, upper, y, asked, reports=True)[-1]
    return torch.where(asked & is_impossible, math.inf, torch.where(is_certain, 0, losses)) * validity


def _through_mixture(wrapper: Mixture, is_upper: Tensor, y: Tensor, asked: Tensor) -> Tensor:
    is_upper, y, asked = [with_dim(x, wrapper.dim) for x in (is_upper, y, asked)]
    components, (logits,) = tail_losses(wrapper.base, is_upper, y, asked), _own(wrapper, y)
    return definitions.mixed(torch.where(asked, logits.raw, 0), components, wrapper.dim).squeeze(wrapper.dim)


_THROUGH: tuple[tuple[type, Callable[..., Tensor]], ...] = (
    (Affine, _through_affine),
    (ZeroInflated, _through_gate),
    (Censored, _through_bounds),
    (Mixture, _through_mixture),
)


def _only_asked(distribution: Distribution, y: Tensor, asked: Tensor) -> tuple[Distribution, Tensor]:
    shape = torch.broadcast_shapes(distribution.batch_shape, y.shape, asked.shape)
    return without_dropped(distribution, y.expand(shape), asked.expand(shape))


def _through_transforms(distribution: Distribution, is_upper: Tensor, y: Tensor, asked: Tensor) -> Tensor:
    """The base's own tails have every gradient, which its `cdf` may lack."""
    safe, y = _only_asked(distribution, y, asked)
    low, high = law_of(safe, y.device).bounds()
    is_below, is_above = y <= low, y >= high
    is_inside = asked & ~is_below & ~is_above
    base, transforms = cast(Any, monotone_steps(safe))
    x, is_upper_of_base = harmless_target(safe, y, is_inside), is_upper
    for transform in reversed(transforms):
        x = transform.inv(torch.where(is_inside, x, x.detach()))  # A stand-in may overflow in any step.
        is_upper_of_base = is_upper_of_base != (transform.sign < 0)
    losses = tail_losses(base, is_upper_of_base, x, asked)
    return -_at_the_ends(-losses, is_upper, asked & is_below, asked & is_above)


def _by_law(distribution: Distribution, is_upper: Tensor, y: Tensor, asked: Tensor) -> Tensor:
    safe, y = _only_asked(distribution, y, asked)
    law = law_of(safe, y.device)
    share = torch.where(is_upper, law.before(y, upper=True), law.tail(y))
    is_lost = share < torch.finfo(share.dtype).tiny  # It has too few digits left.
    return torch.where(asked & is_lost, math.inf, -torch.where(asked & ~is_lost, share, 1).log())


@disable_dynamo
def _by_fraction(distribution: FusedDistribution, is_upper: Tensor, y: Tensor, asked: Tensor) -> Tensor:
    """It is costly, so it is computed only for the elements that are asked for."""
    parameters = _own(distribution, y)
    asked, is_upper, y, *raws = torch.broadcast_tensors(asked, is_upper, y, *[x.raw for x in parameters])
    parameters = [Parameter(raw[asked], x.link, x.floor) for raw, x in zip(raws, parameters, strict=True)]

    def density(at: Tensor) -> Tensor:
        return -_composer(at).of_family(distribution.family, parameters, at, None)

    log_tails = _LOG_TAILS[distribution.family](density, is_upper[asked], y[asked], *parameters)
    return y.new_zeros(y.shape).masked_scatter(asked, -log_tails)


def _log_beta_tail(
    log_front: Tensor, a: Tensor, b: Tensor, x: Tensor, rest: Tensor, is_upper: Tensor
) -> Tensor:
    """Of I(x; a, b), or of 1 - I where `is_upper`. `rest` is 1 - x, and the front is x^a rest^b / B(a, b)."""
    is_lower, log_fraction = _log_fraction(a, b, x, rest)
    return _or_complement(log_front - log_fraction, is_lower == is_upper)


def _log_fraction(a: Tensor, b: Tensor, x: Tensor, rest: Tensor) -> tuple[Tensor, Tensor]:
    """Where it is that of I, and not that of 1 - I, and its logarithm."""
    is_lower = beta_fraction.converges_quickly(a, b, x, rest)
    swapped = [torch.where(is_lower, *pair) for pair in ((a, b), (b, a), (x, rest), (rest, x))]
    return is_lower, beta_fraction.fraction(*swapped).log()


def _or_complement(log_share: Tensor, where: Tensor) -> Tensor:
    return torch.where(where, (-torch.where(where, log_share, -1).exp()).log1p(), log_share)


def _shares(first: Tensor, second: Tensor | float) -> tuple[Tensor, Tensor]:
    return first / (first + second), second / (first + second)


def _at_the_ends(
    log_tail: Tensor, is_upper: Tensor, is_below: Tensor, is_above: Tensor | None = None
) -> Tensor:
    """Where the bound is below or above all outcomes. The product keeps a bad parameter's NaN."""
    is_outside = is_below if is_above is None else is_below | is_above
    return torch.where(
        is_outside, log_tail.detach() * 0 + (is_below == is_upper).to(log_tail.dtype).log(), log_tail
    )


def _gamma(
    density: _Density, is_upper: Tensor, y: Tensor, concentration: Parameter, rate: Parameter
) -> Tensor:
    inside = torch.where(y <= 0, 1, y)
    shares = _shares(rate.times(inside), _LIMIT)
    log_tail = _log_beta_tail(
        density(inside) + inside.log(), concentration.value, torch.full_like(y, _LIMIT), *shares, is_upper
    )
    return _at_the_ends(log_tail, is_upper, y <= 0)


def _beta(density: _Density, is_upper: Tensor, y: Tensor, a: Parameter, b: Parameter) -> Tensor:
    inside = torch.where((y <= 0) | (y >= 1), 0.5, y)
    log_front = density(inside) + inside.log() + (-inside).log1p()
    return _at_the_ends(
        _log_beta_tail(log_front, a.value, b.value, inside, 1 - inside, is_upper), is_upper, y <= 0, y >= 1
    )


def _counts(density: _Density, is_upper: Tensor, y: Tensor, mean: Tensor, concentration: Tensor) -> Tensor:
    """P(Y >= n) is I(mean / (mean + concentration); n, concentration)."""
    first = torch.where(is_upper, y.detach().ceil(), y.detach().floor() + 1)  # Of the upper of the two tails.
    n = first.clamp(min=1)
    log_tail = _log_beta_tail(
        density(n) + n.log(), n, concentration, *_shares(mean, concentration), ~is_upper
    )
    return _at_the_ends(log_tail, is_upper, first <= 0)


def _poisson(density: _Density, is_upper: Tensor, y: Tensor, rate: Parameter, exposure: Parameter) -> Tensor:
    return _counts(density, is_upper, y, product(rate, exposure), torch.full_like(y, _LIMIT))


def _negative_binomial(
    density: _Density,
    is_upper: Tensor,
    y: Tensor,
    mean: Parameter,
    concentration: Parameter,
    exposure: Parameter,
) -> Tensor:
    return _counts(density, is_upper, y, product(mean, exposure), concentration.value)


def _student_t(
    density: _Density, is_upper: Tensor, y: Tensor, df: Parameter, loc: Parameter, scale: Parameter
) -> Tensor:
    """P(|Z| > z) is I(df / (df + z^2); df / 2, 1 / 2), whose front is z times Z's density."""
    z = scale.dividing(torch.where(is_upper, y - loc.value, loc.value - y))
    is_far, log_fraction = _log_fraction(df.value / 2, torch.full_like(y, 0.5), *_shares(df.value, z * z))
    log_ratio = density(y) + scale.log() - log_fraction
    # Near the centre z keeps its sign, since |z| has no derivative at 0.
    near = (-torch.where(is_far, 0, z) * log_ratio.exp()).log1p() - math.log(2)
    far = log_ratio + (torch.where(is_far, z, 1).abs() / 2).log()
    return torch.where(is_far, _or_complement(far, is_far & (z < 0)), near)


_LOG_TAILS: dict[str, Callable[..., Tensor]] = {
    "gamma": _gamma,
    "beta": _beta,
    "poisson": _poisson,
    "negative_binomial": _negative_binomial,
    "student_t": _student_t,
}
