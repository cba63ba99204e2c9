"""A family's or a stage's formula as a device function, written for what a kernel knows at compile time."""

import functools
import hashlib
import linecache
from collections.abc import Callable
from typing import Any, NamedTuple

import triton.language as tl

from fusednll import _native
from fusednll.backends.triton import arithmetic, elementary, polynomials
from fusednll.backends.triton.language import device_function
from fusednll.families import Family
from fusednll.formulas.expression import Expression, as_expression
from fusednll.formulas.stages import Stage
from fusednll.formulas.writers import triton as writer


class _Flags(NamedTuple):
    """What a formula may branch on, from `FormulaKind` in csrc/core/formula.h."""

    constant: str
    links: tuple[str, ...]
    floored: int
    small_floors: int
    positive_options: int
    sources: int

    def holds(self, flag: Expression) -> bool:
        if flag.operation == "constant_is":
            return self.constant == flag.detail
        if flag.operation == "has_link":
            slot, link = flag.detail
            return self.links[slot] == link
        bits = {
            "has_floor": self.floored,
            "has_small_floor": self.small_floors,
            "is_positive": self.positive_options,
            "is_present": self.sources,
        }[flag.operation]
        return bool(bits >> flag.detail & 1)


def terms_function(declared: Family | Stage, kind: _native.FormulaKind) -> Callable[..., tl.tuple]:
    """A device function from the inputs, options and floors to each output, or 0 if that is unwanted."""
    flags = _Flags(
        kind.constant, tuple(kind.links), kind.floored, kind.small_floors, kind.positive_options, kind.sources
    )
    return _write(declared, flags, kind.outputs)


@functools.cache
def _write(declared: Family | Stage, flags: _Flags, wanted: int) -> Callable[..., tl.tuple]:
    outputs = [x if wanted >> output & 1 else as_expression(0) for output, x in enumerate(declared.trace())]
    return _define(writer.source("terms", outputs, flags.holds))


@functools.cache
def _define(source: str) -> Callable[..., tl.tuple]:
    # Triton tells a kernel's functions apart by their names, and a program may hold two forms of one family.
    name = f"terms_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    source = source.replace("terms", name, 1)
    # It reads a function's source through `inspect`, which finds it in the line cache.
    file = f"<fusednll {name}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    tables = {table: polynomials.table(table) for table in _native.polynomials}
    namespace: dict[str, Any] = vars(arithmetic) | vars(elementary) | vars(polynomials) | tables
    exec(compile(source, file, "exec"), namespace)
    return device_function(namespace[name])
