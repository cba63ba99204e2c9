"""The expressions that formulas are made of.

A formula is a Python function that runs once, on symbols, and leaves a graph of these. The graph is pure, so
a writer may reorder it, and leaves out whatever no wanted result depends on.
"""

from __future__ import annotations

import functools
import itertools
import typing
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

from fusednll.formulas import origins

_Kind = TypeVar("_Kind", bound="Expression")
_serials = itertools.count()


class Expression:
    operation: str
    operands: tuple[Expression, ...]
    detail: Any  # What else the operation needs, such as a number's value or the function that is called.
    serial: int  # Higher than the operands', and in the order of the formula's text.
    origin: origins.Origin

    def __bool__(self) -> bool:
        raise TypeError("a formula's values are not known while it is traced: use select, branch or rarely")


def make(kind: type[_Kind], operation: str, *operands: Expression | float, detail: Any = None) -> _Kind:
    return _fill(object.__new__(kind), operation, operands, detail)


def _fill(node: _Kind, operation: str, operands: Iterable[Expression | float], detail: Any) -> _Kind:
    node.operation, node.operands, node.detail = operation, tuple(map(as_expression, operands)), detail
    node.serial, node.origin = next(_serials), origins.here()
    return node


def as_expression(value: Expression | float) -> Expression:
    return value if isinstance(value, Expression) else make(Value, "number", detail=float(value))


class Flag(Expression):
    """A condition that is the same for all elements. A GPU kernel knows it at compile time."""

    def __and__(self, other: Flag) -> Flag:
        return make(Flag, "&", self, other)

    def __or__(self, other: Flag) -> Flag:
        return make(Flag, "|", self, other)

    def __invert__(self) -> Flag:
        return make(Flag, "~", self)


class Mask(Expression):
    """A condition on each element."""

    def __and__(self, other: Mask) -> Mask:
        return make(Mask, "&", self, other)

    def __or__(self, other: Mask) -> Mask:
        return make(Mask, "|", self, other)

    def __invert__(self) -> Mask:
        return make(Mask, "~", self)


def _arithmetic(symbol: str) -> tuple[Callable[[Value, Real], Value], Callable[[Value, Real], Value]]:
    return lambda a, b: make(Value, symbol, a, b), lambda b, a: make(Value, symbol, a, b)


def _comparison(symbol: str) -> Callable[[Value, Real], Mask]:
    return lambda a, b: make(Mask, symbol, a, b)


class Value(Expression):
    """A number for each element, in the compute type. Every operation rounds: only `fma` fuses two."""

    __add__, __radd__ = _arithmetic("+")
    __sub__, __rsub__ = _arithmetic("-")
    __mul__, __rmul__ = _arithmetic("*")
    __truediv__, __rtruediv__ = _arithmetic("/")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    __hash__ = Expression.__hash__

    def __eq__(self, other: Real) -> Mask:  # type: ignore[override]
        return make(Mask, "==", self, other)

    def __ne__(self, other: Real) -> Mask:  # type: ignore[override]
        return make(Mask, "!=", self, other)

    def __neg__(self) -> Value:
        return make(Value, "negative", self)

    def __abs__(self) -> Value:
        return make(Value, "abs", self)


Real: TypeAlias = Value | float


class Double(Expression):
    """A number that all elements share, still in float64."""


class Record(Expression):
    """A few named expressions. A subclass annotates them, and becomes a struct in C++."""

    def __init__(self, *fields: Expression | float) -> None:
        _fill(self, "record", fields, None)

    @classmethod
    @functools.cache
    def fields(cls) -> dict[str, type[Expression]]:
        inherited = typing.get_type_hints(Record)
        return {name: kind for name, kind in typing.get_type_hints(cls).items() if name not in inherited}

    def __getattr__(self, name: str) -> Any:
        if name not in self.fields():
            raise AttributeError(name)
        if self.operation == "record":
            return self.operands[list(self.fields()).index(name)]
        self.__dict__[name] = make(self.fields()[name], "field", self, detail=name)
        return self.__dict__[name]


def reachable(
    roots: Iterable[Expression],
    operands_of: Callable[[Expression], Iterable[Expression]] = lambda node: node.operands,
) -> list[Expression]:
    """The roots and all that they depend on, each after its operands."""
    found: set[Expression] = set()
    pending = list(roots)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += operands_of(node)
    return sorted(found, key=lambda node: node.serial)


def usual_operands(node: Expression) -> tuple[Expression, ...]:
    """Without the careful side of a `rarely`, which is computed apart."""
    return node.operands[::2] if node.operation == "rarely" else node.operands
