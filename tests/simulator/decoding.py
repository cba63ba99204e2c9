"""Turns a line of the listing into an opcode, modifiers and operands."""

import re
from dataclasses import dataclass
from enum import Enum, auto

UNIFORM = 256  # Added to the number of a uniform register or predicate, so that both kinds share a file.


class Kind(Enum):
    REGISTER = auto()
    PREDICATE = auto()
    INTEGER = auto()
    REAL = auto()
    CONSTANT = auto()
    ADDRESS = auto()
    NAME = auto()  # Such as SR_TID.X or B0, and anything that is not understood.


@dataclass(frozen=True, slots=True)
class Operand:
    kind: Kind
    text: str
    number: int | None = None  # Of the register, predicate or constant bank. None in RZ and PT.
    value: int = 0  # An immediate's bits, or an address's offset.
    terms: tuple["Operand", ...] = ()  # The registers in an address.
    sign: str = ""  # One of - ~ !
    absolute: bool = False
    part: str = ""  # What follows a register's dot, such as H1, B2 or 64.


@dataclass(frozen=True, slots=True)
class Instruction:
    text: str
    opcode: str  # In full, such as LDG.E.128
    name: str
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]
    guard: Operand | None

    def has(self, modifier):
        return modifier in self.modifiers

    def which(self, choices, default=None):
        """The first modifier that is among `choices`."""
        return next((modifier for modifier in self.modifiers if modifier in choices), default)


def _number(uniform, digits):
    return int(digits) + UNIFORM * bool(uniform) if digits.isdigit() else None


def _address(text):
    terms = [_operand(term, 0) for term in text.split("+")]
    offset = sum(term.value for term in terms if term.kind is Kind.INTEGER)
    return {"value": offset, "terms": tuple(term for term in terms if term.kind is not Kind.INTEGER)}


def _operand(text, immediate):
    if re.fullmatch(r"-?0x[0-9a-f]+", text):
        return Operand(Kind.INTEGER, text, value=int(text, 16))
    if re.fullmatch(r"[+-]?(\d[\d.e+-]*|INF|[QS]NAN)", text):
        return Operand(Kind.REAL, text, value=immediate)
    sign, bar, body, suffix = re.fullmatch(r"([-~!]?)(\|?)(.*?)\2(?:\.(64|SIGN|[BH][\d_H]+))?", text).groups(
        ""
    )
    marks = {"sign": sign, "absolute": bool(bar), "part": suffix}
    if match := re.fullmatch(r"(U?)R(\d+|Z)", body):
        return Operand(Kind.REGISTER, text, _number(*match.groups()), **marks)
    if match := re.fullmatch(r"(U?)P(\d|T)", body):
        return Operand(Kind.PREDICATE, text, _number(*match.groups()), **marks)
    if match := re.fullmatch(r"c\[(0x\w+)\]\[(.*)\]", body):
        return Operand(Kind.CONSTANT, text, int(match[1], 16), **_address(match[2]), **marks)
    if match := re.fullmatch(r"(?:desc\[UR\d+\])?\[(.*)\]", text):
        return Operand(Kind.ADDRESS, text, **_address(match[1]))
    return Operand(Kind.NAME, text)


def decode(text, encoding):
    """Floating immediates come from the `encoding`, because the listing drops the payload of a NaN."""
    immediate = int.from_bytes(encoding[4:8], "little")
    words = text.replace(",", " ").split()
    guard = _operand(words.pop(0)[1:], 0) if text.startswith("@") else None
    name, *modifiers = words[0].split(".")
    operands = tuple(_operand(word, immediate) for word in words[1:])
    return Instruction(text, words[0], name, tuple(modifiers), operands, guard)
