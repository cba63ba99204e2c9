"""Mathematics that families share. It stays a function of its own in C++, and is inlined in Triton.

A plain Python function serves as a helper too, but is written out wherever it is called.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from fusednll.formulas.expression import Expression, Real, Value, as_expression, make

_Body = TypeVar("_Body", bound=Callable[..., Expression])


@dataclass(frozen=True)
class Function:
    body: Callable[..., Expression]
    symbol: str | None  # It is this operator in C++.
    is_seldom_called: bool  # The CPU keeps one copy of it, out of line.

    def trace(self) -> tuple[list[Expression], Expression]:
        """Symbols for its arguments, and its result in terms of them."""
        arguments = [
            make(Value if each.annotation == Real else each.annotation, "argument", detail=name)
            for name, each in inspect.signature(self.body).parameters.items()
        ]
        return arguments, as_expression(self.body(*arguments))


def function(*, symbol: str | None = None, seldom: bool = False) -> Callable[[_Body], _Body]:
    """The body's arguments and result must be annotated with kinds of expression."""

    def declare(body: _Body) -> _Body:
        declared, result = Function(body, symbol, seldom), body.__annotations__["return"]

        @functools.wraps(body)
        def call(*arguments: Any) -> Expression:
            return make(result, "call", *arguments, detail=declared)

        call.declared = declared  # type: ignore[attr-defined]
        return cast(_Body, call)

    return declare
