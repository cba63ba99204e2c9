"""The C++ text of an expression, and the names of its variables."""

import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from fusednll.formulas import origins
from fusednll.formulas.expression import Double, Expression, Flag, Mask, Record, Value, reachable
from fusednll.formulas.operations import LOG_2, LOG_2PI

_NUMBERS = {
    LOG_2: "kLog2",
    LOG_2 / 2: "kLog2 / 2",
    1 / LOG_2: "1 / kLog2",
    LOG_2PI: "kLog2Pi",
    LOG_2PI / 2: "kLog2Pi / 2",
    1 / math.tau: "0.5 / kPi",
    math.inf: "INFINITY",
    -math.inf: "-INFINITY",
}
_LIMITS = {
    "tiny": "V::kTiny",
    "huge": "V::kHuge",
    "max_exponent": "V::Lane::kBias",
    "integer_step": "V::Lane::kIntegerStep",
}

# For variables that the source does not name.
_NAMED_LEAVES = ("argument", "input", "member", "option")
_WORDS = {
    "+": "sum",
    "-": "difference",
    "*": "product",
    "/": "quotient",
    "&": "both",
    "|": "either",
    "~": "opposite",
}
_WORDS |= dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), "test")

_DEEPEST = 24  # A user's formula may nest operations until spelling them would overflow Python's stack.

# The higher, the tighter. Comparisons rank below & and | so that they get parentheses there.
_TERNARY, _UNARY, _ATOM = 0, 5, 6
_RANKS = {"<": 1, "<=": 1, ">": 1, ">=": 1, "==": 1, "!=": 1, "&": 2, "|": 2, "+": 3, "-": 3, "*": 4, "/": 4}


def enumerator(name: str) -> str:
    return "kTarget" if name == "y" else "k" + name.title().replace("_", "")


def _callee(node: Expression) -> str:
    return node.detail.body.__name__ if node.operation == "call" else node.operation


def type_name(kind: type[Expression]) -> str:
    if issubclass(kind, Record):
        return f"{kind.__name__}<V>"
    return {Value: "V", Mask: "typename V::Mask", Flag: "bool", Double: "double"}[kind]


