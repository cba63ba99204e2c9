"""Orders a graph into steps, each with the condition under which anything wanted depends on it."""

import functools
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from fusednll.formulas.expression import Expression, reachable
from fusednll.formulas.writers.hoisting import is_costly
from fusednll.formulas.writers.needs import Need, Place, find_places, term_scope


@dataclass(eq=False)
class Step:
    """Sets the variables `nodes`, in one of these ways:

    - "define": from its operands.
    - "copy": to `source`, which is one of its sides.
    - "choose": by the first of two bodies if the flag `source` holds, and else by the second.
    - "detour": if the mask `source` holds anywhere, by a body that ends in a "mend" step for each.
    - "mend": to its careful side, where its mask holds.
    - "term": by its body, unless a loop has kept the value.
    """

    kind: str
    nodes: list[Expression]
    need: Need
    reads: set[Expression]
    source: Expression | None = None
    bodies: tuple[list["Step"], ...] = ()


def written_out(nodes: Iterable[Expression], variables: Collection[Expression]) -> list[Expression]:
    """All that the text of `nodes` mentions, down to the variables."""
    return reachable(nodes, lambda node: () if node in variables else node.operands)


class Scheduler:
    """For one piece of code: a function's body, or the careful side of a `rarely`."""

    def __init__(
        self,
        roots: list[tuple[Expression, Need]],
        variables: set[Expression],
        terms: Collection[Expression] = (),
        outer: dict[Expression, Need] | None = None,
    ) -> None:
        """Other expressions than `variables` are written out where they are used. This may add to them."""
        self.variables, self.terms, self.outer = variables, terms, outer or {}
        self.outputs = frozenset().union(*[need.outputs for _, need in roots])
        self.places = find_places(roots, self.outer, terms)
        self.choices: set[Expression] = set()
        for node, (need, scopes) in self.places.items():
            if node.operation == "branch" and self._has_long_side(node, scopes):
                self.choices.add(node)
                variables.add(node)
            # Testing what is wanted does not pay in a detour, nor for a copy or a little shared arithmetic.
            is_shared = len(need.outputs) > 1 or (
                node.operation == "rarely" and node.operands[2] in variables
            )
            if outer is not None or (is_shared and self._is_quick(node)):
                self.places[node] = Place(Need(self.outputs, need.flags), scopes)

    def _has_long_side(self, node: Expression, scopes: tuple[object, ...]) -> bool:
        scopes = (*scopes, term_scope(node)) if node in self.terms else scopes
        sides = [(*scopes, (node.detail, value)) for value in (True, False)]
        return any(
            x.scopes[: len(scopes) + 1] in sides for each, x in self.places.items() if each in self.variables
        )

    def _is_quick(self, node: Expression) -> bool:
        parts = written_out(
            node.operands[-1:] if node.operation == "rarely" else node.operands, self.variables
        )
        return not _takes_time(node) and all(
            self.places[x].need.outputs == self.outputs if x in self.variables else not _takes_time(x)
            for x in parts
        )

    def steps(self) -> list[Step]:
        return _in_order(self._steps_in(()))

    def _steps_in(self, scopes: tuple[object, ...], term: Expression | None = None) -> list[Step]:
        """`term` is the one that these scopes end in."""
        steps = []
        groups: dict[object, list[Expression]] = {}
        for node, place in self.places.items():
            need = place.need
            if node not in self.variables or (place.scopes != scopes and node is not term):
                continue
            if node in self.terms and node is not term:
                body = _in_order(self._steps_in((*scopes, term_scope(node)), node))
                steps.append(Step("term", [node], need, _reads_of(body), bodies=(body,)))
            elif node in self.choices or node.operation == "rarely":
                groups.setdefault(node.detail, []).append(node)
            else:
                steps.append(Step("define", [node], need, self._reads(*node.operands)))
        for nodes in groups.values():
            need = functools.reduce(Need.either, [self.places[node].need for node in nodes])
            if nodes[0].operation == "branch":
                steps.append(self._choice(nodes, need, scopes))
            else:
                steps += [self._copy(node, node.operands[2], self.places[node].need) for node in nodes]
                steps.append(self._detour(nodes, need, scopes))
        return steps

    def _copy(self, node: Expression, source: Expression, need: Need) -> Step:
        return Step("copy", [node], need, self._reads(source), source)

    def _choice(self, nodes: list[Expression], need: Need, scopes: tuple[object, ...]) -> Step:
        flag, bodies = nodes[0].operands[0], []
        for side, value in enumerate((True, False), 1):
            copies = [
                self._copy(x, x.operands[side], self.places[x].need.assuming(flag, value)) for x in nodes
            ]
            bodies.append(_in_order(self._steps_in((*scopes, (nodes[0].detail, value))) + copies))
        return Step("choose", nodes, need, _reads_of(bodies[0]) | _reads_of(bodies[1]), flag, tuple(bodies))

    def _detour(self, nodes: list[Expression], need: Need, scopes: tuple[object, ...]) -> Step:
        visible = self.outer | {
            node: place.need
            for node, place in self.places.items()
            if node in self.variables and scopes[: len(place.scopes)] == place.scopes
        }
        careful = Scheduler(
            [(x.operands[1], self.places[x].need) for x in nodes], self.variables, outer=visible
        )
        mends = [Step("mend", [x], need, self._reads(x, *x.operands[:2])) for x in nodes]
        body = [*careful.steps(), *mends]
        return Step("detour", nodes, need, _reads_of(body), nodes[0].operands[0], (body,))

    def _reads(self, *nodes: Expression) -> set[Expression]:
        return self.variables.intersection(written_out(nodes, self.variables))


def _takes_time(node: Expression) -> bool:
    return is_costly(node) or (node.operation == "member" and node.detail.is_computed)


def _reads_of(body: list[Step]) -> set[Expression]:
    own = {node for step in body if step.kind != "mend" for node in step.nodes}
    return {node for step in body for node in step.reads} - own


def _in_order(steps: list[Step]) -> list[Step]:
    """Each step after what it reads. Beyond that, like conditions go together, the weakest first."""
    writers: dict[Expression, list[Step]] = {}
    for step in steps:
        for node in step.nodes:
            writers.setdefault(node, []).append(step)
    waiting = {step: {x for node in step.reads for x in writers.get(node, ())} - {step} for step in steps}

    ordered: list[Step] = []

    def rank(step: Step) -> tuple[int, ...]:
        is_change = bool(ordered) and step.need != ordered[-1].need
        return is_change, -len(step.need.outputs), len(step.need.flags), step.nodes[0].serial

    while waiting:
        ordered.append(min((step for step, before in waiting.items() if not before), key=rank))
        del waiting[ordered[-1]]
        for before in waiting.values():
            before.discard(ordered[-1])
    return ordered
