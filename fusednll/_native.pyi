"""The compiled module, from csrc/python."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import torch

_Operands: TypeAlias = tuple[torch.Tensor | float | None, ...]
_Gradients: TypeAlias = tuple[torch.Tensor | None, ...]
_Allocate: TypeAlias = Callable[[int, torch.device], torch.Tensor]
_Axes: TypeAlias = tuple[tuple[int, ...], tuple[int, ...]]  # Sizes and strides, innermost first.

# Sources are numbered: a family's inputs from 0, then mask, weight, total weight and upstream from MASK.
MASK: int
SOURCE_COUNT: int
MAX_SLOTS: int

families: tuple[str, ...]
polynomials: dict[str, tuple[tuple[float, ...], tuple[float, ...]]]  # For float32 and for float64.
instruction_sets: tuple[str, ...]  # Those this processor has, best first.

class Recipe:
    def __init__(
        self,
        family: str,
        source_names: tuple[str, ...],
        links: list[tuple[str, float]],
        constant: str,
        scalar: float,
        ignore_nan: bool,
        reduction: str,
        dims: tuple[int, ...] | None,
        dtype: torch.dtype,
        /,
    ) -> None: ...

class Tiling:
    def __init__(self, pack: int, tile: int, strip: int, grain: int, max_blocks: int) -> None: ...

class Launch:
    gradient_scale: float
    def grid(self) -> tuple[int, int, int, int, int, int, int]:
        """rows, columns, block_rows, block_columns, row_blocks, column_blocks, tile_columns"""
    def source(self, source: int, /) -> _Axes: ...
    def output(
        self, index: int, /
    ) -> tuple[_Axes, Literal["none", "row", "column", "total"], int, int, float] | None:
        """axes, sum, results, parts, scale. Output 0 is the loss. None if this launch does not write it."""

class Plan:
    device: torch.device
    operands: _Operands
    upstream: torch.Tensor | float | None
    shape: tuple[int, ...]
    elements: int
    in_double: bool
    differentiable: bool
    def guess_upstream(self, value: float, /) -> None: ...
    def empty_loss(self) -> torch.Tensor: ...
    def empty_gradients(self, arguments: _Operands, needed: tuple[bool, ...], /) -> _Gradients:
        """`torch.empty_like` for each argument that is needed, and None for the others."""
    def schedule(
        self, loss: torch.Tensor | None, gradients: _Gradients, tiling: Tiling, /
    ) -> list[Launch]: ...

def plan(recipe: Recipe, operands: _Operands, upstream: torch.Tensor | None, /) -> Plan | None:
    """None if the kernels cannot take these tensors, or if they do not broadcast or share a device."""

def is_readable(tensor: torch.Tensor, /) -> bool:
    """Whether the tensor passes the guard that `plan` puts before every pointer."""

def run_cpu(
    plan: Plan,
    loss: torch.Tensor | None,
    gradients: _Gradients,
    allocate: _Allocate,
    instruction_set: int,
    threads: int,
    /,
) -> int:
    """Returns an error code, or 0."""
