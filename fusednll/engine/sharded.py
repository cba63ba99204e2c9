"""DTensor operands: the kernels run on each shard, and the shards' sums are added."""

import math
from typing import Any

import torch
from torch import Tensor

from fusednll.core.call import Call, Operand, Operands, by_name, spanning_tensors, with_views
from fusednll.engine.denominator import ComputeLoss
from fusednll.families import FAMILIES


def is_sharded(operand: Operand) -> bool:
    """Told without importing torch.distributed.tensor, which is slow."""
    return hasattr(operand, "placements")


def sharded_loss(call: Call, operands: Operands, compute_locally: ComputeLoss) -> Tensor:
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    views = with_views(call.packing, operands)
    spanning = spanning_tensors(call, views)
    distributed = [x for x in spanning if isinstance(x, DTensor)]
    mesh, shape = distributed[0].device_mesh, torch.broadcast_shapes(*[x.shape for x in spanning])

    # Dimensions count from the end. Along each axis of the mesh, the first operand that is cut decides.
    every = list(range(-len(shape), 0))
    summed = call.summed_dims
    reduced = [dim for dim in every if summed is None or dim in summed]
    kept = [dim for dim in every if dim not in reduced]
    cuts = [_first_cut(distributed, axis, call.along) for axis in range(mesh.ndim)]

    def placements(own_shape: torch.Size, dims: list[int], otherwise: Any) -> list[Any]:
        """For a tensor whose dimensions are the last of `dims`. `otherwise` is for the cuts that it lacks."""
        own = dims[len(dims) - len(own_shape) :]
        return [
            Replicate()
            if cut is None
            else Shard(own.index(cut))
            if cut in own and own_shape[own.index(cut)] != 1
            else otherwise
            for cut in cuts
        ]

    def localise(name: str, x: Operand) -> Operand:
        if not isinstance(x, Tensor):
            return x
        if not isinstance(x, DTensor):
            if x.ndim > 0 and name != "denominator":
                raise RuntimeError(f"{name} must be a DTensor, as other operands are")
            x = DTensor.from_local(x.to(mesh.device_type), mesh, [Replicate()] * mesh.ndim)
        dims = kept if name == "denominator" else every
        x = x.redistribute(mesh, placements(x.shape, dims, Replicate()))
        return x.to_local(grad_placements=placements(x.shape, dims, Partial()))

    def is_cut_with_head(part: Any, head: Any) -> bool:
        """Whether its shard, and its gradient's, is the same part of the head's shard."""
        return (
            isinstance(part, DTensor)
            and list(part.placements) == placements(part.shape, every, None)
            and [x.is_shard() for x in part.placements] == [not x.is_replicate() for x in head.placements]
        )

    def combine(local: Tensor) -> Tensor:
        own_shape = torch.Size([shape[dim] for dim in kept])
        strides = tuple([math.prod(own_shape[dim + 1 :]) for dim in range(len(kept))])
        return DTensor.from_local(
            local.contiguous(), mesh, placements(own_shape, kept, Partial()), shape=own_shape, stride=strides
        ).redistribute(mesh, placements(own_shape, kept, Replicate()))

    local_call = call
    parts = [] if call.packing is None else call.packing.slots
    head: Any = operands[parts[0]] if parts else None
    if parts and all(is_cut_with_head(views[slot], head) for slot in parts):
        head = head.to_local()
    else:
        local_call, parts = call._replace(packing=None), []
    named = enumerate(by_name(call, views).items())
    shards = tuple([head if slot in parts else localise(name, x) for slot, (name, x) in named])

    if call.reduction != "none":  # A shard's sum may not fit a half type even though the mean does.
        wider = torch.promote_types(call.dtype, torch.float32)
        local_call = local_call._replace(reduction="sum", dtype=wider)
    try:
        local = compute_locally(local_call, shards)
    except ValueError:  # A bad value. The other ranks are waiting for this one's sum, so they get its NaN.
        combine(compute_locally(local_call._replace(reports=False), shards))
        raise
    loss = combine(local)
    if call.reduction == "mean":
        count = math.prod([shape[dim] for dim in reduced if dim != call.event])
        return (loss / (count if FAMILIES[call.family].drop_in else max(count, 1))).to(call.dtype)
    return loss.to(call.dtype)


def _first_cut(tensors: list[Any], axis: int, along: int | None) -> int | None:
    """Rows that are normalised must be whole on each rank, so a cut through them is undone."""
    for x in tensors:
        placement = x.placements[axis]
        if placement.is_shard() and x.shape[placement.dim] != 1 and placement.dim - x.ndim != along:
            return placement.dim - x.ndim
    return None
