"""Finds the costly terms in one parameter alone. The CPU computes those once for each broadcast value."""

from collections import defaultdict
from typing import NamedTuple

from fusednll.formulas.expression import Expression, Value, reachable, usual_operands

MAX_TERMS = 5  # Of one parameter: `kFamilyTerms` in csrc/core/memo.h.

_COSTLY = {"/", "tame_divide", "sqrt", "exp", "quick_exp", "log", "quick_log", "polynomial", "chebyshev"}


class Term(NamedTuple):
    slot: int  # The parameter's.
    number: int  # Among that parameter's terms.


def is_costly(node: Expression) -> bool:
    """Apart from its operands."""
    if node.operation == "call":
        return any(map(is_costly, reachable([node.detail.trace()[1]])))
    return node.operation in _COSTLY


def find_terms(outputs: list[Expression]) -> dict[Expression, Term]:
    slots = _slots_read(outputs)
    owners: dict[
        Expression, Expression
    ] = {}  # For each candidate, and for what only it uses: that candidate.
    users_owners: dict[Expression, set[Expression | None]] = defaultdict(set, {x: {None} for x in outputs})
    for node in reversed(reachable(outputs, usual_operands)):
        # A branch's sides are taken apart, so that nothing is kept for a cheap one.
        if len(slots[node]) == 1 and node.operation not in ("branch", "input"):
            (owner, *others) = users_owners[node]
            if owner is not None and not others:
                owners[node] = owner
            elif isinstance(node, Value):
                owners[node] = node
        for operand in usual_operands(node):
            users_owners[operand].add(owners.get(node))

    terms: dict[Expression, Term] = {}
    for node in sorted({owner for node, owner in owners.items() if is_costly(node)}, key=lambda x: x.serial):
        (slot,) = slots[node]
        if (number := sum(term.slot == slot for term in terms.values())) < MAX_TERMS and slot >= 0:
            terms[node] = Term(slot, number)
    return terms


def _slots_read(outputs: list[Expression]) -> dict[Expression, frozenset[int]]:
    """The parameters that each expression depends on, with -1 for the target."""
    slots: dict[Expression, frozenset[int]] = {}
    for node in reachable(outputs):
        if node.operation == "member":
            slots[node] = frozenset([node.detail.slot])
        elif node.operation == "input":
            slots[node] = frozenset([-1])
        else:
            slots[node] = frozenset().union(*[slots[operand] for operand in node.operands])
    return slots
