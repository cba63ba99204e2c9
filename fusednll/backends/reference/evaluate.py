"""Links, masks, weights, domain checks and reductions around the textbook formulas."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fusednll.backends.reference.formulas import FORMULAS
from fusednll.backends.reference.parameter import Parameter
from fusednll.backends.reference.report import report
from fusednll.core.call import Call, Gradients, Operands
from fusednll.families import FAMILIES


def evaluate(call: Call, operands: Operands, dtype: torch.dtype = torch.float64) -> Tensor:
    """Computes the elements in `dtype`, and their sum in the widest type that the device has."""
    family = FAMILIES[call.family]
    count = len(family.inputs)
    device = next(operand.device for operand in operands if isinstance(operand, Tensor))
    widest = torch.float32 if device.type == "mps" else torch.float64
    dtype = min(dtype, widest, key=lambda each: each.itemsize)
    inputs = as_tensors(operands[:count], dtype, device)
    mask, weight, total = [x if isinstance(x, Tensor) else None for x in operands[count:] or (None,) * 3]
    links = call.links or ("identity",) * (count - 1)
    floors = call.floors or (0.0,) * (count - 1)

    # Dropped elements are replaced before any arithmetic, or their NaNs would reach the gradients.
    kept = kept_elements(inputs[-1] if call.ignore_nan else None, mask, weight)
    factor = torch.ones((), dtype=dtype, device=device) if weight is None else weight.to(dtype)
    if kept is not None:
        inputs = [
            torch.where(kept, x, family.stand_ins[name])
            for name, x in zip(family.inputs, inputs, strict=True)
        ]
        factor = torch.where(kept, factor, 0)

    bounded = {
        name: value
        for name, value, link, operand in zip(family.inputs, inputs, (*links, "identity"), operands)  # noqa: B905
        if name in family.domains and link == "identity" and operand is not None
    }
    if weight is not None:
        bounded["weight"] = factor
    for name, value in bounded.items():
        factor = torch.where(family.domains[name].excludes(value), math.nan, factor)
    if family.finite_inputs:
        for value in inputs:
            factor = factor + value.detach() * 0

    parameters = [Parameter(inputs[i], links[i], floors[i]) for i in range(count - 1)]
    loss = FORMULAS[call.family](call, *parameters, inputs[-1]) * factor
    if kept is not None:
        loss = torch.where(kept, loss, 0)
    # vmap cannot do arithmetic on an empty batch of scalars. Elsewhere the views would only cost time.
    padded = torch._C._are_functorch_transforms_active()
    if isinstance(operands[-1], float) and len(operands) > count:  # A number as the total weight.
        loss = loss / operands[-1]
    loss = _reduce(call, loss.to(widest), total, padded).to(call.dtype)

    if bounded and not call.quiet:
        # Adding the operator's zero keeps a compiler from discarding it.
        loss = loss + _report_outsiders(call, bounded).to(call.dtype)
    return loss.squeeze(0) if padded else loss


def as_tensors(operands: Operands, dtype: torch.dtype, device: torch.device | None) -> list[Tensor]:
    """An operand that was left out is 1."""
    return [
        x.to(dtype)
        if isinstance(x, Tensor)
        else torch.full((), 1.0 if x is None else x, dtype=dtype, device=device)
        for x in operands
    ]


def _report_outsiders(call: Call, bounded: dict[str, Tensor]) -> Tensor:
    family = FAMILIES[call.family]
    culprit: Any = 0
    for number, name in enumerate(reversed(list(bounded)), 1):
        outside = family.domains[name].excludes(bounded[name])
        if not family.drop_in:
            outside = outside & (bounded[name].abs() < math.inf)
        culprit = torch.where(outside.any(), number, culprit)
    return report(culprit, call.family, " ".join(bounded))


def kept_elements(target: Tensor | None, mask: Tensor | None, weight: Tensor | None) -> Tensor | None:
    """Where the target is not NaN, the mask holds and the weight is not 0. None if none is given."""
    kept = mask
    for condition in (None if target is None else target == target, None if weight is None else weight != 0):
        if condition is not None:
            kept = condition if kept is None else kept & condition
    return kept


def _reduce(call: Call, loss: Tensor, total: Tensor | None, padded: bool) -> Tensor:
    """If `padded`, the result has a leading dimension of 1."""
    if call.reduction == "none":
        return loss.unsqueeze(0) if padded else loss
    dims = [dim for dim in range(-loss.ndim, 0) if call.dims is None or dim in call.dims]
    summed = loss.sum(dims) if dims else loss
    if padded:
        summed, total = summed.unsqueeze(0), None if total is None else total.unsqueeze(0)
    if total is not None:
        return summed / torch.where(total == 0, 1, total)
    if call.reduction == "sum":
        return summed
    count: Any = math.prod([loss.shape[dim] for dim in dims])
    if not FAMILIES[call.family].drop_in:
        count = torch.sym_max(count, 1)
    return summed / count


def gradients(
    call: Call,
    arguments: Operands,
    upstream: Tensor,
    needed: Sequence[bool],
    to_operands: Callable[[Operands], Operands] = tuple,
) -> Gradients:
    """The gradient of each needed argument, itself differentiable if grad mode is on."""
    slots = [slot for slot, need in enumerate(needed) if need]

    def loss(*values: Tensor) -> Tensor:
        replaced = list(arguments)
        for slot, value in zip(slots, values, strict=True):
            replaced[slot] = value
        return evaluate(call._replace(quiet=True), to_operands(tuple(replaced)))

    found = list(torch.func.vjp(loss, *[arguments[slot] for slot in slots])[1](upstream))
    return tuple(found.pop(0) if need else None for need in needed)
