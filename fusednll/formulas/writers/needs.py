"""Works out when, and where in the code, each expression of a graph is needed."""

import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

from fusednll.formulas.expression import Expression, reachable, usual_operands


class Need(NamedTuple):
    """Holds when one of the outputs is wanted and each flag has its value."""

    outputs: frozenset[int]
    flags: frozenset[tuple[Expression, bool]] = frozenset()

    def assuming(self, flag: Expression, value: bool) -> "Need":
        return Need(self.outputs, self.flags | {(flag, value)})

    def either(self, other: "Need") -> "Need":
        """May hold more often than that, which only wastes work."""
        return Need(self.outputs | other.outputs, self.flags & other.flags)

    def implies(self, other: "Need") -> bool:
        return self.outputs <= other.outputs and self.flags >= other.flags


class Place(NamedTuple):
    need: Need
    # The nested scopes that hold all its uses: sides of a branch as (its detail, the side), or hoisted terms.
    scopes: tuple[object, ...] = ()

    def either(self, other: "Place") -> "Place":
        shared = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(self.scopes, other.scopes))  # noqa: B905
        return Place(self.need.either(other.need), tuple(scope for scope, _ in shared))


def term_scope(term: Expression) -> object:
    return term.serial


def find_places(
    roots: list[tuple[Expression, Need]], outer: dict[Expression, Need], terms: Collection[Expression]
) -> dict[Expression, Place]:
    """For all that must be computed, operands first. `outer` are the variables of the enclosing code."""
    places: dict[Expression, Place] = {}

    def add(node: Expression, place: Place) -> None:
        places[node] = places.get(node, place).either(place)

    for node, need in roots:
        add(node, Place(need))
    nodes = reachable(places, usual_operands)
    for node in reversed(nodes):
        if node in places and node in outer and places[node].need.implies(outer[node]):
            del places[node]
        elif node in places:
            need, scopes = places[node]
            for use in _uses(node, need, (*scopes, term_scope(node)) if node in terms else scopes):
                add(*use)
    return {node: places[node] for node in nodes if node in places}


def _uses(node: Expression, need: Need, scopes: tuple[object, ...]) -> Iterator[tuple[Expression, Place]]:
    if node.operation != "branch":
        yield from ((operand, Place(need, scopes)) for operand in usual_operands(node))
        return
    flag, if_true, if_false = node.operands
    yield flag, Place(need, scopes)
    for value, side in ((True, if_true), (False, if_false)):
        yield side, Place(need.assuming(flag, value), (*scopes, (node.detail, value)))
