"""The compiled module, from csrc/python."""

from collections.abc import Callable
from typing import Any, overload

import torch
from torch import Tensor

from fusednll.backends.gpu.kernels import Kernels
from fusednll.core.call import Call, Gradients, Operands, Packing
from fusednll.programs.builder import Step as DeclaredStep

MAX_PARAMETERS: int
MAX_SLOTS: int
MAX_STATISTICS: int
WORDS: dict[str, int]  # The places of the words that every GPU kernel has.
families: tuple[str, ...]  # Those that were compiled in.
stages: tuple[str, ...]
polynomials: dict[str, tuple[tuple[float, ...], tuple[float, ...]]]  # For float32 and for float64.
instruction_sets: tuple[str, ...]  # Those this processor has, best first.

def share_threads_of(library: bytes, /) -> bytes:
    """Runs CPU work on the OpenMP runtime that a loaded library uses. Returns its file, or b"" for none."""

def family_number(name: str, /) -> int: ...
def family_name(number: int, /) -> str: ...
def define_family(name: str, parameters: int, /) -> None:
    """A user's. Each backend asks Python for its code."""

def define_program(
    name: str, parameters: int, has_event: bool, steps: list[DeclaredStep], outputs: list[int], /
) -> bool:
    """False if it is too large."""

class Step:
    """As in csrc/core/program.h."""

    kind: int
    formula: FormulaKind
    sources: list[int]
    results: list[int]
    floors: list[int]
    is_outermost: int

class Steps:
    reads: int
    outputs: list[int]
    steps: list[Step]

class Backend:
    is_asynchronous: bool
    one_pass_from: int  # From this many elements, a reduced loss may write its gradients during forward.

class CpuBackend(Backend):
    instruction_set: int  # An index into `instruction_sets`.
    pretended_capture: int
    join_from: int  # A program's steps are compiled as one loop once they have taken this many elements.
    def __init__(
        self,
        device: torch.device,
        load_loops: Callable[[FormulaKind, bool, str], int],
        load_joined: Callable[[list[int], list[tuple[int, int]], str], int],
        /,
    ) -> None: ...

class GpuBackend(Backend):
    def __init__(self, kernels: Kernels, /) -> None: ...

class FormulaKind:
    """csrc/core/formula.h explains it."""

    family: int
    parameters: int
    statistics: int
    constant: str
    links: list[str]
    floored: int
    small_floors: int
    positive_options: int
    ignore_nan: int
    sources: int
    outputs: int
    maxima: int

class Access:
    """How a GPU kernel reaches one operand. csrc/gpu/kind.h explains it."""

    data: int
    is_number: int
    is_position: int
    dtype: str
    size: int
    row_axes: int
    column_axes: int
    axes: int
    spacing: int
    run: int
    part: int
    parts: int
    sum: str
    partials: int

class KernelPass:
    """csrc/gpu/steps.h explains it. The names are those of the steps' families and stages."""

    outputs: int
    steps: Steps
    names: list[str]
    added: Steps
    added_names: list[str]
    hoisted: int
    def __bytes__(self) -> bytes: ...

class KernelKind:
    """What a GPU kernel is compiled for. csrc/gpu/kind.h explains it."""

    family: int
    formula: FormulaKind
    in_double: int
    wide_indices: int
    walk: str
    pack: int
    piece: int
    threads: int
    row_threads: int
    holds_row: int
    across: int
    passes: list[KernelPass]
    words: int
    upstream_values: Access
    sources: list[Access]
    outputs: list[Access]
    def name(self) -> str: ...
    def definition(self) -> str: ...
    def __bytes__(self) -> bytes: ...

class Description:
    """An operator's. `slots` has the slot of each tensor, and `numbers` a number or None for each slot."""

    def __init__(self, call: Call, backend: str, slots: list[int], numbers: list[Any], /) -> None: ...

