"""What the fused distributions share."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.distributions import Distribution

from fusednll.core.arguments import as_number
from fusednll.core.call import Operand, Operands, Packing
from fusednll.core.shapes import fits
from fusednll.distributions.containers import Container
from fusednll.distributions.heads import Head, Part, pack
from fusednll.distributions.predictive import Predictive
from fusednll.engine.weighted import Options, weighted_loss
from fusednll.families import FAMILIES
from fusednll.parameters import Link, Parameter

AnyDistribution = TypeVar("AnyDistribution", bound=Distribution)
_LOG_PROB = Options(reduction="none", as_log_prob=True)


def copied(distribution: AnyDistribution, **changes: Any) -> AnyDistribution:
    """A shallow copy with some attributes replaced."""
    new = copy.copy(distribution)
    for name, value in changes.items():
        setattr(new, name, value)
    return new


class FusedDistribution(Container, Predictive, only_a_base=True):
    """Holds its parameters as the engine takes them. Building one launches no kernel and checks no value."""

    _event_shape = torch.Size()
    _validate_args = False  # The kernels check the values as they read them.
    _has_parts = False

    def __init__(self, family: str, *parameters: Parameter | None) -> None:
        # Distribution.__init__ would validate the values, and costs more than a small loss does.
        raws: list[Any] = []
        links, floors = [], []
        for x in parameters:
            if isinstance(x, Link):
                links.append(x.name)
                floors.append(x.floor)
                x = x.raw
            else:
                links.append("identity")
                floors.append(0.0)
            if type(x) is Part:
                self._has_parts = True
            elif x is None or not isinstance(x, Tensor):
                x = _as_number(x, family, len(raws))
            raws.append(x)
        self.family, self.raws, self.links, self.floors = family, tuple(raws), tuple(links), tuple(floors)

    def operands_for_loss(self) -> tuple[Operands, Packing | None]:
        return pack(self.raws) if self._has_parts else (self.raws, None)

    def _operands(self) -> list[Operand]:
        return [x.as_operand() if type(x) is Part else x for x in self.raws]

    def with_tensors(self, change: Callable[[Tensor], Tensor]) -> "FusedDistribution":
        """The same family and links, on `change(tensor)` for each tensor."""
        return copied(self, raws=tuple([change(x) if isinstance(x, Tensor) else x for x in self._operands()]))

    def _raw_parameters(self) -> list[tuple[Operand, str, float]]:
        return list(zip(self._operands(), self.links, self.floors, strict=True))

    def _shapes(self) -> list[torch.Size]:
        return [x.shape for x in self.raws if isinstance(x, (Tensor, Part))]

    @property
    def _batch_shape(self) -> torch.Size:  # type: ignore[override]
        return torch.broadcast_shapes((), *self._shapes())

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "FusedDistribution":
        shape = torch.Size(batch_shape)
        if not fits(self.batch_shape, shape):
            raise ValueError(f"cannot expand {tuple(self.batch_shape)} to a batch_shape of {tuple(shape)}")
        if self._shapes():
            return self.with_tensors(lambda x: x.expand(shape))
        first, *others = self.raws  # Numbers have no shape, so one becomes a tensor.
        return copied(self, raws=(torch.tensor(first).expand(shape), *others))

    def log_prob(self, value: Tensor) -> Tensor:
        """Fused. Unlike `nll`, it broadcasts freely: (N, 1) against (K,) is what a mixture asks for."""
        return weighted_loss(self, value, None, None, _LOG_PROB)

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in (_from_first_release(**state) if "operands" in state else state).items():
            setattr(self, name, value)

    def __repr__(self) -> str:
        described = zip(FAMILIES[self.family].parameters, self.raws, self.links, self.floors, strict=True)
        arguments = [
            f"{name}={_describe(x, link, floor)}" for name, x, link, floor in described if x is not None
        ]
        return f"{type(self).__name__}({', '.join(arguments)})"


def _from_first_release(operands: Operands, packing: Any, head: Tensor, **others: Any) -> dict[str, Any]:
    """Release 0.1 pickled views as the operands, and a packed head beside them."""
    raws: list[Any] = list(operands)
    if packing is not None:
        split = packing.split.keywords
        whole = Head(head, split["dim"], split.get("chunks"), len(packing.slots))
        for index, slot in packing.slots.items():
            raws[slot] = Part(whole, index)
    return {**others, "raws": tuple(raws), "_has_parts": packing is not None}


def _describe(raw: Operand | Part, link: str, floor: float) -> str:
    text = str(raw.shape if isinstance(raw, Tensor | Part) else raw)
    if link == "identity":
        return text
    return f"{link.capitalize()}({text}, floor={floor})" if floor else f"{link.capitalize()}({text})"


def _as_number(parameter: object, family_name: str, slot: int) -> float | None:
    family = FAMILIES[family_name]
    name = family.parameters[slot]
    if parameter is None and name in family.optional:
        return None
    number = as_number(parameter, name, "a Tensor, a real number, Exp or Softplus")
    if (domain := family.domains.get(name)) is not None and domain.excludes(number):
        raise ValueError(f"{name} must {domain.requirement}, but is {number}")
    return number
