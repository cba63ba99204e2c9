"""Integer arithmetic. A name with a U in front is the same operation on the uniform datapath."""

from dataclasses import replace

import numpy as np

from tests.simulator.decoding import Kind
from tests.simulator.faults import Fault
from tests.simulator.instructions.table import instruction


def _split_carries(operands):
    """The predicates that take the carry out, the values, and the predicates that bring a carry in."""
    values = [index for index, operand in enumerate(operands) if operand.kind is not Kind.PREDICATE]
    return operands[: values[0]], operands[values[0] : values[-1] + 1], operands[values[-1] + 1 :]


def _addend(bits, sign):
    """With room for a carry. The adder negates by inverting and adding one, so -0 carries."""
    return (~bits if sign else bits).astype(np.uint64) + (sign == "-")


def _add(t, out, addends, carries_out, carries_in):
    total = sum(addends) + sum(t.truth(carry).astype(np.uint64) for carry in carries_in)
    t.write(out, total.astype(np.uint32))
    for count, carry in enumerate(carries_out):
        t.write(carry, total >> 32 > count)


@instruction("IADD3 UIADD3 VIADD", "X")
def add(t, i, out, *operands):
    carries_out, values, carries_in = _split_carries(operands)
    if carries_out or carries_in:
        _add(t, out, [_addend(t.raw(value), value.sign) for value in values], carries_out, carries_in)
    else:
        t.write(out, sum(map(t.u32, values)))


@instruction("LEA ULEA", "HI X SX32")
def shift_and_add(t, i, out, *operands):
    carries_out, (a, b, *upper, shift), carries_in = _split_carries(operands)
    if i.has("HI"):
        high = t.raw(a).view(np.int32) >> 31 if i.has("SX32") else t.u32(*upper)
        shifted = ((high.astype(np.uint64) << 32 | t.raw(a)) << shift.value >> 32).astype(np.uint32)
    else:
        shifted = t.raw(a) << shift.value
    _add(t, out, [_addend(shifted, a.sign), _addend(t.raw(b), b.sign)], carries_out, carries_in)


@instruction("IMAD UIMAD", "U32 WIDE HI X MOV SHL IADD")  # The last three only name a special case.
def multiply_add(t, i, out, *operands):
    carries_out, (a, b, c), carries_in = _split_carries(operands)
    wide = i.has("WIDE") or i.has("HI")
    if carries_out and (not wide or c.sign == "-"):
        raise Fault("unknown kind of carry")
    if not wide:
        t.write(out, sum(map(t.truth, carries_in), t.u32(a) * t.u32(b) + t.u32(c)))
        return
    read = t.u32 if i.has("U32") else t.s32
    product = sum(map(t.truth, carries_in), read(a).astype(np.uint64) * read(b).astype(np.uint64))
    total = product + t.u64(c)
    t.write(out, total if i.has("WIDE") else (total >> 32).astype(np.uint32))
    for carry in carries_out:
        t.write(carry, total < product)


@instruction("IABS")
def absolute(t, i, out, a):
    t.write(out, np.abs(t.s32(a)))


_LANES = {"U32": np.uint32, "S16x2": np.int16, "U16x2": np.uint16}


def _extreme(t, i, out, a, b, smaller):
    a, b = (np.ascontiguousarray(x)[:, None].view(_LANES.get(i.which(_LANES), np.int32)) for x in (a, b))
    t.write(
        out, np.where(t.truth(smaller)[:, None], np.minimum(a, b), np.maximum(a, b)).view(np.uint32)[:, 0]
    )


@instruction("VIMNMX", " ".join(_LANES))
def minimum_or_maximum(t, i, out, a, b, smaller):
    _extreme(t, i, out, t.u32(a), t.u32(b), smaller)


@instruction("VIMNMX3", "U32")
def minimum_or_maximum_of_three(t, i, out, a, b, c, smaller):
    a, b = (np.ascontiguousarray(t.u32(x)).view(_LANES.get(i.which(_LANES), np.int32)) for x in (a, b))
    _extreme(t, i, out, np.where(t.truth(smaller), np.minimum(a, b), np.maximum(a, b)), t.u32(c), smaller)


@instruction("VIADDMNMX", "U32")
def add_then_minimum_or_maximum(t, i, out, a, b, c, smaller):
    _extreme(t, i, out, t.u32(a) + t.u32(b), t.u32(c), smaller)


@instruction("IDP", "4A U8 S8")
def dot_product_of_bytes(t, i, out, a, b, c):
    a_type, b_type = (np.int8 if modifier == "S8" else np.uint8 for modifier in i.modifiers[1:])
    total = t.s32(c)
    for byte in ("B0", "B1", "B2", "B3"):
        total = total + t.part(replace(a, part=byte), a_type).astype(np.int32) * t.part(
            replace(b, part=byte), b_type
        )
    t.write(out, total)
