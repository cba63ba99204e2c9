"""What is measured: contenders that compute the same tensors from the same inputs."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from torch import Tensor

Outputs = tuple[Tensor, ...]
"""The loss, then the gradient of each parameter."""


@dataclass(frozen=True, eq=False)
class Batch:
    """The inputs of one call. A loss receives `*parameters, *data`."""

    parameters: tuple[Tensor, ...]
    """The tensors that get a gradient. Without any, the call is forward alone."""
    data: tuple[Tensor, ...]
    upstream: Tensor | None = None
    """The gradient that backward starts from, where it is not 1."""

    def __post_init__(self) -> None:
        for parameter in self.parameters:
            parameter.requires_grad_()

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (*self.parameters, *self.data)

    def forward_only(self) -> "Batch":
        return Batch((), tuple(tensor.detach() for tensor in self.tensors))


Step = Callable[[Batch], Outputs]


@dataclass(frozen=True)
class Contender:
    name: str
    step: Step
    batches: Sequence[Batch]
    """Successive calls cycle through these."""
    context: Callable[[], AbstractContextManager[object]] = nullcontext
    """Entered around a run of calls, outside the timed region."""


@dataclass(frozen=True)
class Contest:
    ours: Sequence[Contender]
    peers: Sequence[Contender]
    reference: Step
    """What every contender must agree with."""
    lead_in_calls: int = 1
    """Untimed calls before each run, since contenders disturb one another's heap, caches and guesses."""


@dataclass(frozen=True)
class Case:
    """One row of a table. Its tensors exist only while it is measured."""

    group: str
    """Rows of one group share a geometric mean."""
    name: str
    shape: tuple[int, ...]
    """The loss's shape before any reduction."""
    build: Callable[[], Contest]
    peers: Sequence[str]
    """The peers that run unless the user names others."""
    streams_its_inputs: bool = True
    """Whether reading the inputs and writing the outputs once is the least the call must do."""

    @property
    def title(self) -> str:
        return f"{self.name} {'x'.join(map(str, self.shape))}"
