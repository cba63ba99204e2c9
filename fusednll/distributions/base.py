"""What the fused distributions share."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.distributions import Distribution

from fusednll.core.arguments import as_number, require_tensor
from fusednll.core.call import Operand
from fusednll.core.shapes import broadcasts, fits
from fusednll.distributions.predictive import Predictive
from fusednll.engine.packing import Packing
from fusednll.engine.weighted import weighted_loss
from fusednll.families import FAMILIES
from fusednll.parameters import Link, Parameter, Part

AnyDistribution = TypeVar("AnyDistribution", bound=Distribution)


def copied(distribution: AnyDistribution, **changes: Any) -> AnyDistribution:
    """A shallow copy with some attributes replaced."""
    new = copy.copy(distribution)
    for name, value in changes.items():
        setattr(new, name, value)
    return new


class FusedDistribution(Predictive):
    """Holds its parameters as the engine takes them. Building one launches no kernel and checks no value."""

    _event_shape = torch.Size()
    _validate_args = False  # The kernels check the values as they read them.

    def __init__(self, family: str, *parameters: Parameter | None) -> None:
        # Distribution.__init__ would validate the values, and costs more than a small loss does.
        self.family = family
        self.packing: Packing | None = None
        self.head: Tensor | None = None
        operands: list[Operand] = []
        links, floors = [], []
        head = None
        slots: dict[int, int] = {}
        for slot, parameter in enumerate(parameters):
            link, floor = "identity", 0.0
            if isinstance(parameter, Link):
                link, floor, parameter = parameter.name, parameter.floor, parameter.raw
            if isinstance(parameter, Part):
                if head is None:
                    head, slots = parameter.head, {}
                # A part of a second head, or one used twice, is an ordinary view to autograd.
                if parameter.head is head:
                    slots.setdefault(parameter.index, slot)
                parameter = parameter.tensor
            elif not isinstance(parameter, Tensor):
                parameter = _as_number(parameter, family, slot)
            operands.append(parameter)
            links.append(link)
            floors.append(floor)
        self.operands, self.links, self.floors = tuple(operands), tuple(links), tuple(floors)
        # With parts to spare, each loss would zero-fill a whole head, where autograd joins the parts once.
        if head is not None and len(slots) == head.parts:
            self.packing, self.head = Packing(head.split, slots), head.tensor

    def with_tensors(self, change: Callable[[Tensor], Tensor]) -> "FusedDistribution":
        """The same family and links, on `change(tensor)` for each tensor."""
        operands = tuple([change(x) if isinstance(x, Tensor) else x for x in self.operands])
        return copied(self, operands=operands, packing=None, head=None)

    def _raw_parameters(self) -> list[tuple[Operand, str, float]]:
        return list(zip(self.operands, self.links, self.floors, strict=True))

    def _tensors(self) -> list[Tensor]:
        return [x for x in self.operands if isinstance(x, Tensor)]

    @property
    def _batch_shape(self) -> torch.Size:  # type: ignore[override]
        return torch.broadcast_shapes((), *[x.shape for x in self._tensors()])

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "FusedDistribution":
        shape = torch.Size(batch_shape)
        if not fits(self.batch_shape, shape):
            raise ValueError(f"cannot expand {tuple(self.batch_shape)} to a batch_shape of {tuple(shape)}")
        if self._tensors():
            return self.with_tensors(lambda x: x.expand(shape))
        first, *others = self.operands  # Numbers have no shape, so one becomes a tensor.
        return copied(self, operands=(torch.tensor(first).expand(shape), *others))

    def log_prob(self, value: Tensor) -> Tensor:
        """Fused. Unlike `nll`, it broadcasts freely: (N, 1) against (K,) is what a mixture asks for."""
        require_tensor(value, "value")
        for x in self.operands:
            if isinstance(x, Tensor) and not fits(x.shape, value.shape):
                value = self._expand_to_batch(value)
                break
        return weighted_loss(self, value, None, None, False, None, "none", "exact", 0.0, None, total=-1.0)

    def _expand_to_batch(self, value: Tensor) -> Tensor:
        batch_shape = self.batch_shape
        if not broadcasts(value.shape, batch_shape):
            raise ValueError(
                f"value of shape {tuple(value.shape)} does not broadcast with {tuple(batch_shape)}"
            )
        return value.expand(torch.broadcast_shapes(value.shape, batch_shape))

    def __repr__(self) -> str:
        described = zip(FAMILIES[self.family].parameters, self.operands, self.links, self.floors, strict=True)
        arguments = [
            f"{name}={_describe(x, link, floor)}" for name, x, link, floor in described if x is not None
        ]
        return f"{type(self).__name__}({', '.join(arguments)})"


def _describe(operand: Operand, link: str, floor: float) -> str:
    text = str(operand.shape if isinstance(operand, Tensor) else operand)
    if link == "identity":
        return text
    return f"{link.capitalize()}({text}, floor={floor})" if floor else f"{link.capitalize()}({text})"


def _as_number(parameter: object, family: str, slot: int) -> float | None:
    name = FAMILIES[family].parameters[slot]
    if parameter is None and name in FAMILIES[family].optional:
        return None
    number = as_number(parameter, name, "a Tensor, a real number, Exp or Softplus")
    if (domain := FAMILIES[family].domains.get(name)) is not None and domain.excludes(number):
        raise ValueError(f"{name} must {domain.requirement}, but is {number}")
    return number
