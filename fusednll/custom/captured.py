"""Tells cheaply that nothing has changed which a function reads from outside.

It follows the function's bytecode to its globals, closure and defaults, through attributes, plain containers
and the functions that it calls. What it cannot follow counts as changed every time.
"""

import dis
import functools
import numbers
import operator
import types
from collections.abc import Callable
from typing import Any

import torch

# What these hold is taken to stay as it is.
_LIBRARIES = ("torch", "math", "numpy", "scipy", "operator", "_operator")
_PURE_BUILTINS = (
    *("abs", "all", "any", "divmod", "isinstance", "len", "max", "min", "pow", "round", "sum"),
    *("bool", "dict", "enumerate", "float", "int", "list", "map", "range", "reversed", "tuple", "zip"),
    *("AssertionError", "TypeError", "ValueError"),
)
_MOST_ITEMS = 1024  # Of a container. Following more would cost about what tracing again does.
_MISSING = object()


class _Opaque(Exception):
    pass


class Captured:
    """What the function would read if it were called now."""

    def __init__(self, function: Callable[..., object]) -> None:
        # Each way to read something, and the very object that it gave.
        self._reads: list[tuple[Callable[[], object], object]] = []
        self._seen: set[int] = set()
        try:
            self._follow(function)
        except Exception:  # Also a property's own, or an empty cell's. Tracing will meet it if it matters.
            self._reads = [(object, None)]

    def is_unchanged(self) -> bool:
        try:
            for read, value in self._reads:
                if read() is not value:
                    return False
        except Exception:
            return False
        return True

    def _watch(self, getter: Callable[..., object], *arguments: object) -> Any:
        read = functools.partial(getter, *arguments)
        self._reads.append((read, value := read()))
        return value

    def _follow(self, value: Any) -> None:
        """For a value that may be used in any way."""
        if _is_fixed(value) or id(value) in self._seen:
            return
        self._seen.add(id(value))
        if type(value) is types.FunctionType:
            self._follow_code(self._watch(getattr, value, "__code__"), value)
            parts = [self._watch(getattr, value, name) for name in ("__defaults__", "__kwdefaults__")]
        elif type(value) is functools.partial:
            parts = [value.func, value.args, value.keywords]
        elif type(value) is tuple:
            parts = list(value)
        elif type(value) in (list, dict) and self._watch(len, value) <= _MOST_ITEMS:
            keys = list(value) if type(value) is dict else range(len(value))
            parts = [*keys, *[self._watch(operator.getitem, value, key) for key in keys]]
        else:
            raise _Opaque
        for part in parts:
            self._follow(part)

    def _follow_code(self, code: types.CodeType, function: types.FunctionType) -> None:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        value = None  # What the instructions so far have loaded from outside.
        for step in dis.get_instructions(code):
            if step.opname == "EXTENDED_ARG":
                continue
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                if not _is_fixed(value) and type(value) not in (tuple, list, dict):
                    value = self._watch(getattr, value, step.argval)
                continue
            self._follow(value)
            value = None
            if step.opname == "LOAD_GLOBAL":
                value = self._watch(function.__globals__.get, step.argval, _MISSING)
                value = None if value is _MISSING and step.argval in _PURE_BUILTINS else value
            elif step.opname == "LOAD_DEREF" and step.argval in cells:
                value = self._watch(getattr, cells[step.argval], "cell_contents")
            elif step.opname == "LOAD_BUILD_CLASS" or (
                step.opname == "IMPORT_NAME" and not _is_library(step.argval)
            ):
                raise _Opaque
        for inner in code.co_consts:
            if isinstance(inner, types.CodeType):
                self._follow_code(inner, function)


def _is_fixed(value: object) -> bool:
    if isinstance(value, types.ModuleType):
        return _is_library(value.__name__)
    if isinstance(value, types.FunctionType):  # Its `__module__` may have been copied by `functools.wraps`.
        return _is_library(value.__globals__.get("__name__")) and not value.__closure__
    if isinstance(value, type | types.BuiltinFunctionType):
        return _is_library(value.__module__)
    return value is None or isinstance(value, numbers.Number | str | torch.dtype)


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES
