"""Reads a `TransformedDistribution` as a family inside any number of `Affine`s."""

from typing import Any

import torch
from torch import Tensor
from torch import distributions as torchs
from torch.autograd.graph import get_gradient_edge
from torch.compiler import is_dynamo_compiling

from fusednll.core import internals
from fusednll.distributions import fused
from fusednll.distributions.base import Likelihood
from fusednll.distributions.from_torch import FusedForm, fused_form
from fusednll.distributions.inherited import Inherited
from fusednll.distributions.wrappers import Affine, has_atoms

_MAPPING = ("inv", "__call__", "_inv_call", "_inverse", "_call", "log_abs_det_jacobian")
_AFFINE = Inherited(torchs.AffineTransform, (*_MAPPING, "event_dim", "domain", "codomain"), ("loc", "scale"))
_EXP = Inherited(torchs.ExpTransform, _MAPPING)
_POWER = Inherited(torchs.PowerTransform, _MAPPING, ("exponent",))
_COMPOSE = Inherited(torchs.ComposeTransform, ("inv", "__call__", "log_abs_det_jacobian"), ("parts",))
_INVERSE = Inherited(internals.InverseTransform, ("inv", "__call__", "log_abs_det_jacobian"))


def read_transformed(distribution: torchs.TransformedDistribution) -> FusedForm:
    base = fused_form(distribution.base_dist)
    if isinstance(base, str):
        return base
    steps = flattened(distribution.transforms)
    if not steps:
        return base
    if not isinstance(base, Likelihood) or base.event_shape or has_atoms(base):
        return f"{type(distribution.base_dist).__name__} is transformed, but has no density for each scalar"
    if type(base) is fused.Normal and base is not distribution.base_dist and _is(steps[0], _EXP):
        if base.family == "normal_std" and base.links == ("identity", "identity"):
            base, steps = fused.LogNormal(*base.raws), steps[1:]
    elif isinstance(distribution, torchs.Weibull) and (weibull := _weibull(distribution, steps)) is not None:
        base, steps = weibull, steps[2:]
    for step in steps:
        base = _rescaled(base, step, distribution.event_shape)
        if isinstance(base, str):
            break
    return base


def _is(transform: object, inherited: Inherited) -> bool:
    return isinstance(transform, inherited.owner) and not inherited.change_in(transform)


def flattened(transforms: list[Any]) -> list[Any]:
    steps = []
    for each in transforms:
        steps += flattened(each.parts) if _is(each, _COMPOSE) else [each]
    return steps


def _rescaled(base: Likelihood, step: Any, event_shape: torch.Size) -> Likelihood | str:
    is_inverse = _is(step, _INVERSE)
    affine = step.inv if is_inverse else step
    if not isinstance(affine, torchs.AffineTransform):
        return f"{type(affine).__name__} has no kernel"
    if change := _AFFINE.change_in(affine):
        return change
    loc, scale, rank = affine.loc, affine.scale, affine.event_dim
    if not isinstance(scale, Tensor):
        if scale == 0:
            return "an AffineTransform's scale is 0"
    elif rank and scale.shape[-rank:] != event_shape[-rank:]:
        return "torch counts an AffineTransform's scale once where it is broadcast within the event"
    if not is_inverse:
        return Affine(base, loc, scale)
    if any(isinstance(x, Tensor) and (x.requires_grad or x.element_size() < 4) for x in (loc, scale)):
        # Dividing first would round a half type, and let a dropped NaN into the gradients.
        return "the inverse of an AffineTransform is fused only for constants of at least 32 bits"
    return Affine(base, -loc / scale, 1 / scale)


def _weibull(distribution: torchs.Weibull, steps: list[Any]) -> Likelihood | None:
    """Its `log_prob` reads what its constructor made: `scale * Exponential(1) ** (1 / concentration)`."""
    if len(steps) < 2 or not (_is(steps[0], _POWER) and _is(steps[1], _AFFINE)):
        return None
    power, affine, base = steps[0], steps[1], distribution.base_dist
    if type(base) is not torchs.Exponential or base.rate.requires_grad:
        return None
    if isinstance(affine.loc, Tensor) or affine.loc != 0 or affine.event_dim:
        return None
    is_traced = is_dynamo_compiling() or internals.is_watched()
    if not is_traced and type(base.rate) is Tensor and base.rate.is_cpu and base.rate.numel():
        if base.rate.min().item() != 1 or base.rate.max().item() != 1:
            return None
    elif type(distribution).__init__ is not torchs.Weibull.__init__:
        return None
    # The reciprocal is bypassed where possible, since it has no derivative at a dropped 0.
    concentration, exponent = distribution.concentration, power.exponent
    if is_traced:
        is_its_source = exponent is distribution.concentration_reciprocal
    else:
        is_its_source = _is_reciprocal_of(exponent, concentration)
    return fused.Weibull(affine.scale, concentration if is_its_source else exponent.reciprocal())


def _is_reciprocal_of(result: Tensor, x: Tensor) -> bool:
    """As far as autograd has recorded it."""
    node = result.grad_fn
    if (
        node is None
        or node.name() != "ReciprocalBackward0"
        or not (isinstance(x, Tensor) and x.requires_grad)
    ):
        return False
    return node.next_functions[0] == tuple(get_gradient_edge(x))[:2]
