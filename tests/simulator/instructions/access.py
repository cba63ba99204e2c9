"""Loads, stores and atomic operations."""

import operator

import numpy as np

from tests.simulator.instructions.table import instruction
from tests.simulator.threads import WARP

_SIZES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}
# Every access here takes effect at once, so caching and ordering change nothing.
_POLICIES = "E CONSTANT STRONG SM GPU SYS CTA EF EL EN LU NA LTC64B LTC128B LTC256B"
_ACCESS = " ".join([*_SIZES, _POLICIES])


def _place(t, i, operand):
    """The address space, and the addresses in it. A generic address is taken to be global."""
    if i.name in ("LDC", "ULDC"):
        return t.memories.constant[operand.number], t.address(operand)
    if i.name in ("LDS", "STS", "ATOMS"):
        return t.memories.shared, t.address(operand)
    if i.name in ("LDL", "STL"):
        return t.memories.local, t.address(operand)
    return t.memories.device, t.address(operand, wide=True)


@instruction("LD LDG LDS LDL LDC ULDC", _ACCESS)
def load(t, i, out, source):
    space, address = _place(t, i, source)
    size = _SIZES.get(i.which(_SIZES), 4)
    words = space.load(t, address, size)
    if i.which(("S8", "S16")):
        words = [words[0].astype(f"i{size}").astype(np.uint32)]
    t.write_words(out, words)


@instruction("ST STG STS STL", _ACCESS)
def store(t, i, target, a):
    space, address = _place(t, i, target)
    size = _SIZES.get(i.which(_SIZES), 4)
    space.store(t, address, size, [t.raw(a, word) for word in range(max(size // 4, 1))])


def _matrix_halves(t, i, operand):
    """The addresses of a thread's two 16-bit values in each 8 x 8 matrix, whose rows eight lanes name."""
    rows, lane = t.spread(t.each(t.address(operand)), 0), t.ids % WARP
    places = [(lane // 4, 2 * (lane % 4) + half)[:: -1 if i.has("MT88") else 1] for half in range(2)]
    matrices = range(int(i.which(("2", "4"), "1")))
    return [
        [rows[t.ids - lane + 8 * matrix + row] + 2 * column for row, column in places] for matrix in matrices
    ]


@instruction("LDSM", "16 M88 MT88 2 4")
def load_matrices(t, i, out, source):
    pairs = [[t.memories.shared.load(t, at, 2)[0] for at in pair] for pair in _matrix_halves(t, i, source)]
    t.write_words(out, [low | high << 16 for low, high in pairs])


@instruction("STSM", "16 M88 MT88 2 4")
def store_matrices(t, i, target, a):
    for word, pair in enumerate(_matrix_halves(t, i, target)):
        for half, at in enumerate(pair):
            t.memories.shared.store(t, at, 2, [t.raw(a, word) >> 16 * half])


_UPDATES = {
    "ADD": operator.add,
    "AND": operator.and_,
    "OR": operator.or_,
    "XOR": operator.xor,
    "MIN": min,
    "MAX": max,
    "EXCH": lambda old, new: new,
    "INC": lambda old, limit: 0 if old >= limit else old + 1,
    "DEC": lambda old, limit: limit if old == 0 or old > limit else old - 1,
    "CAS": lambda old, expected, new: new if old == expected else old,
}
_ATOMIC_TYPES = {"S32": "i4", "64": "u8", "S64": "i8", "F64": "f8"}
_ATOMIC = " ".join([*_UPDATES, *_ATOMIC_TYPES, "E STRONG SM GPU SYS CTA RN"])


def _update(t, i, target, *operands):
    """One thread after another. Blocks are in a shuffled order, so the last to arrive may be any of them."""
    space, address = _place(t, i, target)
    dtype, combine = np.dtype(_ATOMIC_TYPES.get(i.which(_ATOMIC_TYPES), "u4")), _UPDATES[i.which(_UPDATES)]
    values = [t.each((t.u64(x) if dtype.itemsize == 8 else t.u32(x)).view(dtype)) for x in operands]
    cells, previous = space.data.view(dtype), []
    for offset, *arguments in zip(space.locate(t, t.each(address), dtype.itemsize), *values, strict=True):
        old = cells[offset // dtype.itemsize]
        if space is t.memories.device:
            space.before_atomics.setdefault((offset, dtype), old)
        cells[offset // dtype.itemsize] = combine(old, *arguments)
        previous.append(old)
    return np.array(previous, dtype)


@instruction("RED REDG", _ATOMIC)
def update(t, i, *operands):
    _update(t, i, *operands)


@instruction("ATOMS", _ATOMIC)
def fetch_and_update(t, i, out, *operands):
    t.write(out, _update(t, i, *operands))


@instruction("ATOM ATOMG", _ATOMIC)
def fetch_and_update_global(t, i, _, out, *operands):
    fetch_and_update(t, i, out, *operands)


@instruction("MEMBAR", "SC ALL CTA GPU SYS")
@instruction("CCTL", "IVALL")
@instruction("ERRBAR CGAERRBAR NOP YIELD ENDCOLLECTIVE")
def nothing(t, i):
    pass
