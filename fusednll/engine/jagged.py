"""Jagged nested tensors: the kernels run on their values, where the samples lie end to end."""

from typing import Any

import torch
from torch import Tensor

from fusednll.core.call import Call, Operand, Operands, by_name, fill_slots, spanning_tensors, unpacked
from fusednll.engine.denominator import ComputeLoss


def is_jagged(operand: Operand) -> bool:
    return isinstance(operand, Tensor) and operand.layout is torch.jagged


def jagged_loss(call: Call, operands: Operands, compute: ComputeLoss) -> Tensor:
    call, operands = unpacked(call, operands)
    like: Any = max([x for x in operands if is_jagged(x)], key=lambda x: x.ndim)  # type: ignore[union-attr]
    # Dimensions count from the end, so the values, which lack only the batch's, number them alike.
    batch = -like.ndim
    ragged = next(dim for dim in range(batch, 0) if _is_ragged(like, dim))
    if call.along in (batch, ragged):
        raise ValueError(
            "dim cannot name a jagged tensor's batch or ragged dimension as the one to normalise"
        )
    lengths = like.offsets().diff() if like.lengths() is None else like.lengths()
    offsets = like.offsets() if like.lengths() is None else torch.nn.functional.pad(lengths.cumsum(0), (1, 0))

    def values(x: Any) -> Operand:
        if is_jagged(x):
            return x.values() if x.lengths() is None else torch.cat(x.unbind(), ragged)
        if not isinstance(x, Tensor) or x.ndim < like.ndim:
            return x
        if x.ndim > like.ndim:
            raise ValueError(
                f"a dense tensor of shape {tuple(x.shape)} has more dimensions than the jagged ones"
            )
        rows = x if len(x) == 1 else x.repeat_interleave(lengths, 0).transpose(0, ragged)
        return rows.squeeze(0)

    flat = tuple([values(x) for x in operands])
    dims = call.summed_dims
    if dims is None:
        return compute(call, flat)
    others = tuple([dim for dim in dims if dim not in (batch, ragged)])
    axis = ragged - batch - 1 - len([dim for dim in others if dim < ragged])  # The ragged one, in the result.
    if batch in dims:
        if ragged not in dims:
            raise ValueError("dim cannot name a jagged tensor's batch dimension without its ragged one")
        return compute(call._replace(dims=dims[1:]), flat)
    if ragged not in dims:
        return torch.nested.nested_tensor_from_jagged(compute(call, flat), offsets, jagged_dim=axis + 1)

    def sum_samples(call: Call, operands: Operands) -> Tensor:
        partial = call._replace(reduction="sum" if others else "none", dims=others or None)
        return torch.segment_reduce(compute(partial, operands).movedim(axis, 0), "sum", offsets=offsets)

    sums = sum_samples(call, flat)
    if call.reduction == "sum":
        return sums
    named: dict[str, Any] = by_name(call, flat)
    shape = list(torch.broadcast_shapes(*[x.shape for x in spanning_tensors(call, flat)]))
    if call.event is not None:
        shape[call.event] = 1
    counting = Call("given", torch.float64, "sum", "exact", ignore_nan=call.ignore_nan, reports=False)
    target = named["target"].detach() if call.ignore_nan else named["target"].new_zeros(())
    inputs = (1.0, target.expand(shape))
    totals = sum_samples(counting, fill_slots("given", inputs, mask=named["mask"], weight=named["weight"]))
    return (sums / torch.where(totals == 0, 1, totals)).to(call.dtype)


def _is_ragged(x: Tensor, dim: int) -> bool:
    size: Any = x.shape[dim]
    return isinstance(size, torch.SymInt) and size.node.is_nested_int()
