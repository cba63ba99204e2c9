"""The backends under test. Their ids select them: `pytest -k "on_cuda or on_triton"`."""

import contextlib
import importlib
from dataclasses import dataclass
from unittest import mock

import pytest
import torch

import fusednll as fn
from fusednll import _native
from fusednll.backends import cpu, errors, selection
from fusednll.engine import forecast

GPU = torch.device("cuda", 0) if torch.cuda.is_available() else None
CPU = torch.device("cpu")
needs_gpu = pytest.mark.skipif(GPU is None, reason="needs a GPU")


@dataclass(frozen=True)
class BackendUnderTest:
    name: str
    device: torch.device
    instruction_set: str | None = None

    def __str__(self):
        return f"on_{self.instruction_set or self.name}"

    @property
    def module(self):
        return importlib.import_module(f"fusednll.backends.{self.name}")

    @property
    def emulated(self):
        """A GPU backend on CPU tensors, which is too slow for more than about 10^5 elements."""
        return self.name in ("cuda", "triton") and self.device.type == "cpu"

    @contextlib.contextmanager
    def active(self):
        if reason := selection.obstacle(self.name, self.device):
            pytest.skip(f"{self.name}: {reason}")
        index = _native.instruction_sets.index(self.instruction_set or _native.instruction_sets[0])
        forecast._forecasts.clear()
        with fn.backend(self.name), mock.patch.object(cpu, "instruction_set", index):
            yield
        assert not errors.take_pending(), "the test left an error for a later call"

    def passes(self, count):
        """Makes reduced losses of any size take one pass (if the guess holds), or two."""
        if self.name == "reference":
            return contextlib.nullcontext()
        return mock.patch.object(self.module, "ONE_PASS_FROM", 0 if count == 1 else 2**62)


REFERENCE = BackendUnderTest("reference", GPU or CPU)
KERNELS = [
    *[BackendUnderTest("cpu", CPU, name) for name in _native.instruction_sets],
    BackendUnderTest("cuda", GPU or CPU),
    BackendUnderTest("triton", GPU or CPU),
]


@contextlib.contextmanager
def raises_domain_error(match):
    """At once on the CPU, and on a GPU once it has caught up."""
    with pytest.raises(ValueError, match=match):
        yield
        fn.check_errors()
