"""What the fused distributions share."""

from torch import Tensor
from torch.distributions import Distribution

from fusednll.arguments import as_number
from fusednll.call import Operand
from fusednll.engine.packing import Packing
from fusednll.families import FAMILIES
from fusednll.parameters import Link, Parameter, Part


class FusedDistribution(Distribution):
    """Holds its parameters as the engine takes them. Building one launches no kernel and checks no value."""

    def __init__(self, family: str, *parameters: Parameter | None) -> None:
        # Distribution.__init__ would validate the values, and costs more than a small loss does.
        self.family, self.parameters = family, parameters
        self.packing: Packing | None = None
        self.head: Tensor | None = None
        operands: list[Operand] = []
        links, floors = [], []
        head = None
        for slot, parameter in enumerate(parameters):
            link, floor = "identity", 0.0
            if isinstance(parameter, Link):
                link, floor, parameter = parameter.name, parameter.floor, parameter.raw
            if isinstance(parameter, Part):
                if head is None:
                    head = parameter.head
                    self.packing, self.head = Packing(head.split, {}), head.tensor
                # A part of a second head, or one used twice, is an ordinary view to autograd.
                if self.packing is not None and parameter.head is head:
                    self.packing.slots.setdefault(parameter.index, slot)
                parameter = parameter.tensor
            elif not isinstance(parameter, Tensor):
                parameter = _as_number(parameter, family, slot)
            operands.append(parameter)
            links.append(link)
            floors.append(floor)
        self.operands, self.links, self.floors = tuple(operands), tuple(links), tuple(floors)


def _as_number(parameter: object, family: str, slot: int) -> float | None:
    name = FAMILIES[family].parameters[slot]
    if parameter is None and name == "exposure":
        return None
    number = as_number(parameter, name, "a Tensor, a real number, Exp or Softplus")
    if number < 0 and name in FAMILIES[family].non_negative:
        raise ValueError(f"{name} must not be negative, but is {number}")
    return number
