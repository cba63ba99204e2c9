"""What a kernel knows of its formula at compile time, and the family's function that is written for that."""

import functools
import linecache
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import triton.language as tl

from fusednll import _native
from fusednll.backends import errors
from fusednll.backends.gpu.kernels import family_of
from fusednll.backends.triton import arithmetic, elementary, polynomials
from fusednll.backends.triton.language import device_function
from fusednll.families import FAMILIES
from fusednll.formulas.expression import Expression, as_expression
from fusednll.formulas.writers import triton as writer


# Not a tuple, which Triton would take apart.
@dataclass(frozen=True)
class Formula:
    """As `FormulaKind` in csrc/core/formula.h, with what element.py needs of the family's declaration."""

    family: str
    constant: str
    links: tuple[str, ...]
    floored: tuple[bool, ...]
    small_floors: tuple[bool, ...]
    positive_options: tuple[bool, ...]
    ignore_nan: bool
    filled: tuple[bool, ...]  # For each slot.
    wanted: tuple[bool, ...]  # For each output.

    parameters: int
    drop_in: bool
    finite_inputs: bool
    stand_ins: tuple[float, ...]
    bounds: tuple[tuple[int, float, float, int], ...]  # Each checked slot, its low and high, and its code.


def _bits(mask: int, count: int) -> tuple[bool, ...]:
    return tuple(bool(mask >> bit & 1) for bit in range(count))


def describe_formula(kind: _native.FormulaKind) -> Formula:
    declared = family_of(kind.family)
    linked = [name for name, link in zip(declared.parameters, kind.links, strict=True) if link != "identity"]
    filled = _bits(kind.sources, _native.MAX_SLOTS)
    return Formula(
        family=declared.name,
        constant=kind.constant,
        links=tuple(kind.links),
        floored=_bits(kind.floored, len(declared.parameters)),
        small_floors=_bits(kind.small_floors, len(declared.parameters)),
        positive_options=_bits(kind.positive_options, len(declared.options)),
        ignore_nan=bool(kind.ignore_nan),
        filled=filled,
        wanted=_bits(kind.outputs, 1 + len(declared.inputs)),
        parameters=len(declared.parameters),
        drop_in=declared.drop_in,
        finite_inputs=declared.finite_inputs,
        stand_ins=tuple(declared.stand_ins[name] for name in declared.inputs),
        bounds=tuple(
            (slot, *declared.domains[name], errors.code(declared.name, name))
            for slot, name in enumerate(declared.slots)
            if filled[slot] and name in declared.domains and name not in linked
        ),
    )


@functools.cache
def terms_function(formula: Formula) -> Callable[..., tl.tuple]:
    """A device function from the inputs, options and floors to the loss and gradients, or 0 if unwanted."""
    terms = FAMILIES[formula.family].trace()
    outputs = [
        term if wanted else as_expression(0) for term, wanted in zip(terms, formula.wanted, strict=True)
    ]
    return _define(formula.family, writer.source(formula.family, outputs, functools.partial(_holds, formula)))


def _holds(formula: Formula, flag: Expression) -> bool:
    if flag.operation == "constant_is":
        return formula.constant == flag.detail
    if flag.operation == "has_link":
        slot, link = flag.detail
        return formula.links[slot] == link
    return {
        "has_floor": formula.floored,
        "has_small_floor": formula.small_floors,
        "is_positive": formula.positive_options,
        "is_present": formula.filled,
    }[flag.operation][flag.detail]


@functools.cache
def _define(name: str, source: str) -> Callable[..., tl.tuple]:
    # Triton reads a function's source through `inspect`, which finds it in the line cache.
    file = f"<fusednll {name} {hash(source):x}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    tables = {table: polynomials.table(table) for table in _native.polynomials}
    namespace: dict[str, Any] = vars(arithmetic) | vars(elementary) | vars(polynomials) | tables
    exec(compile(source, file, "exec"), namespace)
    return device_function(namespace[name])
