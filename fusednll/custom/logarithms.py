"""Brings out the logarithms of parameters, which the kernels take from the raw value.

So `log(2 * scale)`, `log(scale**2)` and `lgamma(shape)` stay right where a link underflows, as `log(scale)`
does.
"""

import math
from collections.abc import Collection

from fusednll.custom.graph import Node, Term, apply, ordered


def with_logarithms_of_parameters(loss: Term, non_negative: Collection[int]) -> Term:
    """`non_negative` has the slots of the parameters that are declared so."""
    rewritten: dict[Node, Term] = {}
    # The nodes that are c p^e with c > 0, as log c, p and e.
    monomials: dict[Term, tuple[float, Node, float]] = {}
    for node in ordered(loss):
        operands = [rewritten[x] if isinstance(x, Node) else x for x in node.operands]
        if node.operation == "input":
            rewritten[node] = node
            if node.slot in non_negative:
                monomials[node] = 0.0, node, 1.0
        elif node.operation == "log" and node.operands[0] in monomials:
            log_factor, parameter, exponent = monomials[node.operands[0]]
            scaled = apply("mul", apply("log", parameter), exponent)
            rewritten[node] = apply("add", scaled, log_factor) if log_factor else scaled
        elif node.operation == "lgamma" and isinstance(x := operands[0], Node) and x.slot in non_negative:
            rewritten[node] = apply("sub", apply("lgamma", apply("add", x, 1.0)), apply("log", x))
        else:
            rewritten[node] = apply(node.operation, *operands)
            if found := _as_monomial(node, monomials):
                monomials[node] = found
    return rewritten[loss] if isinstance(loss, Node) else loss


def _as_monomial(
    node: Node, monomials: dict[Term, tuple[float, Node, float]]
) -> tuple[float, Node, float] | None:
    if node.operation not in ("mul", "div", "pow"):
        return None
    left, right = node.operands
    if node.operation == "pow":
        if left not in monomials or isinstance(right, Node) or not math.isfinite(right):
            return None
        log_factor, parameter, exponent = monomials[left]
        return log_factor * right, parameter, exponent * right

    sides = [
        (math.log(x), None, 0.0) if isinstance(x, float) and 0 < x < math.inf else monomials.get(x)
        for x in (left, right)
    ]
    first, second = sides
    if first is None or second is None:
        return None
    parameters = {side[1] for side in (first, second) if side[1] is not None}
    sign = 1 if node.operation == "mul" else -1
    exponent = first[2] + sign * second[2]
    if len(parameters) > 1 or not exponent:  # A difference of two logarithms could cancel.
        return None
    return first[0] + sign * second[0], parameters.pop(), exponent
