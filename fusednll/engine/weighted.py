"""Turns a fused distribution and `nll`'s options into a Call, checking them on the way."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from fusednll.core.arguments import as_number, require_reduction, require_tensor
from fusednll.core.call import Call, Operands, Packing, event_dim, fill_slots, with_views
from fusednll.core.shapes import broadcasts, covering, fits, without_dim
from fusednll.engine.denominator import with_denominator
from fusednll.engine.eager import native_loss
from fusednll.engine.jagged import is_jagged, jagged_loss
from fusednll.engine.opaque import may_be_opaque, opaque_loss
from fusednll.engine.operands import dense
from fusednll.engine.route import compute_loss
from fusednll.families import FAMILIES, Family


class Options(NamedTuple):
    """`nll`'s arguments that are not tensors, as they were passed."""

    ignore_nan: bool = False
    dim: int | Sequence[int] | None = None
    reduction: str = "mean"
    constant: str = "exact"
    beta: float = 0.0
    group: Any = None
    as_log_prob: bool = False  # Changes the sign, and lets the target and the parameters broadcast freely.


class Fusable(Protocol):
    @property
    def family(self) -> str: ...
    @property
    def links(self) -> tuple[str, ...]: ...
    @property
    def floors(self) -> tuple[float, ...]: ...
    @property
    def along(self) -> int | None: ...

    def operands_for_loss(self) -> tuple[Operands, Packing | None]: ...


def weighted_loss(
    distribution: Fusable, target: Tensor, mask: Tensor | None, weight: Tensor | None, options: Options
) -> Tensor:
    parameters, packing = distribution.operands_for_loss()
    key = distribution.family, distribution.links, distribution.floors, distribution.along, options
    if options.group is None:
        if is_dynamo_compiling():
            fields = {"form": key[:-1], "packing": packing and (*packing,), "options": (*options,)}
            loss = opaque_loss("_loss_from_fields", (*parameters, target, mask, weight), fields)
        else:
            loss = native_loss(key, None, packing, *parameters, target, mask, weight)
        if loss is not None:
            return loss

    inputs, mask, weight = tuple([dense(x) for x in (*parameters, target)]), dense(mask), dense(weight)
    call = _describe(distribution, inputs, packing, mask, weight, options)
    operands = fill_slots(call.family, inputs, mask=mask, weight=weight)
    if any(is_jagged(x) for x in operands):
        return jagged_loss(call, operands, partial(_loss_in_group, group=options.group))
    return _loss_in_group(call, operands, options.group, key)


class _Fields(NamedTuple):
    family: str
    links: tuple[str, ...]
    floors: tuple[float, ...]
    along: int | None
    parameters: Operands
    packing: Packing | None

    def operands_for_loss(self) -> tuple[Operands, Packing | None]:
        return self.parameters, self.packing


@may_be_opaque
def _loss_from_fields(*operands: Any, form: tuple[str, Any, Any, Any], packing: Any, options: Any) -> Tensor:
    """`weighted_loss`, from the plain values that a graph can hold."""
    *parameters, target, mask, weight = operands
    fields = _Fields(*form, tuple(parameters), packing and Packing(*packing))
    return weighted_loss(fields, target, mask, weight, Options(*options))


def _loss_in_group(call: Call, operands: Operands, group: Any, key: object = None) -> Tensor:
    if group is None:
        return compute_loss(call, operands, key)
    return compute_loss(*with_denominator(call, operands, compute_loss, group))