class Writer:
    """For one function."""

    def __init__(
        self,
        roots: Sequence[Expression],
        arguments: Sequence[str],
        options: Sequence[str] = (),
        fallback_names: Mapping[Expression, str | None] | None = None,
        outputs: Sequence[str] = (),
    ) -> None:
        """A family's `arguments` are its inputs. Each key of `fallback_names` becomes a variable.

        Only a stage names its `outputs`.
        """
        nodes = reachable(roots)
        uses = Counter([operand for node in nodes for operand in node.operands])
        self.arguments, self.options, self.outputs = arguments, options, outputs
        self.wishes = {node: origins.name_of(node, node.origin) for node in nodes}
        self.variables = {
            node
            for node in nodes
            if not (node.operation in ("argument", "input") or isinstance(node, Flag))
            and (
                self.wishes[node] or (uses[node] > 1 and not _is_trivial(node)) or node.operation == "rarely"
            )
        }
        for node, name in (fallback_names or {}).items():
            self.wishes[node] = self.wishes[node] or name
            self.variables.add(node)
        depths: dict[Expression, int] = {}
        for node in nodes:
            depths[node] = 1 + max([depths[x] for x in node.operands if x not in self.variables], default=0)
            if depths[node] > _DEEPEST and not isinstance(node, Flag):
                self.variables.add(node)
        called = {_callee(node) for node in nodes if node.operands}
        self.reserved = {*arguments, *called, "formula", "parameters", "inputs", "detours", "select", "any"}
        self.names: dict[Expression, str] = {}  # Of the variables in scope.
        self.prefix = ""

    @contextlib.contextmanager
    def scope(self, is_careful: bool = False) -> Iterator[None]:
        """Names that are given within it end with it."""
        before = dict(self.names), self.prefix
        self.prefix = "careful_" if is_careful else self.prefix
        yield
        self.names, self.prefix = before

    def christen(self, node: Expression) -> str:
        wish, taken = self._describe(node), self.reserved.union(self.names.values())
        numbered = (f"{self.prefix}{wish}_{number}" for number in itertools.count(2))
        self.names[node] = next(
            x for x in itertools.chain([wish, self.prefix + wish], numbered) if x not in taken
        )
        return self.names[node]

    def _describe(self, node: Expression) -> str:
        if wish := self.wishes[node]:
            return wish
        if node.operation == "member":
            return f"{node.detail.name}_{self.arguments[node.detail.slot]}"
        if node.operation == "option":
            return self.options[node.detail]
        if node.operation in ("argument", "input"):
            return self.text(node)
        if node.operation in ("rarely", "branch"):
            return self._describe(node.operands[2 if node.operation == "rarely" else 1])
        subjects = [
            self._describe(x) for x in node.operands if self.wishes[x] or x.operation in _NAMED_LEAVES
        ]
        return "_of_".join([_WORDS.get(node.operation, _callee(node)), *subjects[:1]])

    def wants(self, output: int) -> str:
        if self.outputs:
            return f"formula.wants(Output::{enumerator(self.outputs[output])})"
        return (
            f"formula.wants_gradient({enumerator(self.arguments[output - 1])})"
            if output
            else "formula.wants_loss()"
        )

    def text(self, node: Expression, rank: int = _TERNARY) -> str:
        """A mention of it, as an operand of something of that rank."""
        if node in self.variables:
            return self.names[node]
        text, own_rank = self._spell(node)
        if own_rank < rank:
            return f"({text})"
        return text

    def definition(self, node: Expression) -> str:
        return self._spell(node)[0]

    def condition(self, flag: Expression, value: bool) -> str:
        if flag.operation == "constant_is" and not value:
            return self.text(flag).replace("==", "!=")
        return self.text(flag) if value else f"!{self.text(flag, _UNARY)}"

    def pack(self, node: Expression, rank: int = _TERNARY) -> str:
        return f"V({self.text(node)})" if self._is_scalar(node) else self.text(node, rank)

    def _is_scalar(self, node: Expression) -> bool:
        """Whether its text is a plain number in C++, and no pack."""
        if node in self.variables or not isinstance(node, Value):
            return False
        if node.operation in _RANKS or node.operation in ("negative", "branch"):
            return all(self._is_scalar(x) for x in node.operands if isinstance(x, Value))
        return node.operation in ("number", "limit")

    def _spell(self, node: Expression) -> tuple[str, int]:
        operation, operands = node.operation, node.operands
        if not operands:
            return self._spell_leaf(node)
        if operation == "call" and node.detail.symbol:
            operation = node.detail.symbol
        if (
            operation == "/"
            and (operands[0].operation, operands[0].detail) == ("number", 1)
            and not self._is_scalar(operands[1])
        ):
            return f"reciprocal({self.text(operands[1])})", _ATOM
        if operation in ("&", "|"):
            symbol = operation * 2 if isinstance(node, Flag) else operation
            return f" {symbol} ".join(self.text(x, _UNARY) for x in operands), _RANKS["<"]
        if operation in _RANKS:
            rank = _RANKS[operation]
            return (
                f"{self.text(operands[0], max(rank, 3))} {operation} {self.text(operands[1], rank + 1)}",
                rank,
            )
        if operation in ("negative", "~"):
            return ("!" if operation == "~" else "-") + self.text(operands[0], _ATOM), _UNARY
        if operation == "branch":
            flag, if_true, if_false = operands
            return f"{self.text(flag, 1)} ? {self.text(if_true, 1)} : {self.text(if_false)}", _TERNARY
        if operation == "field":
            return f"{self.text(operands[0], _ATOM)}.{node.detail}", _ATOM
        if operation == "record":
            return f"{type_name(type(node))}{{{', '.join(map(self.text, operands))}}}", _ATOM
        return self._spell_call(node), _ATOM

    def _spell_call(self, node: Expression) -> str:
        callee = {
            "polynomial": f"polynomial<polynomials::{node.detail}>",
            "chebyshev": f"chebyshev<polynomials::{node.detail}>",
            "rounded": "V",
            "log_of_double": "log_of_double<V>",
        }.get(node.operation, _callee(node))
        # Templates deduce V from every argument, while one pack is enough to find the pack's own functions.
        has_pack = any(isinstance(x, Value) and not self._is_scalar(x) for x in node.operands)
        spell = self.text if has_pack and node.operation != "call" else self.pack
        return f"{callee}({', '.join(map(spell, node.operands))})"

    def _spell_leaf(self, node: Expression) -> tuple[str, int]:
        operation, detail = node.operation, node.detail
        if operation == "number":
            text = _NUMBERS.get(detail) or repr(detail).removesuffix(".0").replace("nan", "NAN")
            return text, _RANKS["/"] if "/" in text else _UNARY if detail < 0 else _ATOM
        if operation == "constant_is":
            return f"formula.constant == Constant::k{detail.title()}", _RANKS["=="]
        if operation == "member":
            parentheses = "()" if detail.is_computed else ""
            return f"{self.arguments[detail.slot]}.{detail.name}{parentheses}", _ATOM
        spellings = {
            "argument": lambda: detail,
            "input": lambda: self.arguments[detail],
            "limit": lambda: _LIMITS[detail],
            "option": lambda: f"V(formula.options[{enumerator(self.options[detail])}])",
            "is_present": lambda: f"formula.has({enumerator(self.arguments[detail])})",
            "is_positive": lambda: f"formula.is_positive({enumerator(self.options[detail])})",
        }
        return spellings[operation](), _ATOM


def _is_trivial(node: Expression) -> bool:
    """Not worth a name, however often it is used."""
    if node.operation == "member":
        return not node.detail.is_computed
    if node.operation == "record":
        return all(operand.operation == "number" for operand in node.operands)
    return node.operation in ("field", "number", "limit")
