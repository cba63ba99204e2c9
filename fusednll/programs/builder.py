"""Writes a program's steps. csrc/core/program.h and csrc/plan/program.h describe them."""

import enum
import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from fusednll import _native
from fusednll.families import FAMILIES
from fusednll.formulas.expression import Expression, reachable
from fusednll.formulas.stages import Stage

NO_LINK, EXP_LINK = -1, -2


class Register(NamedTuple):
    """Holds a value for each element."""

    number: int
    link: int = NO_LINK  # Or the call's parameter whose link a step applies to it.
    is_per_row: bool = False  # Known to be the same all along a row.


ONE = Register(-1, is_per_row=True)  # As an empty slot is. As a mask it keeps everything.


class StepKind(enum.IntEnum):
    FAMILY = 0
    STAGE = 1
    SUM = 2
    MAXIMUM = 3


class Role(enum.IntEnum):
    INNER = 0
    OUTERMOST = 1
    KEEPER = 2


class Step(NamedTuple):
    kind: StepKind
    number: int
    role: Role
    links: list[int]
    sources: list[int]
    results: list[int]
    needs: list[int]


class Terms(NamedTuple):
    loss: Register
    gradients: Sequence[Register]  # In each parameter, and then in the target.


class Builder:
    """A family's `mask` is a register for an inner one, and None for the outermost: it takes the call's."""

    def __init__(self, parameters: int, has_event: bool) -> None:
        # In the order of `Slots` in csrc/core/formula.h.
        self._target = Register(parameters)
        self._frame = [Register(parameters + 1 + i, is_per_row=has_event) for i in range(4)]
        self.position, self.length = Register(parameters + 5), Register(parameters + 6, is_per_row=True)
        self._statistics = itertools.count(parameters + 7)
        self._temporaries = itertools.count(parameters + 7 + _native.MAX_STATISTICS)
        self.steps: list[Step] = []

    def kept(self, mask: Register | None) -> Register:
        """The mask for what lies inside a family with this one."""
        return self._kept if mask is None else mask

    @functools.cached_property
    def _kept(self) -> Register:
        sources = [ONE, self._target, *self._frame[:2]]
        kept, *_ = self._add(
            StepKind.FAMILY, _native.family_number("given"), Role.KEEPER, sources, 1, [0b1100]
        )
        return kept._replace(is_per_row=self._frame[0].is_per_row)

    def family(self, name: str, inputs: Sequence[Register], mask: Register | None) -> Terms:
        role, frame = (Role.OUTERMOST, self._frame) if mask is None else (Role.INNER, [mask])
        number, sources = _native.family_number(name), [*inputs, *frame]
        loss, *gradients = self._add(StepKind.FAMILY, number, role, sources, len(inputs) - 1, _needs(name))
        return Terms(loss, gradients)

    def stage(self, stage: Stage, *inputs: Register) -> Register:
        (output,) = self.stages(stage, *inputs)
        return output

    def stages(self, stage: Stage, *inputs: Register) -> list[Register]:
        """For a stage with several outputs."""
        number, needs = _native.stages.index(stage.name), [_inputs_read(x) for x in stage.trace()]
        return self._add(StepKind.STAGE, number, Role.INNER, inputs, len(stage.inputs), needs)

    def sum(self, x: Register) -> Register:
        return self._reduce(StepKind.SUM, x)

    def maximum(self, x: Register) -> Register:
        """It keeps the link, since links rise."""
        return self._reduce(StepKind.MAXIMUM, x)._replace(link=x.link)

    def _reduce(self, kind: StepKind, x: Register) -> Register:
        statistic = Register(next(self._statistics), is_per_row=True)
        self.steps.append(Step(kind, 0, Role.INNER, [], [x.number], [statistic.number], [1]))
        return statistic

    def _add(
        self,
        kind: StepKind,
        number: int,
        role: Role,
        sources: Sequence[Register],
        parameters: int,
        needs: list[int],
    ) -> list[Register]:
        is_per_row = all(x.is_per_row for x in sources)
        results = [Register(next(self._temporaries), is_per_row=is_per_row) for _ in needs]
        links, numbers = [x.link for x in sources[:parameters]], [x.number for x in sources]
        self.steps.append(Step(kind, number, role, links, numbers, [x.number for x in results], needs))
        return results


@functools.cache
def _needs(name: str) -> list[int]:
    """For each of a family's outputs, a bit for each slot that it depends on."""
    family = FAMILIES[name]
    checked = [x for x in family.inputs if family.finite_inputs or x in family.domains]
    always = sum(1 << family.slots.index(x) for x in (*checked, "mask", "weight", "denominator"))
    loss, *gradients = [always | _inputs_read(x) for x in family.trace()]
    return [loss, *[x | 1 << family.slots.index("upstream") for x in gradients]]


def _inputs_read(output: Expression) -> int:
    nodes = reachable([output])
    slots = {x.detail.slot for x in nodes if x.operation == "member"}
    slots |= {x.detail for x in nodes if x.operation in ("input", "is_present")}
    return sum(1 << slot for slot in slots)
