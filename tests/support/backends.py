"""The backends under test. Their ids select them: `pytest -k "on_cuda or on_triton"`."""

import contextlib
import os
import random
from dataclasses import dataclass

import pytest
import torch

import fusednll as fn
from fusednll import _native
from fusednll.backends import errors, selection
from tests import simulator
from tests.emulator import kernels as emulator
from tests.support.stand_in import standing_in_for_the_gpu

GPU = torch.device("cuda", 0) if torch.cuda.is_available() else None
CPU = torch.device("cpu")
needs_gpu = pytest.mark.skipif(GPU is None, reason="needs a GPU")
needs_simulator = pytest.mark.skipif(bool(simulator.obstacle()), reason=simulator.obstacle())

SIMULATED_SHARE = float(os.environ.get("FUSEDNLL_TEST_SIMULATED_SHARE", "0.05"))


@contextlib.contextmanager
def changed(native, name, value):
    """As mock.patch.object, which would delete the attribute."""
    before = getattr(native, name)
    setattr(native, name, value)
    try:
        yield
    finally:
        setattr(native, name, before)


def _without_a_gpu():
    """The emulator if this is its run. Otherwise the simulator, for a seeded sample: each kind compiles."""
    if emulator.LIBRARY:
        return standing_in_for_the_gpu(emulator.EmulatedKernels())
    test = os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0]
    if random.Random(test).random() >= SIMULATED_SHARE:
        pytest.skip("cuda: needs a GPU or the emulator, and is not in the simulator's sample")
    if reason := simulator.obstacle():
        pytest.skip(reason)
    return simulator.simulated()


@dataclass(frozen=True)
class BackendUnderTest:
    name: str
    device: torch.device
    instruction_set: str | None = None

    def __str__(self):
        return f"on_{self.instruction_set or self.name}"

    @property
    def native(self):
        return selection.resolve(self.name, self.device)

    @property
    def emulated(self):
        """A GPU backend on CPU tensors, which is too slow for more than about 10^5 elements."""
        return self.name in ("cuda", "triton") and self.device.type == "cpu"

    @contextlib.contextmanager
    def active(self):
        with contextlib.ExitStack() as stack:
            if self.name == "cuda" and self.emulated:
                stack.enter_context(_without_a_gpu())
            if reason := selection.obstacle(self.name, self.device):
                pytest.skip(f"{self.name}: {reason}")
            _native.forget()
            if self.instruction_set:
                index = _native.instruction_sets.index(self.instruction_set)
                stack.enter_context(changed(self.native, "instruction_set", index))
            stack.enter_context(fn.backend(self.name))
            yield
        assert not errors.take_pending(), "the test left an error for a later call"

    def passes(self, count):
        """Makes reduced losses of any size take one pass (if the guess holds), or two."""
        if self.name == "reference":
            return contextlib.nullcontext()
        return changed(self.native, "one_pass_from", 0 if count == 1 else 2**62)


REFERENCE = BackendUnderTest("reference", GPU or CPU)
CPU_KERNELS = [BackendUnderTest("cpu", CPU, name) for name in _native.instruction_sets]
KERNELS = [
    *CPU_KERNELS,
    BackendUnderTest("cuda", GPU or CPU),
    BackendUnderTest("triton", GPU or CPU),
]


@contextlib.contextmanager
def raises_domain_error(match):
    """At once on the CPU, and on a GPU once it has caught up."""
    with pytest.raises(ValueError, match=match):
        yield
        fn.check_errors()
