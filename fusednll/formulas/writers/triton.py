"""The Triton source of a family's formula, with every flag settled and every function inlined."""

import operator
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from fusednll.formulas.expression import Expression, Flag, make, reachable, usual_operands

# These call fusednll/backends/triton/{arithmetic,elementary,polynomials}.py.
_SPELLINGS = {
    **{
        symbol: f"{{0}} {symbol} {{1}}"
        for symbol in ("+", "-", "*", "<", "<=", ">", ">=", "==", "!=", "&", "|")
    },
    "~": "~{0}",
    "/": "divide({0}, {1})",
    "negative": "-{0}",
    "abs": "tl.abs({0})",
    "fma": "tl.fma({0}, {1}, {2})",
    "select": "tl.where({0}, {1}, {2})",
    "at_least": "at_least({0}, {1})",
    "at_most": "at_most({0}, {1})",
    "round": "nearest_integer({0})",
    "scale": "scale({0}, {1})",
    "split": "split({0})",
    "tame_divide": "divide({0}, {1})",
    "sqrt": "sqrt({0})",
    "exp": "exp({0})",
    "quick_exp": "exp({0})",
    "log": "log({0})",
    "quick_log": "log({0})",
    "polynomial": "polynomial({detail}, {0})",
    "chebyshev": "chebyshev({detail}, {0})",
    "rounded": "tl.broadcast_to({0}.to(dtype), shape)",
    "log_of_double": "log(tl.broadcast_to({0}, shape)).to(dtype)",
    "limit": "tl.full(shape, {detail}(dtype), dtype)",
    "input": "inputs[{detail}]",
    "option": "tl.broadcast_to(options[{detail}].to(dtype), shape)",
    "floor": "floors[{detail}]",
}
_LOGIC: dict[str, Callable[..., bool]] = {"&": operator.and_, "|": operator.or_, "~": operator.not_}


def source(name: str, outputs: list[Expression], holds: Callable[[Expression], bool]) -> str:
    """Defines `name(inputs, options, floors)`, which returns a tile for each output.

    The inputs are tiles of one shape, and the others float64 scalars. `holds` settles the basic flags.
    """
    outputs = _inline(outputs, holds, {})
    lines = [
        "dtype: tl.constexpr = inputs[0].dtype",
        "shape: tl.constexpr = inputs[0].shape",
        *_statements(outputs, ()),
        f"return ({''.join(f'{_name(output)}, ' for output in outputs)})",
    ]
    text = "\n    ".join([f"def {name}(inputs, options, floors):", *lines]) + "\n"
    # Triton's cache on disk goes by this text, so it must not depend on what else has been traced.
    numbers: dict[str, int] = {}
    return re.sub(r"\bt\d+\b", lambda found: f"t{numbers.setdefault(found[0], len(numbers))}", text)


def _inline(
    roots: list[Expression], holds: Callable[[Expression], bool], done: dict[Expression, Any]
) -> list[Any]:
    """The same in basic operations. Flags become bools. `done` has what is converted already."""
    for node in reachable(roots, lambda node: () if node in done else node.operands):
        if node not in done:
            done[node] = _convert(node, [done[operand] for operand in node.operands], holds, done)
    return [done[root] for root in roots]


def _convert(
    node: Expression, operands: list[Any], holds: Callable[[Expression], bool], done: dict[Expression, Any]
) -> Any:
    operation = node.operation
    if operation == "member":
        return _inline([node.detail.definition], holds, done)[0]
    if operation == "call":
        arguments, result = node.detail.trace()
        return _inline([result], holds, dict(zip(arguments, operands, strict=True)))[0]
    if operation == "record":
        return dict(zip(node.fields(), operands, strict=True))  # type: ignore[attr-defined]
    if operation == "field" and isinstance(operands[0], dict):
        return operands[0][node.detail]
    if operation == "branch":
        return operands[1] if operands[0] else operands[2]
    if isinstance(node, Flag):
        return _LOGIC[operation](*operands) if operands else holds(node)
    return make(type(node), operation, *operands, detail=node.detail)


def _statements(roots: list[Expression], outer: Collection[Expression]) -> Iterator[str]:
    """`outer` are the variables of the enclosing code."""
    usual = reachable(roots, lambda node: () if node in outer else usual_operands(node))
    pending = [node for node in usual if node not in outer]
    known = set(outer)
    for node in pending:
        if node in known:
            continue
        if node.operation != "rarely":
            yield f"{_name(node)} = {_spell(node)}"
            known.add(node)
            continue
        group = [each for each in pending if each.operation == "rarely" and each.detail is node.detail]
        condition = _name(node.operands[0])
        yield from (f"{_name(each)} = {_name(each.operands[2])}" for each in group)
        yield f"if anywhere({condition}):"
        yield from (f"    {line}" for line in _statements([each.operands[1] for each in group], known))
        for each in group:
            yield f"    {_name(each)} = tl.where({condition}, {_name(each.operands[1])}, {_name(each)})"
        known.update(group)


def _name(node: Expression) -> str:
    return f"t{node.serial}"


def _spell(node: Expression) -> str:
    if node.operation == "number":
        return f"tl.full(shape, {node.detail!r}, dtype)".replace("inf", "float('inf')").replace(
            "nan", "float('nan')"
        )
    if node.operation == "field":
        return f"{_name(node.operands[0])}[{list(node.operands[0].fields()).index(node.detail)}]"  # type: ignore[attr-defined]
    return _SPELLINGS[node.operation].format(*map(_name, node.operands), detail=node.detail)
