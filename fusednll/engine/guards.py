"""Adds the guards that torch.compile lacks on a chosen class, and drops those on our own definitions.

It traces the constructors of links and distributions, and would check each name that they read before every
call of the graph. That takes about as long as a small loss does. Whatever can change keeps its guard: the
chosen backend, registries, what a user's family has captured, `fusednll`'s own names, public methods, and all
that is torch's or the caller's.
"""

import inspect
import re
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import torch

from fusednll.core import internals

_PACKAGE = "fusednll."
_FOLDER = Path(__file__).parents[1]
# A guard names what it reads by a path from the globals or locals, such as G['fn'].nll.__defaults__[0].
_STEP = re.compile(r"\.(\w+)|\['(\w+)'\]|\[(\d+)\]")
_PATH = re.compile(rf"[GL](?:{_STEP.pattern})+")
_OWN_MODULE = re.compile(r"G\['__import_fusednll_dot_\w+'\]")  # As Dynamo names those whose code it traces.


@internals.assume_constant_result  # So it runs as the compiler meets it.
def guard_chosen_classes() -> None:
    """For constructors, under torch.compile.

    It puts no guard on a class in a closure, nor on an argument or attribute whose class it has already met
    as a global. A graph for `link=Softplus` would then run for `link=Exp` too.
    """
    internals.guard_classes(lambda cls: bool(_our_bases(cls)))


def drop_needless_guards(graph: object) -> None:
    internals.drop_guards(_is_needless)


def _is_needless(path: str, scopes: dict[str, Any], reader: str) -> bool:
    """`reader` is the file whose code first read it."""
    if path.startswith("G['__builtins_dict"):
        return Path(reader).is_relative_to(_FOLDER)
    if _OWN_MODULE.fullmatch(path):
        return True
    if not _PATH.fullmatch(path):
        return False
    owner, steps = scopes[path[0]], _STEP.findall(path)
    for number, (attribute, key, index) in enumerate(steps, 1):
        if isinstance(owner, torch.Tensor):
            return False
        if attribute:
            value = getattr(owner, attribute, None)
            if _is_fixed(owner, attribute, value, is_last=number == len(steps)):
                return True
        elif key and type(owner) is dict:
            value = owner.get(key)
        elif index and type(owner) in (tuple, list):
            value = owner[int(index)]
        else:
            return False
        owner = value
    return False


def _is_fixed(owner: object, name: str, value: object, is_last: bool) -> bool:
    """Whether `owner.name` never changes. Unless it `is_last` in the path, nor may anything inside it."""
    if type(owner) is ModuleType and owner.__name__.startswith(_PACKAGE):
        is_a_name = isinstance(value, ModuleType | type | float)
        return isinstance(value, FunctionType | BuiltinFunctionType) or (is_last and is_a_name)
    if isinstance(owner, type) and not name.startswith("__"):
        is_constant = isinstance(value, str | bool | float | tuple | None)
        is_private_method = isinstance(value, FunctionType) and name.startswith("_")
        return (is_constant or is_private_method) and _is_declared_by_us(owner, name)
    if isinstance(owner, FunctionType) and name == "__defaults__":
        # Its code keeps a guard, which stands for the defaults unless it is a nested function's.
        code = owner.__code__  # Its names may have been copied by `functools.wraps`.
        return Path(code.co_filename).is_relative_to(_FOLDER) and not code.co_flags & inspect.CO_NESTED
    return False


def _is_declared_by_us(cls: type, name: str) -> bool:
    return any(name in vars(each) or name in inspect.get_annotations(each) for each in _our_bases(cls))


def _our_bases(cls: type) -> list[type]:
    return [each for each in cls.__mro__ if str(each.__module__).startswith(_PACKAGE)]
