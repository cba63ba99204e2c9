"""Instructions in which the threads of a warp exchange values."""

import numpy as np

from tests.simulator.faults import refuse
from tests.simulator.instructions.table import instruction
from tests.simulator.threads import WARP


def _over_warp(t, operation, value, neutral):
    """For each active thread, `operation` over the active threads of its warp."""
    lanes = t.spread(value, neutral).reshape(-1, WARP)
    return operation.reduce(lanes, axis=1, dtype=value.dtype)[t.ids // WARP]


def ballot(t, condition):
    return _over_warp(t, np.bitwise_or, condition.astype(np.uint32) << (t.ids % WARP).astype(np.uint32), 0)


@instruction("SHFL", "IDX UP DOWN BFLY")
def shuffle(t, i, in_range, out, a, b, bounds):
    lane, b, bounds = t.ids % WARP, t.u32(b) % WARP, t.u32(bounds)
    segment = bounds >> 8 & WARP - 1
    limit = lane & segment | bounds % WARP & ~segment
    (mode,) = i.modifiers
    source = {"IDX": lane & segment | b & ~segment, "UP": lane - b, "DOWN": lane + b, "BFLY": lane ^ b}[mode]
    valid = source >= limit if mode == "UP" else source <= limit
    source = np.where(valid, source, lane)
    thread = t.ids - lane + source
    refuse(~t.is_active()[thread], "divergent shuffle: lane {} is not taking part", source)
    t.write(out, t.spread(t.u32(a), 0)[thread])
    t.write(in_range, valid)


@instruction("VOTE VOTEU", "ALL ANY EQ")
def vote(t, i, *operands):
    *mask, out, condition = operands
    ayes, noes = ballot(t, t.truth(condition)), ballot(t, ~t.truth(condition))
    for register in mask:
        t.write(register, ayes)
    t.write(out, {"ALL": noes == 0, "ANY": ayes != 0, "EQ": (ayes == 0) | (noes == 0)}[i.modifiers[0]])


_REDUCTIONS = {
    "SUM": np.add,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "MIN": np.minimum,
    "MAX": np.maximum,
}


@instruction("REDUX", " ".join([*_REDUCTIONS, "S32"]))
def reduce(t, i, out, a):
    name, value = i.which(_REDUCTIONS, "AND"), t.s32(a) if i.has("S32") else t.u32(a)
    limits = np.iinfo(value.dtype)
    neutral = {"AND": ~value.dtype.type(0), "MIN": limits.max, "MAX": limits.min}.get(name, 0)
    t.write(out, _over_warp(t, _REDUCTIONS.get(name, np.bitwise_and), value, neutral))
