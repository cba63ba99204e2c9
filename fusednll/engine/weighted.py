"""Turns a fused distribution and `nll`'s options into a described call, checking them on the way."""

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fusednll.core.arguments import as_number, require_reduction, require_tensor
from fusednll.core.call import Call, Operand, Operands, operand_names
from fusednll.core.shapes import fits
from fusednll.engine.route import evaluate

if TYPE_CHECKING:
    from fusednll.distributions.base import FusedDistribution


def weighted_loss(
    distribution: "FusedDistribution",
    target: Tensor,
    mask: Tensor | None,
    weight: Tensor | None,
    ignore_nan: bool,
    dim: int | Sequence[int] | None,
    reduction: str,
    constant: str,
    beta: float,
    group: Any,
    total: Operand = None,
) -> Tensor:
    """`total` divides an unreduced loss. `log_prob` passes -1, which saves it a pass to change the sign."""
    family = distribution.family
    require_tensor(target, "target")
    require_reduction(reduction)
    if constant != "exact" or type(beta) is not float or beta != 0:
        beta = _check_family_options(family, constant, beta)
    if group is not None and (reduction != "mean" or dim is not None):
        raise ValueError("group needs reduction='mean' and dim=None")

    inputs = (*distribution.operands, target)
    shape, dtype = _elementwise_type(family, inputs)
    if mask is not None or weight is not None:
        check_mask_and_weight(mask, weight, shape)
        if weight is not None and weight.dtype is torch.float64:
            dtype = torch.float64
    dims = None if dim is None else _negative_dims(dim, len(shape), reduction)
    ignore_nan = bool(ignore_nan) and target.is_floating_point()

    if reduction == "mean" and (mask is not None or weight is not None or ignore_nan or group is not None):
        total = _total_weight(target, mask, weight, ignore_nan, shape, dims, dtype, group)
        reduction = "sum"
    call = Call(
        family, dtype, reduction, constant, beta, dims, distribution.links, distribution.floors, ignore_nan
    )
    if mask is not None or weight is not None or total is not None:
        inputs = (*inputs, mask, weight, total)
    return evaluate(call, inputs, distribution.packing, distribution.head)


def _check_family_options(family: str, constant: str, beta: float) -> float:
    if constant not in ("exact", "drop", "stirling"):
        raise ValueError(f"constant must be 'exact', 'drop' or 'stirling', not {constant!r}")
    if constant == "stirling" and family != "poisson":
        raise ValueError("constant='stirling' is for Poisson only")
    beta = as_number(beta, "beta")
    if beta != 0 and not family.startswith("normal"):
        raise ValueError("beta is for Normal only")
    if not 0 <= beta < math.inf:
        raise ValueError(f"beta must be finite and non-negative, not {beta}")
    return beta


def _elementwise_type(family: str, inputs: Operands) -> tuple[torch.Size, torch.dtype]:
    """The shape is one of the inputs' own, so that (N, 1) against (N,) never becomes an N x N loss."""
    shapes, dtype = [], torch.float32
    for slot, x in enumerate(inputs):
        if isinstance(x, Tensor):
            shapes.append(x.shape)
            own = x.dtype
            if own is torch.float64:
                dtype = own
            elif own.is_complex:
                raise TypeError(f"{operand_names(family)[slot]} must be real, not {own}")
    for candidate in reversed(shapes):
        for shape in shapes:
            if not fits(shape, candidate):
                break
        else:
            return candidate, dtype
    names = operand_names(family)
    found = ", ".join(
        f"{names[slot]} {tuple(x.shape)}" for slot, x in enumerate(inputs) if isinstance(x, Tensor)
    )
    raise ValueError(
        f"the target or a parameter must have the shape that the others broadcast to, but got {found}"
    )


def check_mask_and_weight(mask: Tensor | None, weight: Tensor | None, shape: torch.Size) -> None:
    for name, x in (("mask", mask), ("weight", weight)):
        if x is not None:
            require_tensor(x, name)
            if not fits(x.shape, shape):
                raise ValueError(
                    f"{name} of shape {tuple(x.shape)} does not broadcast to the loss's {tuple(shape)}"
                )
    if mask is not None and mask.dtype is not torch.bool:
        raise TypeError(f"mask must be bool, not {mask.dtype}; pass fractional values as weight")
    if weight is not None:
        if weight.is_complex():
            raise TypeError(f"weight must be real, not {weight.dtype}")
        if weight.requires_grad:
            raise ValueError("weight gets no gradient, so it must not require one; pass weight.detach()")


def _negative_dims(dim: int | Sequence[int], rank: int, reduction: str) -> tuple[int, ...]:
    if reduction == "none":
        raise ValueError("dim has no meaning with reduction='none'")
    try:
        given = [operator.index(each) for each in (dim if isinstance(dim, tuple | list) else (dim,))]  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"dim must be an int or a tuple of ints, not {dim!r}") from None
    dims = sorted([each - rank if each >= 0 else each for each in given])
    if not dims or dims[0] < -rank or dims[-1] >= 0 or len(set(dims)) < len(dims):
        raise ValueError(f"dim must name distinct dimensions of a {rank}-dimensional loss, not {dim!r}")
    return tuple(dims)


def _total_weight(
    target: Tensor,
    mask: Tensor | None,
    weight: Tensor | None,
    ignore_nan: bool,
    shape: torch.Size,
    dims: tuple[int, ...] | None,
    dtype: torch.dtype,
    group: Any,
) -> Tensor:
    """A mean's denominator. It reads only what decides it, once, however far that is broadcast."""
    checked_target = target.detach() if ignore_nan else None
    shapes = [x.shape for x in (checked_target, mask, weight) if x is not None]
    repeats: Any = 1
    if shape not in shapes:
        for dim in dims or range(-len(shape), 0):
            if all(len(own) < -dim or own[dim] == 1 for own in shapes):
                repeats = repeats * shape[dim]

    if not shapes:
        total = torch.full((), repeats, dtype=dtype, device=target.device)
    else:
        # Quiet, because raising before the all-reduce would leave the other ranks waiting in it.
        call = Call("given", dtype, "sum", "exact", 0.0, dims, (), (), ignore_nan, True)
        if torch.compiler.is_compiling():  # `repeats` may be symbolic.
            total = evaluate(call, (1.0, checked_target, mask, weight, None)) * repeats
        else:
            total = evaluate(call, (float(repeats), checked_target, mask, weight, None))
    if group is not None:
        # Always one type, since a rank whose log_prob has raised cannot know the type of the others' losses.
        shared = total.double()
        torch.distributed.all_reduce(shared, group=group)
        total = (shared / torch.distributed.get_world_size(group)).to(dtype)
    return total
