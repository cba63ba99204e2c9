"""The CPU loops of a user's family, which are compiled at first use."""

from fusednll import _native
from fusednll.backends import selection
from fusednll.backends.cpu import compiler
from fusednll.custom.registry import header
from fusednll.families import FAMILIES
from fusednll.formulas.expression import Expression, reachable

_LONG = 500  # A formula of this `_length` takes about three seconds to compile into all its loops.

_failures: dict[str, str] = {}  # By family.


def obstacle(family: str) -> str:
    """Why a user's family runs unfused on the CPU, or "" if nothing is known to stop it."""
    return compiler.obstacle() or _failures.get(family, "")


def load(formula: _native.FormulaKind, in_double: bool, instruction_set: str) -> int:
    """The address of its FormulaLoops, or 0 if it must run unfused. The native module asks once for each."""
    family = _native.family_name(formula.family)
    if not obstacle(family):
        try:
            return compiler.load(_source(family, formula, in_double), instruction_set)
        except compiler.CompileError as error:
            _failures[family] = str(error)
    selection.warn_once(f"fusednll runs your own family unfused on the CPU, because {obstacle(family)}")
    return 0


def _source(family: str, formula: _native.FormulaKind, in_double: bool) -> str:
    links = ", ".join(f"fusednll::Link::k{link.title()}" for link in formula.links)
    return f"""{header(family)}
struct OwnLoops {{
  using Family = fusednll::families::{family};
  using T = {"double" if in_double else "float"};
  static constexpr fusednll::Link kLinks[] = {{{links}}};
  static constexpr uint32_t kFloored = {formula.floored}, kSmallFloors = {formula.small_floors};
  static constexpr bool kIsLong = {str(_length(FAMILIES[family].trace()) > _LONG).lower()};
}};

#include "cpu/own_family.h"
"""


def _length(roots: list[Expression]) -> int:
    """Roughly in instructions, once all is inlined."""

    def of_one(node: Expression) -> int:
        if node.operation == "call":
            return 1 if node.detail.is_seldom_called else _length([node.detail.trace()[1]])
        return 10 if node.operation in ("exp", "log", "polynomial") else int(bool(node.operands))

    return sum(map(of_one, reachable(roots)))
