"""Compiles the CPU loops of a user's family with the system's compiler, caches them, and loads them."""

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from fusednll import _native
from fusednll.backends import disk_cache, selection
from fusednll.custom.registry import header
from fusednll.families import FAMILIES
from fusednll.formulas.expression import Expression, reachable

_BUILT = Path(__file__).with_name("built")  # The build copies the headers here, and each set's own options.
# Contracting a * b + c differently in two loops would make one pass and two differ in their last bits.
_OPTIONS = ("-std=c++17", "-O2", "-ffp-contract=off", "-fno-exceptions", "-fvisibility=hidden", "-w")
_COMPILERS = ("c++", "g++", "clang++")
_LONG = 500  # A formula of this `_length` takes about three seconds to compile into all its loops.

_failures: dict[str, str] = {}  # By family.


def obstacle(family: str) -> str:
    """Why a user's family runs unfused on the CPU, or "" if nothing is known to stop it."""
    if not _compiler():
        if named := os.environ.get("CXX"):
            return f"the C++ compiler that CXX names, {named}, was not found"
        return f"no C++ compiler was found: CXX is not set, and PATH has none of {', '.join(_COMPILERS)}"
    return _failures.get(family, "")


def load(formula: _native.FormulaKind, in_double: bool, instruction_set: str) -> int:
    """The address of its FormulaLoops, or 0 if it must run unfused. The native module asks once for each."""
    family = _native.family_name(formula.family)
    if not obstacle(family):
        try:
            return _address(_library(_source(family, formula, in_double), instruction_set))
        except subprocess.CalledProcessError as error:
            _failures[family] = (
                f"{error.cmd[0]} failed with status {error.returncode}:\n{error.stderr[:2000]}"
            )
        except OSError as error:
            _failures[family] = f"its kernel could not be built or loaded ({error})"
    selection.warn_once(f"fusednll runs your own family unfused on the CPU, because {obstacle(family)}")
    return 0


@functools.cache
def _compiler() -> tuple[str, ...]:
    """Its command, or none. CXX, when it is set, is the only one to try."""
    named = shlex.split(os.environ.get("CXX", ""))
    commands = [named] if named else [[name] for name in _COMPILERS]
    return next((tuple(command) for command in commands if shutil.which(command[0])), ())


def _source(family: str, formula: _native.FormulaKind, in_double: bool) -> str:
    links = ", ".join(f"fusednll::Link::k{link.title()}" for link in formula.links)
    return f"""{header(family)}
struct OwnLoops {{
  using Family = fusednll::families::{family};
  using T = {"double" if in_double else "float"};
  static constexpr fusednll::Link kLinks[] = {{{links}}};
  static constexpr uint32_t kFloored = {formula.floored}, kSmallFloors = {formula.small_floors};
  static constexpr bool kIsLong = {str(_length(FAMILIES[family].trace()) > _LONG).lower()};
}};

#include "cpu/own_family.h"
"""


def _length(roots: list[Expression]) -> int:
    """Roughly in instructions, once all is inlined."""

    def of_one(node: Expression) -> int:
        if node.operation == "call":
            return 1 if node.detail.is_seldom_called else _length([node.detail.trace()[1]])
        return 10 if node.operation in ("exp", "log", "polynomial") else int(bool(node.operands))

    return sum(map(of_one, reachable(roots)))


def _library(source: str, instruction_set: str) -> bytes:
    of_set = filter(None, (_BUILT / f"{instruction_set}.options").read_text().split(";"))
    command = (*_compiler(), *_OPTIONS, *of_set, f"-DFUSEDNLL_ISA={instruction_set}")
    key = "\n".join([_version(_compiler()), platform.machine(), *command, _digest_of_headers(), source])
    return disk_cache.cached(key, lambda: _compile(command, source))


@functools.cache
def _version(compiler: tuple[str, ...]) -> str:
    return _run(*compiler, "--version")


@functools.cache
def _digest_of_headers() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(_BUILT.rglob("*.h")))).hexdigest()


def _compile(command: tuple[str, ...], source: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        code, library = Path(folder, "loops.cpp"), Path(folder, "loops.so")
        code.write_text(source)
        _run(*command, f"-I{_BUILT / 'include'}", "-shared", "-fPIC", str(code), "-o", str(library))
        return library.read_bytes()


def _run(*command: str) -> str:
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", check=True
    ).stdout


def _address(library: bytes) -> int:
    """It is loaded from a copy of its own, which no other process can replace, and is never unloaded."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "loops.so")
        path.write_bytes(library)
        return ctypes.addressof(ctypes.c_char.in_dll(ctypes.CDLL(str(path)), "fusednll_loops"))
