"""What csrc/gpu asks of Python, for the CUDA and the Triton backend alike: kernels, a stream and memory."""

import abc
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias, TypeVar

import torch

from fusednll import _native
from fusednll.backends.gpu.driver import Driver
from fusednll.core import internals
from fusednll.families import FAMILIES, Family

Launcher: TypeAlias = Callable[[int, int, tuple[int, ...]], object]
"""Takes the number of blocks, the stream and the kernel's words."""


_SHORT_PROGRAMS = ("categorical", "poisson_multinomial")

_Source = TypeVar("_Source")
_Compiled = TypeVar("_Compiled")


def side_by_side(compile_one: Callable[[_Source], _Compiled], sources: Sequence[_Source]) -> list[_Compiled]:
    """NVRTC, Triton's passes and ptxas all let go of the GIL."""
    with ThreadPoolExecutor() as pool:
        try:
            compiled = pool.map(compile_one, sources)
        except RuntimeError:  # A pool takes no work once the main thread has ended, but training may go on.
            compiled = map(compile_one, sources)
        return list(compiled)


def family_of(index: int) -> Family:
    return FAMILIES[_native.family_name(index)]


class Kernels(abc.ABC):
    """One compiler's kernels for one device, which is the CPU where they are simulated or interpreted."""

    threads = 128  # In a block, unless it sweeps long rows.
    steps = 8  # A thread's start and end cost about a hundred instructions, which this many steps pay for.
    in_tiles = False  # In whole rows too, a pack must be a power of two and a row whole pieces long.

    def __init__(self, device: torch.device, driver: Driver | None) -> None:
        self.device, self.driver = device, driver
        self.current_stream: Callable[[], int] = (
            functools.partial(internals.current_cuda_stream, device.index) if device.type == "cuda" else int
        )

    @abc.abstractmethod
    def load(self, kinds: Sequence[_native.KernelKind]) -> list[int] | list[Launcher]:
        """For each kind, a function for the driver to launch, or else a launcher of its own."""

    def appetite(self, family: int) -> tuple[int, int, int]:
        """A block's threads and fewest steps, and the most elements that one thread takes in a step."""
        declared = family_of(family)
        is_short = declared.is_short or declared.name in _SHORT_PROGRAMS
        return self.threads, self.steps, 16 if declared.name == "given" else 8 if is_short else 4

    def row_pack(self, family: int) -> int:
        """The most float32 elements of a whole row that one thread holds. At 0, each pass is a launch."""
        return 16 if family_of(family).name in _SHORT_PROGRAMS else 8

    def widens(self, family: int) -> bool:
        """Whether long rows may be swept by blocks so wide that a thread has only 128 registers."""
        return family_of(family).name in _SHORT_PROGRAMS

    def allocate(self, doubles: int, zeroed: int) -> torch.Tensor:
        """A workspace whose first `zeroed` values are 0."""
        workspace = torch.empty(doubles, dtype=torch.float64, device=self.device)
        if zeroed:
            workspace[:zeroed].zero_()
        return workspace

    def is_capturing(self) -> bool:
        """Asked only where there is no driver."""
        if self.device.type != "cuda":
            return False
        with torch.cuda.device(self.device):
            return torch.cuda.is_current_stream_capturing()
