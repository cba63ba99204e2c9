"""Moves, bit operations, predicates and integer comparisons."""

import functools
import operator

import numpy as np

from tests.simulator.decoding import UNIFORM, Kind
from tests.simulator.faults import Fault
from tests.simulator.instructions.table import instruction
from tests.simulator.threads import WARP

COMPARISONS = {name: getattr(operator, name.lower()) for name in ("LT", "LE", "GT", "GE", "EQ", "NE")}
CONNECTIVES = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}
_ONES = np.uint32(0xFFFFFFFF)


@instruction("MOV UMOV R2UR")
def move(t, i, out, a):
    t.write(out, t.u32(a))


_SPECIAL_REGISTERS = {
    "SR_TID.X": lambda t: t.ids % t.block_size,
    "SR_CTAID.X": lambda t: t.blocks[t.ids // t.block_size],
    "SR_LANEID": lambda t: t.ids % WARP,
    "SR_LTMASK": lambda t: (1 << t.ids % WARP) - 1,
    **dict.fromkeys(
        ("SRZ", "SR_TID.Y", "SR_TID.Z", "SR_CTAID.Y", "SR_CTAID.Z", "SR_CgaCtaId"), lambda t: np.zeros(1)
    ),
}


@instruction("S2R S2UR CS2R", "32")
def read_special_register(t, i, out, register):
    if register.text not in _SPECIAL_REGISTERS:
        raise Fault(f"unknown special register {register.text}")
    t.write(out, _SPECIAL_REGISTERS[register.text](t).astype(np.uint64 if i.opcode == "CS2R" else np.uint32))


@instruction("SEL USEL")
def select(t, i, out, a, b, condition):
    t.write(out, np.where(t.truth(condition), t.u32(a), t.u32(b)))


def set_predicates(t, i, out, second_out, result, second_result, other):
    """How every comparison ends: two results are each joined with a further predicate."""
    join, other = CONNECTIVES[i.which(CONNECTIVES)], t.truth(other)
    result, second_result = join(result, other), join(second_result, other)
    t.write(out, result)
    t.write(second_out, second_result)


@instruction("ISETP UISETP", " ".join([*COMPARISONS, *CONNECTIVES, "U32 EX"]))
def compare(t, i, out, opposite, a, b, other, lower_half=None):
    a, b = map(t.u32 if i.has("U32") else t.s32, (a, b))
    result = COMPARISONS[i.modifiers[0]](a, b)
    if i.has("EX"):
        result = np.where(a == b, t.truth(lower_half), result)
    set_predicates(t, i, out, opposite, result, ~result, other)


def _look_up(table, first, *rest):
    """The bitwise function with this truth table, whose upper half is for where `first` is set."""
    half = 1 << len(rest)
    high, low = table >> half, table & (1 << half) - 1
    if not rest:
        nothing = np.zeros(1, first.dtype)
        return (~nothing if high else nothing) if high == low else first if high else ~first
    otherwise = _look_up(low, *rest)
    return otherwise if high == low else otherwise ^ (first & _look_up(high ^ low, *rest))


@instruction("LOP3 ULOP3", "LUT")
def bitwise(t, i, *operands):
    *nonzero, out, a, b, c, table, other = operands
    result = _look_up(table.value, t.u32(a), t.u32(b), t.u32(c))
    for predicate in nonzero:
        t.write(predicate, (result != 0) | t.truth(other))
    t.write(out, result)


@instruction("PLOP3 UPLOP3", "LUT")
def predicate_logic(t, i, out, second_out, a, b, c, table, second_table):
    inputs = [t.truth(x).copy() if x.kind is Kind.PREDICATE else _sign_bit(t, x) for x in (a, b, c)]
    t.write(out, _look_up(table.value, *inputs))
    t.write(second_out, _look_up(second_table.value, *inputs))


def _sign_bit(t, operand):
    if operand.part != "SIGN":
        raise Fault(f"unknown use of the operand {operand.text}")
    return t.raw(operand) >> 31 != 0


def _predicate_bits(i, mask):
    """The (bit, predicate number) pairs that a mask picks."""
    return [(bit, bit + UNIFORM * i.name.startswith("U")) for bit in range(7) if mask.value >> bit & 1]


@instruction("P2R UP2UR", "B0 B1 B2 B3")
def predicates_to_register(t, i, out, _, base, mask):
    shift = 8 * int(i.modifiers[0][1]) if i.modifiers else 0
    bits = (
        t.predicates[number][t.active].astype(np.uint32) << bit for bit, number in _predicate_bits(i, mask)
    )
    t.write(out, t.u32(base) & ~np.uint32(mask.value << shift) | sum(bits) << shift)


@instruction("R2P UR2UP")
def register_to_predicates(t, i, _, a, mask):
    byte = t.part(a, np.uint8)
    for bit, number in _predicate_bits(i, mask):
        t.predicates[number][t.active] = byte >> bit & 1


@instruction("SHF USHF", "L R W HI U32 S32 U64 S64")
def funnel_shift(t, i, out, low, count, high):
    kind = i.which(("U32", "S32", "U64", "S64"))
    width = int(kind[1:])
    pair = t.u32(high).astype(np.uint64) << 32 | t.u32(low)
    pair = pair.view(np.int64) if kind[0] == "S" else pair
    count = (t.u32(count) % width if i.has("W") else np.minimum(t.u32(count), width)).astype(pair.dtype)
    pair = pair << count if i.has("L") else pair >> count
    t.write(out, (pair >> 32 if i.has("HI") else pair).astype(np.uint32))


@instruction("PRMT UPRMT")
def permute_bytes(t, i, out, low, selectors, high):
    pair, selectors = t.u32(high).astype(np.uint64) << 32 | t.u32(low), t.u32(selectors)

    def byte(place):
        selector = selectors >> 4 * place
        chosen = (pair >> 8 * (selector & 7)).astype(np.int8)
        # A selector's top bit asks for the byte's sign in all eight bits.
        return (chosen >> (7 * (selector >> 3 & 1)).astype(np.int8)).view(np.uint8).astype(
            np.uint32
        ) << 8 * place

    t.write(out, functools.reduce(operator.or_, map(byte, range(4))))


@instruction("POPC UPOPC")
def count_bits(t, i, out, a):
    t.write(out, np.bitwise_count(t.u32(a)))


@instruction("BREV UBREV")
def reverse_bits(t, i, out, a):
    bits = np.unpackbits(t.u32(a).astype(">u4").view(np.uint8))
    t.write(out, np.packbits(bits, bitorder="little").view(np.uint32))


@instruction("FLO UFLO", "U32 SH")
def find_leading_one(t, i, out, a):
    bits = t.u32(a) if i.has("U32") else t.s32(a) ^ t.s32(a) >> 31
    place = np.frexp(bits.astype(np.float64))[1] - 1
    t.write(out, np.where(place < 0, -1, 31 - place if i.has("SH") else place).astype(np.int32))


@instruction("BMSK UBMSK")
def bit_mask(t, i, out, start, width):
    t.write(out, ~(_ONES << t.u32(width)) << t.u32(start))


@instruction("SGXT USGXT", "U32")
def extend(t, i, out, a, width):
    a = t.u32(a) if i.has("U32") else t.s32(a)
    spare = (32 - np.minimum(t.u32(width), 32)).astype(a.dtype)
    t.write(out, a << spare >> spare)