def connect(
    *,
    is_watched: Callable[[], bool],
    choose_backend: Callable[..., Backend | None],
    record: Callable[..., Tensor],
    differentiate_reference: Callable[[Call, Operands, tuple[int, ...], Tensor], Gradients],
    raise_pending: Callable[[], None],
    raise_error: Callable[[int], None],
    make_error_cells: Callable[[torch.device], object],
    error_cells: dict[torch.device, memoryview],
    has_cuda_graph_trees: Callable[[], bool],
    guess_cells: Callable[[torch.device], int],
) -> None:
    """Comes before any function below."""

def loss(key: object, call: Call | None, packing: Packing | None, /, *operands: object) -> Tensor | None:
    """The loss, entered in autograd's graph. Operands at the end may be left out.

    None if the kernels cannot take the call directly, or if `call` is None and no earlier one had this `key`
    and this kind of operands.
    """

def forward(ctx: Any, results: tuple[Any, ...], /, *differentiated: Tensor) -> Tensor:
    """An autograd Function's. `results` has what becomes `ctx.job`, the tensors to save, and the loss."""

def backward(ctx: Any, upstream: Tensor, /) -> Gradients: ...

backward_method: Any  # The same, which binds to an instance as a function written in Python does.

def early_gradients(ctx_or_ticket: Any, /) -> Gradients | None:
    """What `backward` will return if the guess holds."""

@overload
def operator_loss(description: Description, tensors: list[Tensor], /) -> Tensor | None:
    """Without autograd. None if the kernels cannot take the tensors."""

@overload
def operator_loss(
    description: Description, tensors: list[Tensor], needed: list[bool], /
) -> tuple[Tensor, Tensor] | None:
    """With a ticket, which may hold the needed gradients for a guessed upstream gradient."""

def operator_gradients(
    description: Description,
    tensors: list[Tensor],
    upstream: Tensor,
    needed: list[bool],
    ticket: Tensor | None,
    /,
) -> list[Tensor] | None:
    """None if the kernels cannot take the tensors. It spends the ticket."""

def zero_if_clear(verdict: Tensor, /) -> Tensor | None:
    """A float32 0, if the verdict is a scalar 0 on the CPU and no GPU's error is pending."""

def look_at(held: dict[Any, Any], kept: Tensor, matrices: frozenset[str], /) -> list[Any] | None:
    """None if a tensor in `held` may do harm. Or else the values that it cannot read and that may hold more.

    A dropped entry may if it is NaN, float16, or of a size outside [2**-32, 2**32). Any but the first two is
    excused if a kept entry is of its kind, and the tensor is constant, one value, or named in `matrices`. If
    a tensor's shape neither starts with that of `kept` nor broadcasts to it, each entry counts as both.
    """

def has_suspect_losses(log_prob: Tensor, kept: Tensor, limit: float, /) -> bool:
    """Whether a dropped one is NaN or reaches `limit` in size. Also true of what it cannot read."""

def negated_total(
    log_prob: Tensor, kept: Tensor | None, is_mean: bool, /
) -> tuple[Tensor, Tensor | None, float] | None:
    """The loss without autograd, `kept` as autograd can save it, and what the sum was divided by.

    None unless the two are contiguous, of one size and on the CPU, and `log_prob` is float32 or float64.
    """

def negated_total_gradient(
    upstream: Tensor, kept: Tensor | None, shape: tuple[int, ...], divisor: float, /
) -> Tensor | None:
    """`upstream / -divisor` in `shape`, and 0 where not `kept`. None if it cannot read them."""

def with_stand_ins(
    values: Tensor, kept: Tensor, event_rank: int, stand_ins: Tensor | None, /
) -> Tensor | None:
    """`where(kept, values, stand_ins)` without autograd. None stands for the first kept element or event.

    The result is None if there is no such element, and for anything but plain tensors on the CPU.
    """

def exceeds_storage(tensor: Tensor, /) -> bool: ...
def forget() -> None:
    """Drops the known kinds of call, and the upstream gradients that guesses are made from."""
