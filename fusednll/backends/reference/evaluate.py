"""Links, masks, weights, domain checks and reductions around each family's loss in formulas.py."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fusednll.backends.reference import idle, rows
from fusednll.backends.reference.formulas import FORMULAS
from fusednll.backends.reference.parameter import Parameter
from fusednll.backends.reference.programs import Composer
from fusednll.backends.reference.report import report_outsiders
from fusednll.core.call import Call, Operand, Operands, by_name, fill_slots, unpacked
from fusednll.core.internals import are_transforms_active
from fusednll.families import FAMILIES
from fusednll.programs import Program


def evaluate(call: Call, operands: Operands, dtype: torch.dtype = torch.float64) -> Tensor:
    """Computes the elements in `dtype`, and their sum in the widest type that the device has."""
    family = FAMILIES[call.family]
    call, operands = unpacked(call, operands)
    named: dict[str, Any] = by_name(call, operands)
    device = next(operand.device for operand in operands if isinstance(operand, Tensor))
    widest = widest_dtype(device)
    dtype = min(dtype, widest, key=lambda each: each.itemsize)
    if isinstance(family, Program):
        return _evaluate_program(call, named, dtype, device)
    values = dict(
        zip(family.inputs, as_tensors([named[x] for x in family.inputs], dtype, device), strict=True)
    )
    weight, token = named["weight"], None
    differentiated = [] if family.drop_in else [x for x in family.inputs if idle.needs_guard(named[x])]
    if differentiated:
        others = [x for x in (named["mask"], weight) if x is not None]
        values, token = idle.enter(values, differentiated, others)

    # Dropped elements are replaced before any arithmetic, or their NaNs would reach the gradients.
    kept = kept_elements(values["target"] if call.ignore_nan else None, named["mask"], weight)
    factor = torch.ones((), dtype=dtype, device=device) if weight is None else weight.to(dtype)
    if kept is not None:
        values = {name: torch.where(kept, x, family.stand_ins[name]) for name, x in values.items()}
        factor = torch.where(kept, factor, 0)

    bounded = {name: factor if name == "weight" else values[name] for name in bounded_slots(call, operands)}
    for name, value in bounded.items():
        factor = torch.where(family.domains[name].excludes(value), math.nan, factor)
    if family.finite_inputs:
        for value in values.values():
            factor = factor + value.detach() * 0

    links = call.links or ("identity",) * len(family.parameters)
    floors = call.floors or (0.0,) * len(family.parameters)
    parameters = [Parameter(values[name], links[i], floors[i]) for i, name in enumerate(family.parameters)]
    loss = FORMULAS[call.family](call, *parameters, values["target"]) * factor
    if kept is not None:
        loss = torch.where(kept, loss, 0)
    if token is not None:
        loss = idle.leave(loss, token)
    # vmap cannot do arithmetic on an empty batch of scalars. Elsewhere the views would only cost time.
    padded = are_transforms_active()
    loss = _reduce(call, (-loss if call.negated else loss).to(widest), named["denominator"], padded).to(
        call.dtype
    )

    if bounded and call.reports:
        # Adding the operator's zero keeps a compiler from discarding it.
        loss = loss + report_outsiders(call.family, bounded).to(call.dtype)
    return loss.squeeze(0) if padded else loss


def _evaluate_program(call: Call, named: dict[str, Any], dtype: torch.dtype, device: torch.device) -> Tensor:
    family = FAMILIES[call.family]
    *raws, y = as_tensors([named[x] for x in family.inputs], dtype, device)
    links = list(call.links or ("identity",) * len(raws))
    floors = call.floors or (0.0,) * len(raws)
    word, _, inner = call.family.partition(".")
    if word.startswith("softmax"):
        assert call.along is not None
        slot = int(word.removeprefix("softmax"))
        operands, links[slot] = list(named.values()), "exp"
        operands[slot] = rows.log_softmax(rows.along(raws[slot], call.along, [*raws, y]), call.along)
        linked = call._replace(family=inner, links=tuple(links), floors=floors, along=None)
        return evaluate(linked, tuple(operands), dtype)

    kept = kept_elements(y if call.ignore_nan else None, named["mask"], named["weight"])
    parameters = [Parameter(*each) for each in zip(raws, links, floors, strict=True)]
    losses = Composer(call, evaluate).losses(call.family, parameters, y, kept)
    given = Call("given", call.dtype, call.reduction, "exact", negated=call.negated, reports=call.reports)
    if call.event is not None and call.reduction == "none":
        given = given._replace(reduction="sum")
    frame = {"mask": kept, "weight": named["weight"], "denominator": named["denominator"]}
    return evaluate(
        given._replace(dims=call.summed_dims), fill_slots("given", (losses, None), **frame), dtype
    )


def widest_dtype(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


def bounded_slots(call: Call, operands: Operands) -> list[str]:
    """Those whose values have a domain to keep to."""
    family = FAMILIES[call.family]
    linked = [name for name, link in zip(family.parameters, call.links, strict=False) if link != "identity"]
    filled = [name for name, x in by_name(call, operands).items() if x is not None]
    return [name for name in filled if name in family.domains and name not in linked]


def as_tensors(operands: Sequence[Operand], dtype: torch.dtype, device: torch.device | None) -> list[Tensor]:
    """An operand that was left out is 1."""
    return [
        x.to(dtype)
        if isinstance(x, Tensor)
        else torch.full((), 1.0 if x is None else x, dtype=dtype, device=device)
        for x in operands
    ]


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
    if not FAMILIES[call.family].drop_in:  # Under jit.trace, sizes are tensors.
        count = count.clamp(min=1) if isinstance(count, Tensor) else torch.sym_max(count, 1)
    return summed / count


def gradients(call: Call, operands: Operands, slots: Sequence[int], upstream: Tensor) -> tuple[Tensor, ...]:
    """The gradient for each of the slots, itself differentiable if grad mode is on."""

    def loss(*values: Tensor) -> Tensor:
        replaced = list(operands)
        for slot, value in zip(slots, values, strict=True):
            replaced[slot] = value
        return evaluate(call._replace(reports=False), tuple(replaced))

    return torch.func.vjp(loss, *[operands[slot] for slot in slots])[1](upstream)
