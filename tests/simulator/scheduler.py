"""Runs a batch of blocks to its end.

All the threads that are at one line of the listing execute it together, whichever their warps and blocks.
The lowest line goes first, which lets threads that fell behind catch up. A warp pays for an instruction if
any of its threads is there.
"""

import numpy as np

from tests.simulator.faults import Fault, KernelFault
from tests.simulator.instructions import meaning
from tests.simulator.instructions.control import EXITED, WAITING_POINTS, awaited
from tests.simulator.threads import WARP


class Scheduler:
    def __init__(self, program, threads, issued):
        self.program = program
        self.threads = threads
        self.issued = issued  # For each line, the warps that have executed it.
        self.queues = {0: threads.ids}  # For each line, the threads that execute it next.

    def run(self):
        try:
            while self.queues:
                self._advance(*self._choose())
        except Fault as fault:
            raise KernelFault(f"{fault}, in {self._where(fault.position)}") from None
        except (
            TypeError,
            ValueError,
            KeyError,
        ) as error:  # The operands do not fit the instruction's function.
            raise KernelFault(f"unknown form of instruction, in {self._where(0)}") from error

    def _where(self, position):
        t = self.threads
        block, thread = divmod(int(t.ids[position]), t.block_size)
        return f"`{self.program[t.line].text}` (line {t.line}), block {t.blocks[block]}, thread {thread}"

    def _choose(self):
        """Takes the next threads to run. For speed, they leave a waiting point together if they can."""
        t, held = self.threads, {}
        for line in sorted(self.queues):
            if self.program[line].name not in WAITING_POINTS:
                return line, self.queues.pop(line)
            t.line, ids = line, self.queues[line]
            t.activate(ids)
            missing, group = self._missing(self.program[line])
            if not missing.any():
                return line, self.queues.pop(line)
            held[line] = missing.reshape(-1, group).any(axis=1)[ids // group]
        for line, stays in held.items():
            if not stays.all():
                ids = self.queues[line]
                self.queues[line] = ids[stays]
                if not stays.any():
                    del self.queues[line]
                return line, ids[~stays]
        t.line = min(held, key=lambda line: self.program[line].name == "BSYNC")
        t.activate(self.queues[t.line])
        raise Fault("divergent barrier: some threads never arrive")

    def _missing(self, instruction):
        t = self.threads
        if instruction.guard is not None and not self._apply_guard(instruction):
            return np.zeros(t.count, bool), WARP
        missing, group = awaited(t, instruction)
        missing[t.active] = False
        return missing, group

    def _apply_guard(self, instruction):
        """Leaves active only the threads whose guard holds, and says whether there are any."""
        t = self.threads
        holds = t.truth(instruction.guard)
        if holds.all():
            return True
        if not holds.any():
            return False
        t.activate(t.ids[holds])
        return True

    def _advance(self, line, ids):
        """Runs `ids` until they branch, have to wait, or catch up with others."""
        t, first = self.threads, line
        warps = np.count_nonzero(np.diff(ids // WARP)) + 1
        t.activate(ids)
        while True:
            t.line, instruction = line, self.program[line]
            execute, targets = meaning(instruction), None
            if instruction.guard is None or self._apply_guard(instruction):
                targets = execute(t, instruction, *instruction.operands)
            line += 1
            if targets is not None:
                self._branch(ids, targets, line)
                break
            if line in self.queues or self.program[line].name in WAITING_POINTS:
                self._enqueue(line, ids)
                break
            if t.ids is not ids:
                t.activate(ids)
        self.issued[first:line] += warps

    def _branch(self, ids, targets, next_line):
        t = self.threads
        if t.ids is not ids:
            self._enqueue(next_line, ids[~t.is_active()[ids]])
        if len(targets) == 1:
            self._enqueue(int(targets[0]), t.ids)
        else:
            for target in np.unique(targets):
                self._enqueue(int(target), t.ids[targets == target])

    def _enqueue(self, line, ids):
        if line == EXITED:
            self.threads.alive[ids] = False
        elif line in self.queues:
            self.queues[line] = np.sort(np.concatenate([self.queues[line], ids]), kind="stable")
        else:
            self.queues[line] = ids