def _describe(
    distribution: Fusable,
    inputs: Operands,
    packing: Packing | None,
    mask: Tensor | None,
    weight: Tensor | None,
    options: Options,
) -> Call:
    """It is asked once for each kind of call, so it may depend only on what known_kinds.h lists."""
    family, target = FAMILIES[distribution.family], inputs[-1]
    require_tensor(target, "value" if options.as_log_prob else "target")
    assert isinstance(target, Tensor)
    require_reduction(options.reduction)
    beta = _check_family_options(family, options.constant, options.beta)
    if options.group is not None and (options.reduction != "mean" or options.dim is not None):
        raise ValueError("group needs reduction='mean' and dim=None")

    named = zip(family.inputs, with_views(packing, inputs), strict=True)
    tensors = {name: x for name, x in named if isinstance(x, Tensor)}
    for name, x in tensors.items():
        if x.dtype.is_complex:
            raise TypeError(f"{name} must be real, not {x.dtype}")
    dims, event = None, event_dim(family.name, distribution.along)
    shapes = {name: x.shape for name, x in tensors.items()}
    if event is not None:
        _check_lengths(shapes, event)
        shapes = {name: without_dim(shape, event) for name, shape in shapes.items()}
    if options.as_log_prob:
        _check_value_shape(shapes)
    else:
        shape = _loss_shape(shapes)
        check_mask_and_weight(mask, weight, shape, event)
        if options.dim is not None:
            dims = negative_dims(options.dim, len(shape), options.reduction)
            if event is not None:
                dims = tuple([dim if dim > event else dim - 1 for dim in dims])
    in_double = any(x is not None and x.dtype is torch.float64 for x in (*tensors.values(), weight))
    return Call(
        family.name,
        torch.float64 if in_double else torch.float32,
        options.reduction,
        options.constant,
        options=tuple([{"beta": beta}[name] for name in family.options]),
        dims=dims,
        links=distribution.links,
        floors=distribution.floors,
        ignore_nan=bool(options.ignore_nan) and target.is_floating_point(),
        packing=packing,
        negated=options.as_log_prob,
        along=distribution.along,
    )


def _check_family_options(family: Family, constant: str, beta: float) -> float:
    if constant not in ("exact", "drop", "stirling"):
        raise ValueError(f"constant must be 'exact', 'drop' or 'stirling', not {constant!r}")
    if constant == "stirling" and family.name.rpartition(".")[2] != "poisson":
        raise ValueError("constant='stirling' is for Poisson only")
    beta = as_number(beta, "beta")
    if beta != 0 and "beta" not in family.options:
        raise ValueError("beta is for Normal only")
    if not 0 <= beta < math.inf:
        raise ValueError(f"beta must be finite and non-negative, not {beta}")
    return beta


def _check_lengths(shapes: dict[str, torch.Size], event: int) -> None:
    lengths = {name: x[event] for name, x in shapes.items() if len(x) >= -event and x[event] != 1}
    first, *others = list(lengths.values()) or [1]
    if any(length != first for length in others):
        raise ValueError(f"the parameters must have one length at dim={event}, but have {lengths}")


def _loss_shape(shapes: dict[str, torch.Size]) -> torch.Size:
    """One of the inputs' own, so that (N, 1) against (N,) never becomes an N x N loss."""
    shape = covering(list(shapes.values()))
    if shape is None:
        found = ", ".join(f"{name} {tuple(own)}" for name, own in shapes.items())
        raise ValueError(
            f"the target or a parameter must have the shape that the others broadcast to, but got {found}"
        )
    return shape


def _check_value_shape(shapes: dict[str, torch.Size]) -> None:
    shape = shapes["target"]
    for name, other in shapes.items():
        if not broadcasts(shape, other):
            raise ValueError(f"value of shape {tuple(shape)} does not broadcast with {name}'s {tuple(other)}")


def check_mask_and_weight(
    mask: Tensor | None, weight: Tensor | None, shape: torch.Size, event: int | None = None
) -> None:
    """`shape` is the loss's. The two have a further dimension at `event`, if that is one."""
    for name, x in (("mask", mask), ("weight", weight)):
        if x is not None:
            require_tensor(x, name)
            own = x.shape if event is None else without_dim(x.shape, event)
            if not fits(own, shape):
                raise ValueError(
                    f"{name} of shape {tuple(own)} does not broadcast to the loss's {tuple(shape)}"
                )
    if mask is not None and mask.dtype is not torch.bool:
        raise TypeError(f"mask must be bool, not {mask.dtype}; pass fractional values as weight")
    if weight is not None:
        if weight.is_complex():
            raise TypeError(f"weight must be real, not {weight.dtype}")
        if weight.requires_grad and torch.is_grad_enabled():
            raise ValueError("weight gets no gradient, so it must not require one; pass weight.detach()")


def negative_dims(dim: int | Sequence[int], rank: int, reduction: str) -> tuple[int, ...]:
    if reduction == "none":
        raise ValueError("dim has no meaning with reduction='none'")
    try:
        listed = [operator.index(each) for each in (dim if isinstance(dim, tuple | list) else (dim,))]  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"dim must be an int or a tuple of ints, not {dim!r}") from None
    dims = sorted([each - rank if each >= 0 else each for each in listed])
    if not dims or dims[0] < -rank or dims[-1] >= 0 or len(set(dims)) < len(dims):
        raise ValueError(f"dim must name distinct dimensions of a {rank}-dimensional loss, not {dim!r}")
    return tuple(dims)
