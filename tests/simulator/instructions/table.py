"""The instructions that the simulator knows, and the modifiers that it knows for each."""

from tests.simulator.faults import Fault

_KNOWN = {}


def instruction(names, modifiers=""):
    """Registers a function of (threads, instruction, *operands). Both arguments are lists of words."""

    def register(function):
        for name in names.split():
            _KNOWN[name] = function, frozenset(modifiers.split())
        return function

    return register


def meaning(decoded):
    if decoded.name not in _KNOWN:
        raise Fault(f"unknown instruction {decoded.name}")
    function, modifiers = _KNOWN[decoded.name]
    if not modifiers.issuperset(decoded.modifiers):
        raise Fault(f"unknown modifier {', '.join(sorted(set(decoded.modifiers) - modifiers))}")
    return function
