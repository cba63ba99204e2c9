"""Gets each kind of Triton kernel ready to start: compiled and on a GPU, or in Triton's interpreter."""

import ctypes
import dataclasses
import functools
import threading
from collections.abc import Sequence

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel

from fusednll import _native
from fusednll.backends.gpu.kernels import Kernels, Launcher, family_of, side_by_side
from fusednll.backends.triton.kernel import fusednll_kernel
from fusednll.backends.triton.kind import Kind, describe_kind


def compile_kernel(kind: Kind, target: GPUTarget) -> CompiledKernel:
    """Every word is a plain integer to Triton, so it specialises on no size, address or number."""
    signature = {"words": ("i64",) * kind.words, "kind": "constexpr"}
    source = ASTSource(fusednll_kernel, signature, {"kind": kind})
    # Implicit contraction would depend on which outputs are wanted, and so would the bits.
    options = {"num_warps": kind.threads // target.warp_size, "enable_fp_fusion": False}
    return triton.compile(source, target, options)


class TiledKernels(Kernels):
    """The launches that the Triton kernel takes, however it is run."""

    in_tiles = True

    def widens(self, family: int) -> bool:
        return family_of(family).name == "categorical"  # A profile takes twice the registers here.


class TritonKernels(TiledKernels):
    def load(self, kinds: Sequence[_native.KernelKind]) -> list[Launcher]:
        described = [describe_kind(kind) for kind in kinds]  # Tracing is not for threads.
        with self._on_device():
            target = triton.runtime.driver.active.get_current_target()
            compiled = side_by_side(functools.partial(compile_kernel, target=target), described)
            return [self._launcher(kernel) for kernel in compiled]

    def _on_device(self) -> torch.cuda.device:
        return torch.cuda.device(self.device if self.device.type == "cuda" else -1)

    def _launcher(self, kernel: CompiledKernel) -> Launcher:
        run = kernel.run  # This loads it.
        # Deleting it would unload it under a graph that holds it, or at exit, when Triton is already gone.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(kernel))

        def launch(blocks: int, stream: int, words: tuple[int, ...]) -> None:
            # There is no launch metadata and there are no hooks, and the constant's value is not read.
            run(blocks, 1, 1, stream, kernel.function, kernel.packed_metadata, None, None, None, words, 0)

        def launch_on_device(blocks: int, stream: int, words: tuple[int, ...]) -> None:
            with self._on_device():
                launch(blocks, stream, words)

        # With a driver, the native code has already made the device current.
        return launch if self.driver else launch_on_device


class InterpretedKernels(TiledKernels):
    # The interpreter's time goes by operations and hardly by elements, so it gets few, large steps.
    threads, steps = 2048, 1

    # It keeps the current block, and its patches to Triton, in globals.
    _lock = threading.Lock()

    def __init__(self) -> None:
        super().__init__(torch.device("cpu"), None)

    def load(self, kinds: Sequence[_native.KernelKind]) -> list[Launcher]:
        return [functools.partial(self._interpret, describe_kind(kind)) for kind in kinds]

    def _interpret(self, kind: Kind, blocks: int, stream: int, words: tuple[int, ...]) -> None:
        from triton.runtime.interpreter import interpreter_builder as builder

        with self._lock, np.errstate(all="ignore"):
            # Offsets wrap around on purpose, and looking for that takes ten operations for each.
            options = builder.options
            builder.options = dataclasses.replace(options, sanitize_overflow=False)
            try:
                fusednll_kernel[(blocks,)](words, kind)
            finally:
                builder.options = options
