"""All that there is to a user's family, and the text that stored programs keep of it.

    loc:-inf:inf scale:0.0:inf target:-inf:inf;density;sub v2 v0;div v3 v1;abs v4;log v1;add v5 v6;v7

These are the inputs with their domains, the kind of outcome, the steps, and the result. Inputs and steps are
numbered together. The text is parsed and never evaluated, and has nothing that would need escaping.
"""

import hashlib
from typing import NamedTuple
from urllib.parse import quote, unquote

from fusednll.custom.graph import Node, Term, apply, is_condition, ordered
from fusednll.families import Interval


class Definition(NamedTuple):
    domains: dict[str, Interval]  # Of each parameter, and then of the target.
    counts: bool
    loss: Term


def name_of(text: str) -> str:
    """A safe identifier in every language, which changes whenever the formula does."""
    return f"own_{hashlib.sha256(text.encode()).hexdigest()[:24]}"


def to_text(definition: Definition) -> str:
    """A step that the function takes twice is written once."""
    words: dict[Node, str] = {}
    steps: dict[str, str] = {}

    def word(term: Term) -> str:
        return words[term] if isinstance(term, Node) else repr(term)

    for node in ordered(definition.loss):
        if node.operation == "input":
            words[node] = f"v{node.slot}"
        else:
            step = " ".join([node.operation, *map(word, node.operands)])
            words[node] = steps.setdefault(step, f"v{len(definition.domains) + len(steps)}")
    inputs = " ".join(f"{quote(name)}:{low!r}:{high!r}" for name, (low, high) in definition.domains.items())
    return ";".join([inputs, "counts" if definition.counts else "density", *steps, word(definition.loss)])


def from_text(text: str) -> Definition:
    try:
        return _parse(text)
    except (ValueError, KeyError) as error:
        raise ValueError(
            f"a stored family's definition is damaged, or comes from a later fusednll ({error})"
        ) from None


def _parse(text: str) -> Definition:
    inputs, outcome, *steps, result = text.split(";")
    fields = [each.split(":") for each in inputs.split(" ")]
    domains = {unquote(name): Interval(float(low), float(high)) for name, low, high in fields}
    if (
        len(domains) != len(fields)
        or list(domains)[-1] != "target"
        or not all(map(str.isidentifier, domains))
    ):
        raise ValueError(f"its inputs are {inputs!r}")
    if not all(low <= high for low, high in domains.values()):
        raise ValueError("a domain is empty")
    terms: dict[str, Term] = {f"v{slot}": Node("input", slot=slot) for slot in range(len(domains))}

    def term(word: str) -> Term:
        return terms[word] if word.startswith("v") else float(word)

    for operation, *operands in (step.split(" ") for step in steps):
        terms[f"v{len(terms)}"] = apply(operation, *map(term, operands))
    if is_condition(term(result)):
        raise ValueError("its result is a condition")
    return Definition(domains, {"counts": True, "density": False}[outcome], term(result))
