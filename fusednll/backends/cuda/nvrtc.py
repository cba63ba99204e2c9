"""Compiles one kernel with NVRTC, which torch's CUDA wheels bring, and keeps the result on disk."""

import functools
import hashlib
from pathlib import Path
from typing import Any

from fusednll.backends import disk_cache

HEADERS = Path(__file__).with_name("built") / "include"  # The build copies them from csrc.
# Contracting a * b + c differently in two kernels would make one pass and two differ in their last bits.
_OPTIONS = ("--std=c++17", "--fmad=false", "--device-as-default-execution-space", "--minimal")


def _call(name: str, *arguments: Any) -> Any:
    from cuda.bindings import nvrtc  # A CPU build of torch comes without it.

    status, *results = getattr(nvrtc, name)(*arguments)
    if status:
        raise RuntimeError(f"{name} failed with {status.name}")
    return results[0] if len(results) == 1 else results


@functools.cache
def version() -> str:
    return "{}.{}".format(*_call("nvrtcVersion"))


def architectures() -> list[int]:
    return _call("nvrtcGetSupportedArchs")


@functools.cache
def _headers() -> tuple[dict[str, bytes], str]:
    """By name, and a digest of them all."""
    paths = sorted(path for path in HEADERS.rglob("*") if path.is_file())
    headers = {path.relative_to(HEADERS).as_posix(): path.read_bytes() for path in paths}
    return headers, hashlib.sha256(b"".join(headers.values())).hexdigest()


def cubin(source: str, architecture: int) -> bytes:
    options = (f"--gpu-architecture=sm_{architecture}", *_OPTIONS)
    key = "\n".join([f"NVRTC {version()}", *options, _headers()[1], source])
    return disk_cache.cached(key, lambda: _compile(source, options))


def _compile(source: str, options: tuple[str, ...]) -> bytes:
    headers, _ = _headers()
    names = [name.encode() for name in headers]
    program = _call(
        "nvrtcCreateProgram", source.encode(), b"kernel.cu", len(names), [*headers.values()], names
    )
    try:
        _call("nvrtcCompileProgram", program, len(options), [option.encode() for option in options])
        return _output(program, "CUBIN")
    except RuntimeError as error:
        log = _output(program, "ProgramLog").decode(errors="replace").rstrip("\0")
        raise RuntimeError(f"{error}:\n{source}\n{log}") from None
    finally:
        _call("nvrtcDestroyProgram", program)


def _output(program: Any, name: str) -> bytes:
    buffer = bytearray(_call(f"nvrtcGet{name}Size", program))
    _call(f"nvrtcGet{name}", program, buffer)
    return bytes(buffer)
