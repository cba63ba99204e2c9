"""From a graph to a family's expressions: the loss, and its gradients by the chain rule in reverse."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from fusednll.custom.graph import Node, Term, ordered
from fusednll.custom.guards import ALWAYS, Guard, Guards
from fusednll.custom.rules import RULES, Input, Step, times
from fusednll.formulas import Parameter, Real, Terms, Value, branch, select

# Parts of a gradient, by the guard that each must be cut to.
_Shares = dict[Guard, list[Real]]


def terms_of(loss: Term, guards: Guards, *inputs: Any) -> Terms:
    """`inputs` are each `Parameter`, and then the target."""
    forward, parameters = _Forward(inputs[:-1], inputs[-1]), len(inputs) - 1
    value = forward.value(loss)
    shares: dict[Term, _Shares] = {loss: {ALWAYS: [1.0]}}
    # A parameter also gets those that depend on whether it has a link: in itself, or in its logarithm.
    unlinked: dict[Term, _Shares] = {}
    linked: dict[Term, _Shares] = {}

    def cut(groups: _Shares, factor: Real = 1.0) -> list[Real]:
        """After the factor, which may be infinite where the guard does not hold."""
        totals = {guard: times(_total(parts), factor) for guard, parts in groups.items()}
        return [
            select(forward.value(guards.condition(guard)), x, 0) if guard else x
            for guard, x in totals.items()
        ]

    gradients: list[Real] = [0.0] * (parameters + 1)
    for node in guards.of:
        if node.operation != "input":
            step, upstream = forward.steps[node], _total(cut(shares[node]))
            for position, operand, guard in guards.edges(node):
                in_logarithm = step.in_logarithm.get(position) if 0 <= operand.slot < parameters else None
                plain = shares if in_logarithm is None else unlinked
                plain.setdefault(operand, {}).setdefault(guard, []).append(step.back[position](upstream))
                if in_logarithm is not None:
                    linked.setdefault(operand, {}).setdefault(guard, []).append(in_logarithm(upstream))
        elif node.slot == parameters:
            gradients[-1] = _total(cut(shares[node]))
        else:
            parameter = forward.inputs[node.slot].parameter
            parts = cut(shares.get(node, {}), parameter.slope)
            if node in linked:
                in_logarithms = _total(cut(linked[node], parameter.log_slope))
                parts.append(branch(parameter.is_linked, in_logarithms, _total(cut(unlinked[node]))))
            gradients[node.slot] = _total(parts)
    return Terms(value, tuple(gradients))


def _total(parts: list[Real]) -> Real:
    return functools.reduce(operator.add, parts)


class _Forward:
    def __init__(self, parameters: Sequence[Parameter], target: Value) -> None:
        self.inputs, self.target = [Input(x) for x in parameters], target
        self.steps: dict[Node, Step] = {}

    def value(self, term: Term) -> Any:
        for node in ordered(term, self.steps):
            self.steps[node] = self._step(node)
        return self.steps[term].value if isinstance(term, Node) else term

    def _step(self, node: Node) -> Step:
        if node.operation == "input":
            return Step(self.target) if node.slot == len(self.inputs) else self.inputs[node.slot].step
        return RULES[node.operation](
            *[self.steps[x] if isinstance(x, Node) else Step(x) for x in node.operands]
        )
