"""Whether an object computes what torch's class does, which a subclass or a patch may have changed."""

import sys
from typing import Any

_ABSENT = object()


def is_torchs(attribute: Any, owner: type) -> bool:
    """Whether a method or property was written in the class's own module, and so is no earlier patch."""
    function = getattr(attribute, "wrapped", None) or getattr(attribute, "fget", attribute)
    return getattr(function, "__globals__", None) is vars(sys.modules[owner.__module__])


class Inherited:
    """What one of torch's classes reads for a `log_prob`: methods and properties, and plain attributes."""

    def __init__(self, owner: type, computed: tuple[str, ...] = (), held: tuple[str, ...] = ()) -> None:
        self.owner, self.held = owner, held
        self.computed = tuple([(name, _as_written(owner, name)) for name in computed])

    def change_in(self, instance: object) -> str:
        """Says what is no longer torch's, or gives "" if nothing is."""
        kind = type(instance)
        if kind.__getattribute__ is not object.__getattribute__:
            return f"{kind.__name__} overrides __getattribute__"
        for name in self.held:
            if hasattr(kind, name):
                return f"{kind.__name__} overrides {name}"
        for name, written in self.computed:
            if _definition(kind, name) is not written:
                return f"{kind.__name__} overrides {name}"
            if callable(written) and name in instance.__dict__:
                return f"this {kind.__name__} was given its own {name}"
        return ""


def _definition(kind: type, name: str) -> object:
    """`getattr` would give a new object each time for a lazy property."""
    for parent in kind.__mro__:
        if name in parent.__dict__:
            return parent.__dict__[name]
    return None


def _as_written(owner: type, name: str) -> object:
    parent = next(each for each in owner.__mro__ if name in vars(each))
    return vars(parent)[name] if is_torchs(vars(parent)[name], parent) else _ABSENT
