"""A mean's denominator where it depends on the data: the kept elements' total weight."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from fusednll.backends.reference import widest_dtype
from fusednll.core.call import Call, Operands, by_name, fill_slots, spanning_tensors, with_views
from fusednll.core.shapes import covering, is_same

ComputeLoss: TypeAlias = Callable[[Call, Operands], Tensor]


def lacks_denominator(call: Call, operands: Operands) -> bool:
    named = by_name(call, operands)
    drops = call.ignore_nan or named["mask"] is not None or named["weight"] is not None
    return call.reduction == "mean" and drops and named["denominator"] is None


def with_denominator(
    call: Call, operands: Operands, compute: ComputeLoss, group: Any = None
) -> tuple[Call, Operands]:
    """The same mean, as a sum with a denominator. With a `group`, that is the average of its ranks' own."""
    total = _total_weight(call, with_views(call.packing, operands), compute)
    if group is not None:
        # Always one type, since a rank whose log_prob has raised cannot know the type of the others' losses.
        total = total.double()
        torch.distributed.all_reduce(total, group=group)
        total = total / torch.distributed.get_world_size(group)
    named = {**by_name(call, operands), "denominator": total}
    return call._replace(reduction="sum"), tuple(named.values())


def _total_weight(call: Call, operands: Operands, compute: ComputeLoss) -> Tensor:
    """Reads only what decides it, once, however far that is broadcast."""
    named: dict[str, Any] = by_name(call, operands)
    every = [x.shape for x in spanning_tensors(call, operands)]
    # A mixture's loc may be (K,) and its target (N, 1).
    shape = covering(every) or torch.broadcast_shapes(*every)
    mask, weight, device = named["mask"], named["weight"], named["target"].device
    target = named["target"].detach() if call.ignore_nan else None
    shapes = [x.shape for x in (target, mask, weight) if x is not None]
    repeats: Any = 1
    if not any(is_same(own, shape) for own in shapes):
        for dim in call.dims or range(-len(shape), 0):
            if dim != call.event and all(len(own) < -dim or own[dim] == 1 for own in shapes):
                repeats = repeats * shape[dim]
    if not shapes:
        return torch.full((), repeats, dtype=call.dtype, device=device)

    # Weights that fit float32 can have a sum that does not.
    dtype = call.dtype if weight is None else widest_dtype(device)
    # The loss itself reports a bad weight. Raising before an all-reduce would leave the other ranks waiting.
    summing = Call(
        "given", dtype, "sum", "exact", dims=call.summed_dims, ignore_nan=call.ignore_nan, reports=False
    )
    if _is_symbolic(repeats):
        return compute(summing, fill_slots("given", (1.0, target), mask=mask, weight=weight)) * repeats
    return compute(summing, fill_slots("given", (float(repeats), target), mask=mask, weight=weight))


def _is_symbolic(size: Any) -> bool:
    if not torch.compiler.is_dynamo_compiling():
        return not isinstance(size, int)
    from torch.fx.experimental.symbolic_shapes import has_static_value  # Slow to import.

    return not has_static_value(size)
