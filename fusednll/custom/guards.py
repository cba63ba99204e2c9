"""Where each step of a graph has a say in the result, and so in its gradients.

Autograd sends a 0 down the untaken side of a `where`, and 0 times an infinite derivative is NaN. Here that
side may compute anything, and what it sends back is dropped where it joins a step that matters more widely.
"""

import functools
from collections.abc import Iterator
from typing import TypeAlias

from fusednll.custom.graph import Node, Term, apply, is_condition, ordered

# Holds where each of these conditions has the given truth.
Guard: TypeAlias = frozenset[tuple[Node, bool]]
ALWAYS: Guard = frozenset()


class Guards:
    def __init__(self, loss: Term) -> None:
        self._conditions: dict[Guard, Node] = {}
        # For each node that a gradient reaches, users first. An input's gradient must be right everywhere.
        self.of: dict[Node, Guard] = {}
        edges: dict[Term, list[Guard]] = {loss: [ALWAYS]}
        for node in reversed(ordered(loss)):
            if node in edges:
                self.of[node] = functools.reduce(self._either, edges[node]) if node.operands else ALWAYS
                for _, operand, guard in self._edges(node):
                    edges.setdefault(operand, []).append(guard)

    def edges(self, node: Node) -> Iterator[tuple[int, Node, Guard]]:
        """Each operand that gets a gradient, after its position, and what that gradient must be cut to."""
        return ((position, x, guard - self.of[x]) for position, x, guard in self._edges(node))

    def _edges(self, node: Node) -> Iterator[tuple[int, Node, Guard]]:
        for position, operand in enumerate(node.operands):
            if isinstance(operand, Node) and not is_condition(operand) and node.operation != "detach":
                chosen = [_literal(node.operands[0], position == 1)] if node.operation == "where" else []
                yield position, operand, self.of[node].union(chosen)

    def condition(self, guard: Guard) -> Node:
        if guard not in self._conditions:
            literals = sorted(guard, key=lambda literal: (literal[0].serial, literal[1]))
            terms = [node if truth else apply("not", node) for node, truth in literals]
            self._conditions[guard] = _node(functools.reduce(functools.partial(apply, "and"), terms))
        return self._conditions[guard]

    def _either(self, first: Guard, second: Guard) -> Guard:
        shared = first & second
        first, second = first - shared, second - shared
        if not first or not second or (len(first) == 1 and {(x, not truth) for x, truth in first} == second):
            return shared
        return shared | {(_node(apply("or", self.condition(first), self.condition(second))), True)}


def _literal(condition: Term, truth: bool) -> tuple[Node, bool]:
    node = _node(condition)
    return (_node(node.operands[0]), not truth) if node.operation == "not" else (node, truth)


def _node(term: Term) -> Node:
    assert isinstance(term, Node)  # `apply` leaves no constant condition in a graph.
    return term
