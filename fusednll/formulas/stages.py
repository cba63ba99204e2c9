"""Elementwise arithmetic between the families of a program: any number of outputs, and no mask or domain."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from fusednll.formulas.expression import Expression, Real, Value, as_expression, make
from fusednll.formulas.inputs import Constant, Parameter


@dataclass(frozen=True, eq=False)
class Stage:
    name: str
    formula: Callable[..., Real | tuple[Real, ...]]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    only_at: str | Literal[0] | None  # The output is 0 except where the position is this input, or is 0.
    added_to: str | None  # Or it is this input, plus such a term.
    is_usually_zero: bool  # So a sweep along the rows may assume it, and be redone if it is not.

    def trace(self) -> list[Expression]:
        """Each output, as an expression."""
        arguments: dict[str, object] = {}
        for name, kind in _annotations(self.formula).items():
            if kind is Constant:
                arguments[name] = Constant()
            else:
                slot = self.inputs.index(name)
                arguments[name] = Parameter(slot) if kind is Parameter else make(Value, "input", detail=slot)
        found = self.formula(**arguments)
        named = zip(self.outputs, found if isinstance(found, tuple) else (found,), strict=True)
        return [as_expression(output) for _, output in named]


STAGES: dict[str, Stage] = {}


def stage(
    *outputs: str,
    only_at: str | Literal[0] | None = None,
    added_to: str | None = None,
    is_usually_zero: bool = False,
) -> Callable[[Callable[..., Real | tuple[Real, ...]]], Stage]:
    """Declares one with these outputs. An input is a `Value`, or a `Parameter` if it may have a link."""

    def declare(formula: Callable[..., Real | tuple[Real, ...]]) -> Stage:
        inputs = tuple(name for name, kind in _annotations(formula).items() if kind is not Constant)
        STAGES[formula.__name__] = Stage(
            formula.__name__, formula, inputs, outputs, only_at, added_to, is_usually_zero
        )
        return STAGES[formula.__name__]

    return declare


def _annotations(formula: Callable[..., object]) -> dict[str, type]:
    return {name: x.annotation for name, x in inspect.signature(formula, eval_str=True).parameters.items()}
