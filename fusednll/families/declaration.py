"""What a family declares about itself, and the registry of families."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple


class Interval(NamedTuple):
    """The values that an input may take, both ends included."""

    low: float = -math.inf
    high: float = math.inf

    def excludes(self, value: Any) -> Any:
        """Of a number, or of each element of a tensor. NaN is not excluded: it gives a NaN loss."""
        return value < self.low if self.high == math.inf else (value < self.low) | (value > self.high)

    def complaint(self, name: str) -> str:
        if self == NON_NEGATIVE:
            return f"{name} has negative entry/entries"
        return f"{name} has entry/entries outside [{self.low:g}, {self.high:g}]"

    @property
    def requirement(self) -> str:
        return "not be negative" if self == NON_NEGATIVE else f"be in [{self.low:g}, {self.high:g}]"

    @property
    def stand_in(self) -> float:
        """An ordinary value well inside."""
        if self.low < 1 < self.high:
            return 1.0
        if math.isfinite(self.high - self.low):
            return (self.low + self.high) / 2
        return self.low + 1 if math.isfinite(self.low) else self.high - 1


REAL = Interval()
NON_NEGATIVE = Interval(low=0.0)


@dataclass(frozen=True, eq=False)
class Family:
    name: str  # Exported programs and pickles hold it.
    parameters: tuple[str, ...]
    domains: dict[str, Interval]  # Of the slots that have bounds, the weight included. A link lifts them.
    stand_ins: dict[str, float]  # What each input of a dropped element is replaced by.
    options: tuple[str, ...] = ()  # Numbers that all elements share, and that have no gradient.
    optional: tuple[str, ...] = ()  # Parameters that may be left out, and are then 1.
    drop_in: bool = False  # Follows torch on infinities and empty means, and has no links, mask or weight.
    finite_inputs: bool = True  # An infinite input makes the loss and its gradients NaN.
    traceable: bool = False  # The reference is cheap and does not cancel, so a compiler may use it instead.

    @property
    def inputs(self) -> tuple[str, ...]:
        """What the loss has gradients in."""
        return (*self.parameters, "target")

    @property
    def slots(self) -> tuple[str, ...]:
        """Everything that a kernel reads, in order."""
        return (*self.inputs, "mask", "weight", "denominator", "upstream")


FAMILIES: dict[str, Family] = {}
