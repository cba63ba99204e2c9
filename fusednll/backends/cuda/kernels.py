"""Gets each kind of CUDA kernel onto a GPU: precompiled if it is a usual one, and otherwise from NVRTC."""

import functools
from collections.abc import Iterable, Sequence

import torch

from fusednll import _native
from fusednll.backends.cuda import nvrtc
from fusednll.backends.gpu.driver import Driver, DriverError
from fusednll.backends.gpu.kernels import Kernels, side_by_side
from fusednll.custom.registry import family_header
from fusednll.programs.builder import StepKind

PRECOMPILED = nvrtc.HEADERS.with_name("usual")  # A cubin for each architecture, if the build found nvcc.
_OLDEST_ARCHITECTURE = 70  # CUDA 12's NVRTC knows older ones, which have no __grid_constant__.


def precompiled_architectures() -> list[int]:
    return sorted(int(path.stem.removeprefix("sm_")) for path in PRECOMPILED.glob("sm_*.cubin"))


def best_fit(architectures: Iterable[int], gpu: int) -> int | None:
    """Machine code runs on its own architecture, and on later ones of the same generation."""
    return max((each for each in architectures if gpu // 10 * 10 <= each <= gpu), default=None)


def source_of(kind: _native.KernelKind) -> str:
    steps = [pair for each in kind.passes for pair in zip(each.steps.steps, each.names, strict=True)]
    families = sorted({name for step, name in steps if step.kind == StepKind.FAMILY})
    stages = ['#include "stages/all.h"'] if any(step.kind == StepKind.STAGE for step, _ in steps) else []
    return "\n".join(
        ['#include "cuda/kernel.cuh"', *map(family_header, families), *stages, kind.definition(), ""]
    )


class CudaKernels(Kernels):
    driver: Driver

    def __init__(self, device: torch.device, driver: Driver) -> None:
        super().__init__(device, driver)
        if driver.architecture < _OLDEST_ARCHITECTURE:
            raise RuntimeError(f"sm_{driver.architecture} is older than sm_{_OLDEST_ARCHITECTURE}")
        architecture = best_fit(nvrtc.architectures(), driver.architecture)
        if architecture is None:
            raise RuntimeError(f"NVRTC {nvrtc.version()} does not compile for sm_{driver.architecture}")
        self._architecture = architecture

    def load(self, kinds: Sequence[_native.KernelKind]) -> list[int]:
        usual = [self._usual_module(kind) for kind in kinds]
        sources = [source_of(kind) for kind, module in zip(kinds, usual, strict=True) if not module]
        cubins = iter(side_by_side(functools.partial(nvrtc.cubin, architecture=self._architecture), sources))
        modules = [module or self.driver.load_module(next(cubins)) for module in usual]
        return [
            self.driver.function(module, kind.name()) for module, kind in zip(modules, kinds, strict=True)
        ]

    def _usual_module(self, kind: _native.KernelKind) -> int | None:
        return self._precompiled_module if kind.name().encode() in self._precompiled else None

    @functools.cached_property
    def _precompiled(self) -> bytes:
        architecture = best_fit(precompiled_architectures(), self.driver.architecture)
        return (PRECOMPILED / f"sm_{architecture}.cubin").read_bytes() if architecture else b""

    @functools.cached_property
    def _precompiled_module(self) -> int | None:
        try:
            return self.driver.load_module(self._precompiled)
        except DriverError:  # The build's nvcc may be newer than the driver. Torch's NVRTC never is.
            return None
