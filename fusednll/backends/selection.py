"""Which backend runs a call."""

import contextlib
import contextvars
import functools
import importlib
import os
import threading
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch

from fusednll import _native
from fusednll.core.internals import context_of_backward, current_backward

NAMES = ("cuda", "triton", "cpu", "reference")
PREFERRED = {"cpu": ("cpu",), "cuda": ("cuda", "triton")}  # By device type. After a change, call `forget`.


def _checked(name: str, origin: str) -> str:
    if name not in NAMES:
        raise ValueError(f"{origin} must be one of {NAMES}, not {name!r}")
    return name


DEFAULT = _checked(_name, "FUSEDNLL_BACKEND") if (_name := os.environ.get("FUSEDNLL_BACKEND")) else ""


class _Request(threading.local):
    def __init__(self) -> None:
        self.name = ""  # torch.compile 2.11 would read a class attribute in place of the thread's own.


request = _Request()
# The attributes of a `request`, for autograd's threads to look at: of the thread whose context this is, and
# of the one that last started a loss.
_own: contextvars.ContextVar[dict[str, Any]] = contextvars.ContextVar("fusednll_request")
_latest: dict[str, Any] = {"name": ""}


@contextlib.contextmanager
def backend(name: str) -> Iterator[None]:
    """Runs this thread's losses, and their backward passes, on "cuda", "triton", "cpu" or "reference"."""
    previous, request.name = request.name, _checked(name, "backend")
    try:
        yield
    finally:
        request.name = previous


def requested() -> str:
    """The name that this thread's losses are to use, or "" for the device's default.

    On a GPU, a checkpoint recomputes on a thread of autograd's, which follows the one that called backward.
    Where torch does not say which that is, it is taken to be the last to have started a loss.
    """
    global _latest
    state = request.__dict__
    if state is _latest:
        pass  # The usual case, in which torch need not be asked.
    elif current_backward() == -1:
        _latest = state
        _own.set(state)
    elif not state["name"]:
        state = _own.get({}) or context_of_backward().get(_own, _latest)
    return state["name"] or DEFAULT


def _load(name: str) -> ModuleType:
    return importlib.import_module(f"fusednll.backends.{name}")


def obstacle(name: str, device: torch.device) -> str:
    """Why a backend cannot run on a device, or "" if it can."""
    return "" if name == "reference" else _load(name).obstacle(device)


def default_name(device: torch.device) -> str:
    return next((name for name in PREFERRED.get(device.type, ()) if not obstacle(name, device)), "reference")


@functools.cache
def resolve(name: str, device: torch.device) -> _native.Backend | None:
    """The named backend, or for "" the device's default. None stands for the reference."""
    if not name:
        name, best = default_name(device), PREFERRED.get(device.type, ("reference",))[0]
        if name != best:
            warn_once(
                f"fusednll uses its {name} backend, because {best} cannot run: {obstacle(best, device)}"
            )
        return resolve(name, device)
    if reason := obstacle(name, device):
        raise RuntimeError(f"the {name} backend cannot run: {reason}")
    return None if name == "reference" else _load(name).open(device)


def choose(device: torch.device, name: str = "") -> _native.Backend | None:
    return resolve(name or requested(), device)


@functools.cache
def warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def forget() -> None:
    """Drops the open backends, the known kinds of call, and what was learned of upstream gradients."""
    resolve.cache_clear()
    _native.forget()
