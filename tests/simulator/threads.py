"""The registers of a batch of blocks, and the reading and writing of operands.

A register is an array with an entry for each thread. Reads and writes touch only the active threads. What
is the same for all of them is read as an array of one entry, which numpy broadcasts.
"""

from collections import defaultdict

import numpy as np

from tests.simulator.decoding import Kind
from tests.simulator.faults import Fault

WARP = 32
POISON = 0x7FF7DEAD  # A NaN as a float and as a double, and no valid address.
CANONICAL_NAN = 0x7FFFFFFF
_ZERO, _TRUE = np.zeros(1, np.uint32), np.ones(1, bool)
_PARTS = {"B0": 0, "B1": 8, "B2": 16, "B3": 24, "H0": 0, "H1": 16, "H0_H0": 0, "H1_H1": 16}


def _expect(understood, operand):
    if not understood:
        raise Fault(f"unknown use of the operand {operand.text}")


def _signed_real(value, operand):
    _expect(operand.sign in ("", "-"), operand)
    value = np.abs(value) if operand.absolute else value
    return -value if operand.sign else value


class Threads:
    def __init__(self, blocks, block_size, memories):
        self.blocks = blocks  # Their indices in the grid.
        self.block_size = block_size
        self.memories = memories
        self.count = len(blocks) * block_size
        # Each thread keeps its own copy of its warp's uniform registers.
        self.registers = defaultdict(lambda: np.full(self.count, POISON, np.uint32))
        self.predicates = defaultdict(lambda: np.ones(self.count, bool))
        self.alive = np.ones(self.count, bool)
        self.reconverges_at = defaultdict(
            lambda: np.full(self.count, -1, np.int32)
        )  # A line for each of B0, B1...
        self.barrier_result = np.full(self.count, POISON, np.uint32)
        self.line = 0  # Of the listing: where the active threads are.
        self.activate(np.arange(self.count))

    def activate(self, ids):
        """`ids` are in ascending order. Where they have no gaps, a slice saves gathering and scattering."""
        self.ids = ids
        first, last = int(ids[0]), int(ids[-1])
        self.active = slice(first, last + 1) if last - first + 1 == len(ids) else ids

    def each(self, value):
        """`value` with an entry for each active thread."""
        return value if len(value) == len(self.ids) else np.broadcast_to(value, self.ids.shape)

    def spread(self, value, elsewhere):
        """`value` with an entry for every thread of the batch."""
        whole = np.full(self.count, elsewhere, value.dtype)
        whole[self.active] = value
        return whole

    def is_active(self):
        return self.spread(_TRUE, False)

    # Reading

    def raw(self, operand, word=0):
        """One 32-bit word of an operand, before any sign or part is applied."""
        if operand.kind is Kind.REGISTER:
            return _ZERO if operand.number is None else self.registers[operand.number + word][self.active]
        if operand.kind is Kind.CONSTANT:
            return self.memories.constant[operand.number].load(self, self.address(operand) + 4 * word, 4)[0]
        _expect(operand.kind in (Kind.INTEGER, Kind.REAL), operand)
        return np.array([operand.value >> 32 * word & 0xFFFFFFFF], np.uint32)

    def _raw_pair(self, operand):
        return self.raw(operand, 1).astype(np.uint64) << 32 | self.raw(operand)

    def _signed_integer(self, value, operand):
        _expect(not (operand.absolute or operand.part), operand)
        return value if not operand.sign else -value if operand.sign == "-" else ~value

    def u32(self, operand):
        return self._signed_integer(self.raw(operand), operand)

    def s32(self, operand):
        return self.u32(operand).view(np.int32)

    def u64(self, operand):
        return self._signed_integer(self._raw_pair(operand), operand)

    def part(self, operand, dtype):
        """The byte or half of a register that the operand names, or else its lowest."""
        _expect(not operand.part or operand.part in _PARTS, operand)
        bits = self.raw(operand) >> _PARTS.get(operand.part, 0)
        return _signed_real(bits.astype(f"u{np.dtype(dtype).itemsize}").view(dtype), operand)

    def f32(self, operand):
        _expect(not operand.part, operand)
        return _signed_real(self.raw(operand).view(np.float32), operand)

    def f64(self, operand):
        _expect(not operand.part, operand)
        # An immediate is a double's upper half.
        bits = (
            self.raw(operand).astype(np.uint64) << 32
            if operand.kind is Kind.REAL
            else self._raw_pair(operand)
        )
        return _signed_real(bits.view(np.float64), operand)

    def truth(self, operand):
        _expect(operand.kind is Kind.PREDICATE, operand)
        value = _TRUE if operand.number is None else self.predicates[operand.number][self.active]
        return ~value if operand.sign else value

    def address(self, operand, wide=False):
        """The sum in an operand's brackets: of 32 bits, unless it is `wide`."""
        total = np.array([operand.value], np.int64)
        for term in operand.terms:
            _expect(term.part in ("", "64") and not term.sign, operand)
            total = total + (self._raw_pair(term).view(np.int64) if wide else self.raw(term))
        return total if wide else total & 0xFFFFFFFF

    # Writing

    def write_words(self, operand, words):
        _expect(operand.kind is Kind.REGISTER and not operand.part, operand)
        if operand.number is not None:
            for offset, word in enumerate(words):
                self.registers[operand.number + offset][self.active] = word

    def write(self, operand, value):
        """Writes the bits of `value` to a predicate, a register or a pair of them, as its dtype says."""
        if value.dtype == bool:
            _expect(operand.kind is Kind.PREDICATE, operand)
            if operand.number is not None:
                self.predicates[operand.number][self.active] = value
        elif value.itemsize == 8:
            self.write_words(operand, np.ascontiguousarray(value).view(np.uint32).reshape(-1, 2).T)
        else:
            self.write_words(operand, [value.view(f"u{value.itemsize}")])

    def write_result(self, operand, value):
        """Writes the result of floating arithmetic, in which float32 has only one NaN."""
        if value.dtype == np.float32 and (nan := np.isnan(value)).any():
            value = np.where(nan, CANONICAL_NAN, value.view(np.uint32))
        self.write(operand, value)
