"""The address spaces, each of which checks every access."""

import ctypes
from dataclasses import dataclass

import numpy as np

from tests.simulator.faults import refuse
from tests.simulator.threads import WARP

RESERVED_SHARED_BYTES = 1024  # On sm_90 the system keeps the start of each block's shared memory.
_UNITS = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64, 16: np.complex128}
_WIDEST = max(_UNITS)
_NOBODY, _SEVERAL = -1, -2


def _padded(size):
    return -(-size // _WIDEST) * _WIDEST


def _poison(size):
    return np.full(size, 0xFF, np.uint8)


class Space:
    """Bytes that move to and from registers as a sequence of 32-bit words."""

    name: str
    data: np.ndarray

    def _outside(self, address, size):
        raise NotImplementedError

    def _offset(self, threads, address):
        return address

    def locate(self, threads, address, size):
        """Where in `data` each access falls."""
        access = f"{self.name} access of {size} bytes at {{:#x}}"
        refuse(address & (size - 1) != 0, f"misaligned {access}", address)
        refuse(self._outside(address, size), f"{access} is out of bounds", address)
        return self._offset(threads, address)

    def load(self, threads, address, size):
        values = self.data.view(_UNITS[size])[self.locate(threads, address, size) // size]
        return [values.astype(np.uint32)] if size < 4 else values.view(np.uint32).reshape(-1, size // 4).T

    def store(self, threads, address, size, words):
        values = np.stack([threads.each(word) for word in words], axis=1)
        values = values.astype(_UNITS[size]) if size < 4 else values.view(_UNITS[size])
        self.data.view(_UNITS[size])[self.locate(threads, threads.each(address), size) // size] = values[:, 0]


class Constant(Space):
    name = "constant"

    def __init__(self, content):
        self.data = np.frombuffer(bytes(content).ljust(_padded(len(content)), b"\xff"), np.uint8)

    def _outside(self, address, size):
        return address + size > self.data.size


class Global(Space):
    """The host's own memory, within the given (address, bytes) ranges."""

    name = "global"

    def __init__(self, ranges):
        starts, sizes = np.array(sorted([(0, 0), *ranges]), np.int64).T
        self._starts = starts
        self._ends = np.maximum.accumulate(starts + sizes)  # Ranges may overlap.
        # One array lies over all the ranges and the gaps between them, which are never touched.
        self._base = _WIDEST
        span = ctypes.c_uint8 * _padded(int(self._ends[-1]))
        self.data = np.frombuffer(span.from_address(self._base), np.uint8)
        self.before_atomics = {}  # (offset, dtype): the value before the first atomic operation there.

    def _end(self, address):
        return self._ends[np.searchsorted(self._starts, address, side="right") - 1]

    def _outside(self, address, size):
        lowest = address.min()
        if lowest > 0 and address.max() <= self._end(lowest) - size:
            return np.False_
        return (address < 0) | (address > self._end(address) - size)

    def _offset(self, threads, address):
        return address - self._base

    def undo_atomics(self):
        for (offset, dtype), value in reversed(self.before_atomics.items()):
            self.data.view(dtype)[offset // dtype.itemsize] = value


class Local(Space):
    """Each thread's stack."""

    name = "local"

    def __init__(self, threads, size):
        self._size = size
        self.data = _poison(threads * _padded(size))

    def _outside(self, address, size):
        return address + size > self._size

    def _offset(self, threads, address):
        return threads.ids * _padded(self._size) + address


class Shared(Space):
    """Each block's shared memory. Each byte remembers the warps that have used it since the last barrier."""

    name = "shared"

    def __init__(self, blocks, size):
        self._size = size
        self.data = _poison(blocks * _padded(size))
        self._writer, self._reader = np.full((2, self.data.size), _NOBODY, np.int8)

    def _outside(self, address, size):
        return (address < RESERVED_SHARED_BYTES) | (address + size > RESERVED_SHARED_BYTES + self._size)

    def _offset(self, threads, address):
        return threads.ids // threads.block_size * _padded(self._size) + address - RESERVED_SHARED_BYTES

    def _claim(self, threads, address, size, writing):
        cells = self.locate(threads, address, size)[:, None] + np.arange(size)
        warp = (threads.ids % threads.block_size // WARP)[:, None]

        def by_another(users):
            return (users[cells] != _NOBODY) & (users[cells] != warp)

        race, read_by_another = by_another(self._writer), by_another(self._reader)
        # Reading back what was just recorded finds the warps that meet within this very instruction.
        if writing:
            self._writer[cells] = warp
            race |= read_by_another | by_another(self._writer)
        else:
            self._reader[cells] = warp
            self._reader[cells[read_by_another | by_another(self._reader)]] = _SEVERAL
        problem = "race: another warp uses shared address {:#x} with no barrier in between"
        refuse(race.any(axis=1), problem, threads.each(address))

    def load(self, threads, address, size):
        self._claim(threads, address, size, writing=False)
        return super().load(threads, address, size)

    def store(self, threads, address, size, words):
        self._claim(threads, address, size, writing=True)
        super().store(threads, address, size, words)

    def pass_barrier(self, blocks):
        if self._size:
            for users in (self._writer, self._reader):
                users.reshape(-1, _padded(self._size))[blocks] = _NOBODY


@dataclass
class Memories:
    constant: dict[int, Constant]
    device: Global
    shared: Shared
    local: Local
