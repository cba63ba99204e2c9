"""The reference of a user's family: the function's own operations in torch, for autograd to differentiate."""

import torch
from torch import Tensor

from fusednll.backends.reference import Parameter
from fusednll.custom.graph import IN_TORCH, Node, Term, as_tensor, is_small_power, ordered
from fusednll.custom.guards import Guards


def replay(loss: Term, guards: Guards, parameters: tuple[Parameter, ...], y: Tensor) -> Tensor:
    inputs = [*parameters, Parameter(y, "identity", 0.0)]
    # A condition may depend on the very step that it guards, so conditions come from a run of their own.
    plain = _Run([Parameter(x.raw.detach(), x.link, x.floor) for x in inputs])
    run = _Run(inputs)
    for node in reversed(guards.of):
        if node.operation == "input":
            continue
        operands = [x if isinstance(x, Node) and x in guards.of else plain.value(x) for x in node.operands]
        reached = [run.operand(x) if isinstance(x, Node) else x for x in operands]
        for position, _, guard in guards.edges(node):
            if guard:
                reached[position] = _cut(reached[position], plain.value(guards.condition(guard)))
        run.values[node] = _compute(node, reached)
    # An input that the loss ignores still gives it its shape, and gets a gradient of 0.
    result = run.value(loss)
    nowhere = torch.zeros((), dtype=torch.bool, device=y.device)
    for slot in set(range(len(inputs))).difference(node.slot for node in guards.of):
        result = torch.where(nowhere, inputs[slot].raw, result)
    return result


class _Run:
    def __init__(self, inputs: list[Parameter]) -> None:
        self.inputs = inputs
        self.values: dict[Node, Tensor] = {}

    def value(self, term: Term) -> Tensor:
        for node in ordered(term, self.values):
            if node.operation != "input":
                self.values[node] = _compute(node, [self.operand(x) for x in node.operands])
        return _as_value(self.operand(term))

    def operand(self, term: Term) -> Tensor | Parameter:
        if not isinstance(term, Node):
            like = self.inputs[-1].raw
            return as_tensor(term, like.dtype, like.device)
        return self.inputs[term.slot] if term.operation == "input" else self.values[term]


def _cut(x: Tensor | Parameter, condition: Tensor) -> Tensor | Parameter:
    """The same, but it takes a gradient only where the condition holds."""
    if isinstance(x, Parameter):
        return Parameter(torch.where(condition, x.raw, x.raw.detach()), x.link, x.floor)
    return torch.where(condition, x, x.detach())


def _compute(node: Node, operands: list[Tensor | Parameter]) -> Tensor:
    first, last = operands[0], operands[-1]
    if isinstance(first, Parameter) and first.link != "identity":
        if node.operation == "log":
            return first.log()
        if node.operation == "pow" and not is_small_power(node.operands[1]):
            return (_as_value(last) * first.log()).exp()
    if node.operation == "div" and isinstance(last, Parameter):
        return last.dividing(_as_value(first))
    return IN_TORCH[node.operation](*map(_as_value, operands))


def _as_value(x: Tensor | Parameter) -> Tensor:
    return x.value if isinstance(x, Parameter) else x
