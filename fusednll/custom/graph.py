"""What a user's function computes, as a graph of a few elementwise operations."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container
from typing import Any, TypeAlias

import torch
from torch import Tensor

# Stored programs hold these names, so one may be added, but none may change its meaning. Each goes through
# `torch` or a method when it is called, where the mode for ONNX can replace it.
IN_TORCH: dict[str, Callable[..., Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "pow": torch.pow,
    "neg": torch.neg,
    "abs": torch.abs,
    "detach": torch.detach,
    "exp": torch.exp,
    "expm1": torch.expm1,
    "log": torch.log,
    "log1p": torch.log1p,
    "sigmoid": torch.sigmoid,
    "softplus": lambda x: torch.nn.functional.softplus(x, threshold=40),
    "lgamma": torch.lgamma,
    "erf": torch.erf,
    "log_ndtr": torch.special.log_ndtr,
    "tanh": torch.tanh,
    "sin": torch.sin,
    "cos": torch.cos,
    "lt": torch.lt,
    "le": torch.le,
    "eq": torch.eq,
    "and": torch.logical_and,
    "or": torch.logical_or,
    "not": torch.logical_not,
    "where": torch.where,
}
_CONDITIONS = ("lt", "le", "eq", "and", "or", "not")
# For each operand, whether it is a condition. Any other operation takes one number.
_SIGNATURES = {
    **dict.fromkeys(("add", "sub", "mul", "div", "pow", "lt", "le", "eq"), (False, False)),
    **dict.fromkeys(("and", "or"), (True, True)),
    "not": (True,),
    "where": (True, False, False),
}
_serials = itertools.count()


class Node:
    """An input, or an operation of which at least one operand is no constant. Make it with `apply`."""

    def __init__(self, operation: str, operands: tuple[Term, ...] = (), slot: int = -1) -> None:
        self.operation, self.operands = operation, operands
        self.slot = slot  # Of an input.
        self.serial = next(_serials)  # Higher than the operands'.


# A constant is a plain number, or a bool where it is a condition.
Term: TypeAlias = Node | float | bool


def is_condition(term: Term) -> bool:
    return term.operation in _CONDITIONS if isinstance(term, Node) else isinstance(term, bool)


def apply(operation: str, *operands: Term) -> Term:
    """Works out at once whatever the inputs do not affect."""
    if operation not in IN_TORCH or tuple(map(is_condition, operands)) != _SIGNATURES.get(
        operation, (False,)
    ):
        raise ValueError(f"there is no operation {operation!r} on such operands")
    first, last = operands[0], operands[-1]
    if not any(isinstance(x, Node) for x in operands):
        return IN_TORCH[operation](*[as_tensor(x, torch.float64, "cpu") for x in operands]).item()
    if operation == "where" and isinstance(first, bool):
        return operands[1] if first else last
    if operation in ("and", "or") and not (isinstance(first, Node) and isinstance(last, Node)):
        known, other = (last, first) if isinstance(first, Node) else (first, last)
        return other if known == (operation == "and") else known
    if operation in ("mul", "div", "pow") and last == 1:
        return first
    if operation == "mul" and first == 1:
        return last
    if operation == "pow" and last == 0:
        return 1.0
    if operation == "not" and isinstance(first, Node) and first.operation == "not":
        return first.operands[0]
    return Node(operation, operands)


def as_tensor(constant: Any, dtype: torch.dtype, device: torch.device | str) -> Tensor:
    return torch.full((), constant, dtype=torch.bool if isinstance(constant, bool) else dtype, device=device)


def ordered(root: Term, known: Container[Node] = ()) -> list[Node]:
    """The root and all that it depends on, each after its operands, down to the `known` ones."""
    found: set[Node] = set()
    pending = [root]
    while pending:
        if isinstance(node := pending.pop(), Node) and node not in found and node not in known:
            found.add(node)
            pending += node.operands
    return sorted(found, key=lambda node: node.serial)


def is_small_power(exponent: Term) -> bool:
    """One that a few multiplications give."""
    return isinstance(exponent, float) and exponent.is_integer() and 0 < exponent <= 16
