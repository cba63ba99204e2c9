"""Which backend runs a call."""

import contextlib
import functools
import importlib
import os
import threading
from collections.abc import Iterator
from typing import cast

import torch

from fusednll.backends.interface import Backend

NAMES = ("cuda", "triton", "cpu", "reference")
_PREFERRED = {"cpu": ("cpu",), "cuda": ("cuda", "triton")}


def _checked(name: str, origin: str) -> str:
    if name not in NAMES:
        raise ValueError(f"{origin} must be one of {NAMES}, not {name!r}")
    return name


_DEFAULT = _checked(_name, "FUSEDNLL_BACKEND") if (_name := os.environ.get("FUSEDNLL_BACKEND")) else None


class _Request(threading.local):
    def __init__(self) -> None:
        self.name = _DEFAULT  # torch.compile 2.11 would read a class attribute in place of the thread's own.


request = _Request()


@contextlib.contextmanager
def backend(name: str) -> Iterator[None]:
    """Runs this thread's losses, and their backward passes, on "cuda", "triton", "cpu" or "reference"."""
    previous, request.name = request.name, _checked(name, "backend")
    try:
        yield
    finally:
        request.name = previous


def _load(name: str) -> Backend:
    return cast(Backend, importlib.import_module(f"fusednll.backends.{name}"))


def obstacle(name: str, device: torch.device) -> str:
    """Why a backend cannot run on a device, or "" if it can."""
    return "" if name == "reference" else _load(name).obstacle(device)


def default_name(device: torch.device) -> str:
    return next((name for name in _PREFERRED.get(device.type, ()) if not obstacle(name, device)), "reference")


@functools.cache
def resolve(name: str | None, device: torch.device) -> Backend | None:
    """The named backend, or the device's default. None stands for the reference."""
    name = name or default_name(device)
    if reason := obstacle(name, device):
        raise RuntimeError(f"the {name} backend cannot run: {reason}")
    return None if name == "reference" else _load(name)
