"""What a distribution's parameter can be besides a tensor or a number: a link, or a part of a packed head."""

from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any, ClassVar, TypeAlias

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from fusednll.core.arguments import as_dim, as_number, require_tensor
from fusednll.distributions import heads
from fusednll.distributions.arithmetic import NotATensor
from fusednll.distributions.containers import as_pytree
from fusednll.distributions.heads import Part, chunk, unbind
from fusednll.engine.guards import guard_chosen_classes

__all__ = ["Exp", "Link", "Parameter", "Part", "Sigmoid", "Softmax", "Softplus", "chunk", "unbind"]


@dataclass(eq=False, repr=False, init=False)
class Link(NotATensor):
    """A positive function of a raw value, plus a floor. Nothing is computed until the kernel runs."""

    raw: Tensor | Part
    floor: float
    name: ClassVar[str]
    _in_torch: ClassVar[str]

    def __init_subclass__(cls) -> None:
        as_pytree(cls)

    def __init__(self, raw: Tensor | Part, floor: float = 0.0) -> None:
        if is_dynamo_compiling():
            guard_chosen_classes()
        if type(raw) is not Part and not isinstance(raw, Tensor):
            require_tensor(raw, f"{type(self).__name__}'s raw value")
        self.raw, self.floor = raw, floor if type(floor) is float else as_number(floor, "floor")
        if not 0 <= self.floor < inf:
            raise ValueError(f"floor must be finite and non-negative, not {floor}")

    def advice(self) -> str:
        return (
            f"{type(self).__name__} is not a Tensor, and only a distribution's parameter can be one. Write "
            f"{self._in_torch}, or take the distribution's attribute, which has the link applied"
        )


class Exp(Link):
    """`exp(raw) + floor`"""

    name, _in_torch = "exp", "raw.exp() + floor"


class Softplus(Link):
    """`log(1 + exp(raw)) + floor`"""

    name, _in_torch = "softplus", "torch.nn.functional.softplus(raw) + floor"


class Sigmoid(Link):
    """`1 / (1 + exp(-raw)) + floor`"""

    name, _in_torch = "sigmoid", "raw.sigmoid() + floor"


@dataclass(eq=False, repr=False, init=False)
class Softmax(Link):
    """`exp(raw) / exp(raw).sum(dim)`. It normalises over dropped elements too, and has no floor."""

    dim: int = -1  # Kept negative, so that it stays the same dimension as `raw` broadcasts.
    floor: ClassVar[float] = 0.0  # type: ignore[misc]
    name, _in_torch = "softmax", "raw.softmax(dim)"

    def __init__(self, raw: Tensor | Part, dim: int = -1) -> None:
        if is_dynamo_compiling():
            guard_chosen_classes()
        if type(raw) is not Part:
            require_tensor(raw, "Softmax's raw value")
        self.raw, self.dim = (
            raw,
            as_dim(dim, raw.rank if isinstance(raw, Part) else raw.ndim, "Softmax's raw value"),
        )


Parameter: TypeAlias = Tensor | float | Part | Link


class Head:
    """What release 0.1 pickled a head as. Opening one gives today's."""

    def __new__(cls, tensor: Tensor, split: partial[Any], parts: int) -> Any:
        return heads.Head(tensor, split.keywords["dim"], split.keywords.get("chunks"), parts)
