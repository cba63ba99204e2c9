"""The steps that a kernel runs: csrc/gpu/steps.h and csrc/core/program.h, as constants for Triton.

Triton's tuples only grow, so the registers are numbered afresh. The slots come first, and each step's results
and each pass's statistics follow as they are found.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import triton.language as tl

from fusednll import _native
from fusednll.backends.triton.formula import terms_function
from fusednll.backends.triton.language import INTERPRETED
from fusednll.families import FAMILIES, Family
from fusednll.formulas.stages import STAGES
from fusednll.programs.builder import StepKind

NO_REGISTER = tl.constexpr(-1)  # It reads as 1.
OWN_FAMILY = tl.constexpr(-1)  # For the number of one that was defined at run time, which is in a word.


@dataclass(frozen=True)
class Rules:
    """What element.py does around a family's formula."""

    family: int
    parameters: int
    filled: tuple[bool, ...]  # For each slot.
    ignore_nan: bool
    drop_in: bool
    finite_inputs: bool
    stand_ins: tuple[float, ...]
    bounds: tuple[tuple[int, float, float], ...]  # Each checked slot, with its low and high.
    is_outermost: bool


@dataclass(frozen=True)
class Step:
    terms: Callable[..., tl.tuple] = field(repr=False)
    digest: str  # Stands for `terms`, and all that it calls, in the key of Triton's cache.
    rules: Rules | None  # A stage has none.
    sources: tuple[int, ...]  # A register for each of its slots.
    floors: tuple[int, ...]  # For each of its parameters, the launch's whose floor it has.
    wanted: tuple[int, ...]  # Those of its outputs that get registers.


@dataclass(frozen=True)
class Steps:
    each: tuple[Step, ...]


@dataclass(frozen=True)
class Pass:
    per_row: Steps  # In whole rows these come first, and a thread runs them once for all its elements.
    per_element: Steps
    outputs: tuple[int, ...]  # The register of each of the launch's outputs, if the pass yields it.
    is_last: bool  # The outputs of the others become statistics.


class _Registers:
    """Where each of the program's registers is in the kernel's tuple."""

    def __init__(self, slots: int) -> None:
        self.places, self.count = {slot: slot for slot in range(slots)}, slots

    def add(self, registers: Iterable[int]) -> None:
        for register in registers:
            self.places[register], self.count = self.count, self.count + 1

    def find(self, registers: Iterable[int]) -> tuple[int, ...]:
        return tuple(x if x == NO_REGISTER.value else self.places[x] for x in registers)


def bits(mask: int, count: int) -> tuple[bool, ...]:
    return tuple(bool(mask >> bit & 1) for bit in range(count))


def describe_passes(kind: _native.KernelKind) -> tuple[Pass, ...]:
    slots, outputs, passes = len(kind.sources), len(kind.outputs), kind.passes
    registers, described = _Registers(slots), []
    for own in passes:
        steps = list(zip(own.added.steps, own.added_names, strict=True))
        hoisted = own.hoisted if kind.walk == "whole rows" else 0
        per_row = Steps(tuple(_describe_step(*step, registers) for step in steps[:hoisted]))
        outside_the_loop = registers.count
        per_element = Steps(tuple(_describe_step(*step, registers) for step in steps[hoisted:]))
        yielded = registers.find(own.added.outputs[:outputs])
        described.append(Pass(per_row, per_element, yielded, is_last=own is passes[-1]))
        if not kind.holds_row:
            registers.count = outside_the_loop
        # The summands are the last outputs, and their statistics the last slots.
        registers.add(slots - outputs + output for output in range(outputs) if own.outputs >> output & 1)
    return tuple(described)


def _describe_step(step: _native.Step, name: str, registers: _Registers) -> Step:
    declared = FAMILIES[name] if step.kind == StepKind.FAMILY else STAGES[name]
    rules = _describe_rules(declared, step) if isinstance(declared, Family) else None
    sources = registers.find(step.sources if rules else step.sources[: len(declared.inputs)])
    wanted = tuple(output for output, register in enumerate(step.results) if register != NO_REGISTER.value)
    registers.add(step.results[output] for output in wanted)
    terms = terms_function(declared, step.formula)
    digest = "" if INTERPRETED else terms.cache_key  # type: ignore[attr-defined]
    return Step(terms, digest, rules, sources, tuple(step.floors), wanted)


def _describe_rules(declared: Family, step: _native.Step) -> Rules:
    kind = step.formula
    linked = [name for name, link in zip(declared.parameters, kind.links, strict=True) if link != "identity"]
    filled = bits(kind.sources, len(declared.slots))
    return Rules(
        family=kind.family,
        parameters=len(declared.parameters),
        filled=filled,
        ignore_nan=bool(kind.ignore_nan),
        drop_in=declared.drop_in,
        finite_inputs=declared.finite_inputs,
        stand_ins=tuple(declared.stand_ins[name] for name in declared.inputs),
        bounds=tuple(
            (slot, *declared.domains[name])
            for slot, name in enumerate(declared.slots)
            if filled[slot] and name in declared.domains and name not in linked
        ),
        is_outermost=bool(step.is_outermost),
    )
