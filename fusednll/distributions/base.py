"""What the fused distributions share."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from typing_extensions import Self

from fusednll.backends import reference
from fusednll.backends.reference.rows import log_softmax
from fusednll.core.arguments import as_number
from fusednll.core.call import Operand, Operands, Packing
from fusednll.core.internals import assume_constant_result
from fusednll.core.shapes import fits
from fusednll.distributions.containers import Container
from fusednll.distributions.copies import copied
from fusednll.distributions.fusion import Fusion, Report, normalised
from fusednll.distributions.heads import Head, Part, pack
from fusednll.distributions.predictive import Predictive
from fusednll.engine.weighted import Options, weighted_loss
from fusednll.families.declaration import FAMILIES, REAL, Interval
from fusednll.parameters import Link, Parameter, Softmax

_LOG_PROB = Options(reduction="none", as_log_prob=True)


class Likelihood(Container, Predictive, only_a_base=True):
    """Holds its parameters as the engine takes them. Building one launches no kernel and checks no value."""

    _event_shape = torch.Size()
    _validate_args = False  # The kernels check the values as they read them.
    _has_parts = False
    _softmaxes: tuple[tuple[int, int], ...] = ()  # The slot and the dimension of each Softmax.

    def _hold(self, parameters: Sequence[Parameter | None]) -> None:
        # Distribution.__init__ would validate the values, and costs more than a small loss does.
        raws: list[Any] = []
        links, floors = [], []
        for x in parameters:
            if isinstance(x, Link):
                links.append(x.name)
                floors.append(x.floor)
                if type(x) is Softmax:
                    self._softmaxes += ((len(raws), x.dim),)
                x = x.raw
            else:
                links.append("identity")
                floors.append(0.0)
            if type(x) is Part:
                self._has_parts = True
            elif x is None or not isinstance(x, Tensor):
                x = self._as_number(x, len(raws))
            raws.append(x)
        self.raws, self.links, self.floors = tuple(raws), tuple(links), tuple(floors)

    def _names(self) -> tuple[str, ...]:
        """Of the parameters that it holds itself."""
        raise NotImplementedError

    def _as_number(self, parameter: object, slot: int) -> Any:
        return as_number(parameter, self._names()[slot], "a Tensor, a real number, or a link such as Exp")

    def _operands(self) -> list[Operand]:
        return [x.as_operand() if type(x) is Part else x for x in self.raws]

    def _raw_parameters(self) -> list[tuple[Operand, str, float]]:
        return list(zip(self._operands(), self.links, self.floors, strict=True))

    def _linked(
        self, dtype: torch.dtype | None = None, device: torch.device | None = None
    ) -> list[reference.Parameter]:
        parameters = super()._linked(dtype, device)
        for slot, dim in self._softmaxes:
            parameters[slot] = reference.Parameter(log_softmax(parameters[slot].raw, dim), "exp", 0.0)
        return parameters

    def _shapes(self) -> list[torch.Size]:
        return [x.shape for x in self.raws if isinstance(x, (Tensor, Part))]

    def with_tensors(self, change: Callable[[Tensor], Tensor]) -> Self:
        """The same, on `change(tensor)` for each of its own tensors. A Softmax is normalised before that."""
        raws, links = normalised(self._operands(), self.links, self._softmaxes, torch.float32)
        raws = tuple([change(x) if isinstance(x, Tensor) else x for x in raws])
        return copied(self, raws=raws, links=links, _softmaxes=())

    def fusion(self, target: Tensor) -> Fusion | str:
        """The one call that gives its loss, or else the reason why there is none."""
        raise NotImplementedError

    def fusion_report(self, target: Tensor) -> Report:
        """What `compute_loss` does with that target."""
        raise NotImplementedError

    def compute_loss(
        self, target: Tensor, mask: Tensor | None, weight: Tensor | None, options: Options
    ) -> Tensor:
        """What `nll` gives."""
        raise NotImplementedError

    def log_prob(self, value: Tensor) -> Tensor:
        """Fused. Unlike `nll`, it broadcasts freely: (N, 1) against (K,) is what a mixture asks for."""
        return self.compute_loss(value, None, None, _LOG_PROB)

    _fused_log_prob = log_prob

    def keeps_log_prob(self) -> bool:
        """False if a subclass or a patch has replaced it. Otherwise this is its own `fused_form`."""
        return type(self).log_prob is type(self)._fused_log_prob and "log_prob" not in self.__dict__

    def _described_parameters(self) -> list[str]:
        dims = dict(self._softmaxes)
        described = enumerate(zip(self._names(), self.raws, self.links, self.floors, strict=True))
        return [
            f"{name}={_describe(x, link, floor, dims.get(slot))}"
            for slot, (name, x, link, floor) in described
            if x is not None
        ]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._described_parameters())})"


class FusedDistribution(Likelihood, only_a_base=True):
    """One family, with scalar outcomes."""

    along = None

    def __init__(self, family: str, *parameters: Parameter | None) -> None:
        self.family = family
        self._hold(parameters)

    def _names(self) -> tuple[str, ...]:
        return FAMILIES[self.family].parameters

    def _as_number(self, parameter: object, slot: int) -> float | None:
        name, is_optional, low, high = _rules(self.family, slot)
        if parameter is None and is_optional:
            return None
        number = parameter if type(parameter) is float else super()._as_number(parameter, slot)
        if number < low or number > high:
            raise ValueError(f"{name} must {Interval(low, high).requirement}, but is {number}")
        return number

    def operands_for_loss(self) -> tuple[Operands, Packing | None]:
        return pack(self.raws) if self._has_parts else (self.raws, None)

    def compute_loss(
        self, target: Tensor, mask: Tensor | None, weight: Tensor | None, options: Options
    ) -> Tensor:
        if self._softmaxes:
            return self.fusion(target).loss(target, mask, weight, options)
        return weighted_loss(self, target, mask, weight, options)

    def fusion(self, target: Tensor) -> Fusion:
        return Fusion(self.family, self.raws, self.links, self.floors, self._softmaxes)

    def fusion_report(self, target: Tensor) -> Report:
        return self.fusion(target).report(target)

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

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in (_from_first_release(**state) if "operands" in state else state).items():
            setattr(self, name, value)


@assume_constant_result  # torch.compile would otherwise guard on every key of the registry.
def _rules(name: str, slot: int) -> tuple[str, bool, float, float]:
    """A parameter's name, whether it may be left out, and its domain's ends."""
    family = FAMILIES[name]
    parameter = family.parameters[slot]
    low, high = family.domains.get(parameter, REAL)
    return parameter, parameter in family.optional, low, high


def _from_first_release(operands: Operands, packing: Any, head: Tensor, **others: Any) -> dict[str, Any]:
    """Release 0.1 pickled views as the operands, and a packed head beside them."""
    raws: list[Any] = list(operands)
    if packing is not None:
        split = packing.split.keywords
        whole = Head(head, split["dim"], split.get("chunks"), len(packing.slots))
        for index, slot in packing.slots.items():
            raws[slot] = Part(whole, index)
    return {**others, "raws": tuple(raws), "_has_parts": packing is not None}


def _describe(raw: Operand | Part, link: str, floor: float, dim: int | None) -> str:
    text = str(raw.shape if isinstance(raw, Tensor | Part) else raw)
    if link == "identity":
        return text
    further = f", dim={dim}" if dim is not None else f", floor={floor}" if floor else ""
    return f"{link.capitalize()}({text}{further})"
