"""Executes a kernel's sm_90 machine code on the host's memory, and counts its instructions.

It has no notion of time or of caches: every access takes effect at once, so a missing fence goes unnoticed.
"""

import functools
import struct
from collections import Counter
from dataclasses import dataclass

import numpy as np

from tests.simulator.cubin import INSTRUCTION_BYTES, REGISTER_COUNT, STACK_SIZE, Cubin, disassemble
from tests.simulator.decoding import decode
from tests.simulator.faults import KernelFault
from tests.simulator.memory import RESERVED_SHARED_BYTES, Constant, Global, Local, Memories, Shared
from tests.simulator.scheduler import Scheduler
from tests.simulator.threads import WARP, Threads

__all__ = ["Kernel", "KernelFault", "Result"]

SAMPLED_BLOCKS = 24
BATCH_THREADS = 2**15  # Enough to hide the interpreter's own time, and few enough to stay in the cache.
# Where the driver puts things in constant bank 0.
_DIMENSIONS, _STACK_POINTER, _PARAMETERS_POINTER, _PARAMETERS = 0x0, 0x28, 0x198, 0x210


@dataclass(frozen=True)
class Result:
    """What the whole grid executed, counting 32 each time that a warp issued an instruction."""

    instructions: int
    opcodes: Counter  # By full opcode, such as LDG.E.128
    profile: list[int]  # For each line of the listing.


_read_cubin = functools.cache(Cubin)


@functools.cache
def _decode(code):
    encodings = (code[at : at + INSTRUCTION_BYTES] for at in range(0, len(code), INSTRUCTION_BYTES))
    return list(map(decode, disassemble(code), encodings))


def _choose_blocks(blocks, sample):
    """The blocks to run, in no particular order. A sample has one from each stretch of the grid."""
    random = np.random.default_rng(blocks)
    if not sample or blocks <= SAMPLED_BLOCKS:
        return random.permutation(blocks)
    edges = np.arange(SAMPLED_BLOCKS + 1) * blocks // SAMPLED_BLOCKS
    return random.permutation(random.integers(edges[:-1], edges[1:]))


class Kernel:
    def __init__(self, cubin, name):
        self._cubin = _read_cubin(bytes(cubin))
        sections = self._cubin.sections
        if self._cubin.architecture != 90:
            raise ValueError(f"the cubin is for sm_{self._cubin.architecture}, not sm_90")
        if f".text.{name}" not in sections:
            raise ValueError(f"the cubin has no kernel named {name}")
        self.name = name
        self._code = sections[f".text.{name}"]
        self._banks = self._cubin.constant_banks(name)
        self.registers = self._cubin.attribute(name, REGISTER_COUNT)
        self.stack_bytes = self._cubin.attribute(name, STACK_SIZE)
        self.shared_bytes = max(len(sections.get(f".nv.shared.{name}", b"")) - RESERVED_SHARED_BYTES, 0)
        self.parameter_bytes = len(self._banks[0]) - _PARAMETERS

    @property
    def listing(self):
        return disassemble(self._code)

    def _constants(self, blocks, threads, parameters):
        launch = bytearray(b"\xff" * _PARAMETERS) + parameters.tobytes()
        struct.pack_into("<Q", launch, _PARAMETERS_POINTER, parameters.ctypes.data)
        struct.pack_into("<6I", launch, _DIMENSIONS, threads, 1, 1, blocks, 1, 1)
        struct.pack_into("<I", launch, _STACK_POINTER, self.stack_bytes)
        return {number: Constant(bank) for number, bank in {**self._banks, 0: launch}.items()}

    def run(self, blocks, threads, parameters, memory, sample=False, shared_bytes=0):
        """Launches the kernel, which may touch only the (address, bytes) ranges in `memory`.

        With `sample`, a few blocks run and the counts are scaled to the grid. The results are then
        undefined, but atomic operations are undone, so that counters are ready for the next launch.
        """
        if blocks < 1 or threads % WARP or not 0 < threads <= 1024:
            raise ValueError(f"cannot launch {blocks} blocks of {threads} threads")
        if len(parameters) != self.parameter_bytes:
            raise ValueError(
                f"{self.name} takes {self.parameter_bytes} bytes of parameters, not {len(parameters)}"
            )
        program, chosen = _decode(self._code), _choose_blocks(blocks, sample)
        parameters = np.frombuffer(parameters, np.uint8).copy()  # A function may be given their address.
        constants, device = (
            self._constants(blocks, threads, parameters),
            Global([*memory, *self._cubin.memory, (parameters.ctypes.data, parameters.nbytes)]),
        )
        issued = np.zeros(len(program), np.int64)
        for batch in np.array_split(chosen, -(-len(chosen) * threads // BATCH_THREADS)):
            shared = Shared(len(batch), self.shared_bytes + shared_bytes)
            memories = Memories(constants, device, shared, Local(len(batch) * threads, self.stack_bytes))
            with np.errstate(all="ignore"):
                Scheduler(program, Threads(batch, threads, memories), issued).run()
        if sample:
            device.undo_atomics()

        profile = [round(warps * blocks / len(chosen)) * WARP for warps in issued.tolist()]
        opcodes = Counter()
        for instruction, count in zip(program, profile, strict=True):
            opcodes[instruction.opcode] += count
        return Result(sum(profile), +opcodes, profile)
