"""Compiles CPU loops with the system's compiler, caches them, and loads them."""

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

from fusednll.backends import disk_cache

_BUILT = Path(__file__).with_name("built")  # The build copies the headers here, and each set's own options.
# Loops must round alike, whatever options CXX brings, or one pass and two would differ in their last bits.
_ROUNDING = ("-fno-fast-math", "-fno-unsafe-math-optimizations", "-ffp-contract=off")
_OPTIONS = ("-std=c++17", "-O2", *_ROUNDING, "-fno-exceptions", "-fvisibility=hidden", "-w")
_COMPILERS = ("c++", "g++", "clang++")


class CompileError(RuntimeError):
    """Its text completes a "because"."""


def obstacle() -> str:
    """Why there is no compiler, or "" if there is one."""
    if _compiler():
        return ""
    if named := os.environ.get("CXX"):
        return f"the C++ compiler that CXX names, {named}, was not found"
    return f"no C++ compiler was found: CXX is not set, and PATH has none of {', '.join(_COMPILERS)}"


def load(source: str, instruction_set: str) -> int:
    """The address of the `fusednll_loops` that the source defines."""
    try:
        return _address(_library(source, instruction_set))
    except subprocess.CalledProcessError as error:
        raise CompileError(
            f"{error.cmd[0]} failed with status {error.returncode}:\n{error.stderr[:2000]}"
        ) from error
    except OSError as error:
        raise CompileError(f"its kernel could not be built or loaded ({error})") from error


@functools.cache
def _compiler() -> tuple[str, ...]:
    """Its command, or none. CXX, when it is set, is the only one to try."""
    try:
        named = shlex.split(os.environ.get("CXX", ""))
    except ValueError:  # An open quotation.
        return ()
    commands = [named] if named else [[name] for name in _COMPILERS]
    return next((tuple(command) for command in commands if shutil.which(command[0])), ())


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
