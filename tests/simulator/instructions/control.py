"""Branches, and the points at which threads wait for each other.

A function here may return where each active thread goes next, as an index into the listing or EXITED.
"""

import numpy as np

from tests.simulator.cubin import INSTRUCTION_BYTES
from tests.simulator.faults import Fault
from tests.simulator.instructions.table import instruction
from tests.simulator.instructions.warp import ballot
from tests.simulator.threads import WARP

EXITED = -1
WAITING_POINTS = ("BSYNC", "WARPSYNC", "BAR")


def _line(target):
    return target.value // INSTRUCTION_BYTES


@instruction("BRA", "U DIV")
def branch(t, i, *operands):
    *conditions, target = operands
    taken = np.ones(1, bool)
    if i.has("DIV"):  # Taken by a warp in which some of the mask's lanes are elsewhere.
        taken = t.u32(conditions.pop()) & ~ballot(t, taken) != 0
    for condition in conditions:
        taken = taken & t.truth(condition)
    return np.where(taken, _line(target), t.line + 1)


@instruction("CALL", "REL NOINC")
def call(t, i, target):
    """The caller has already put the return address in a register."""
    return np.array([_line(target)])


@instruction("RET", "REL NODEC")
def return_(t, i, address, base):
    return (t.s32(address) + base.value) // INSTRUCTION_BYTES


@instruction("BRX BRXU")
def indexed_branch(t, i, offset, base):
    return t.line + 1 + (t.s32(offset) + base.value) // INSTRUCTION_BYTES


@instruction("EXIT")
def exit_(t, i, *conditions):
    return np.where(t.truth(*conditions), EXITED, t.line + 1) if conditions else np.array([EXITED])


@instruction("BPT", "TRAP")
def trap(t, i, code):
    raise Fault("the kernel trapped")


@instruction("BSSY")
def promise_to_reconverge(t, i, barrier, after):
    t.reconverges_at[barrier.text][t.active] = _line(after) - 1


@instruction("BSYNC BREAK")
def leave_reconvergence(t, i, *operands):
    *conditions, barrier = operands
    leaving = t.ids[t.each(t.truth(*conditions))] if conditions else t.active
    t.reconverges_at[barrier.text][leaving] = EXITED


@instruction("WARPSYNC", "ALL COLLECTIVE")
def warp_barrier(t, i, *operands):
    """All that it does is wait."""


@instruction("BAR", "SYNC RED AND OR POPC DEFER_BLOCKING")
def block_barrier(t, i, barrier, *condition):
    if len(condition) != i.has("RED"):
        raise Fault("unknown instruction: a barrier for part of a block")
    t.memories.shared.pass_barrier(t.ids[:: t.block_size] // t.block_size)
    if condition:
        count = t.each(t.truth(*condition)).reshape(-1, t.block_size).sum(axis=1)
        result = count == t.block_size if i.has("AND") else count > 0 if i.has("OR") else count
        t.barrier_result[t.active] = result.repeat(t.block_size)


@instruction("B2R", "RESULT")
def read_barrier_result(t, i, out, *truth):
    t.write(out, t.barrier_result[t.active])
    for predicate in truth:
        t.write(predicate, t.barrier_result[t.active] != 0)


def awaited(t, i):
    """Which threads of the batch the active ones must meet at `i`, and in groups of how many they go on."""
    if i.name == "BSYNC":
        return (t.reconverges_at[i.operands[-1].text] == t.line) & t.alive, WARP
    if i.name == "BAR":  # The hardware lets off threads that have exited, but a kernel should not rely on it.
        blocks = t.is_active().reshape(-1, t.block_size).any(axis=1)
        return blocks.repeat(t.block_size), t.block_size
    mask = np.array([0xFFFFFFFF], np.uint32) if i.has("ALL") else t.u32(i.operands[0])
    masks = np.bitwise_or.reduce(t.spread(mask, 0).reshape(-1, WARP), axis=1)
    return np.unpackbits(masks.view(np.uint8), bitorder="little").view(bool) & t.alive, WARP
