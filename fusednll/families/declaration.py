"""What a family declares about itself, and the registry of families."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

from fusednll.core.internals import assume_constant_result
from fusednll.formulas import Constant, Option, Parameter, Terms, Value
from fusednll.formulas.expression import Expression, as_expression, make

_Formula = TypeVar("_Formula", bound=Callable[..., Terms])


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
UNIT = Interval(0.0, 1.0)


@dataclass(frozen=True, eq=False)
class Family:
    name: str  # Exported programs and pickles hold it.
    formula: Callable[..., Terms]
    parameters: tuple[str, ...]
    domains: dict[str, Interval]  # Of the slots that have bounds, the weight included. A link lifts them.
    stand_ins: dict[str, float]  # What each input of a dropped element is replaced by.
    options: tuple[str, ...] = ()  # Numbers that all elements share, and that have no gradient.
    optional: tuple[str, ...] = ()  # Parameters that may be left out, and are then 1.
    drop_in: bool = False  # Follows torch on infinities and empty means, and has no links, mask or weight.
    finite_inputs: bool = True  # An infinite input makes the loss and its gradients NaN.
    is_short: bool = False  # A GPU thread has the registers to take 8 elements at a time.
    counts: bool = False  # A target of 0 has a probability, and not a density.
    cheap_at_zero: bool = False  # `select(y == 0, ...)` discards most of the formula, which a CPU skips.
    is_part: bool = False  # Not a likelihood, but a step of the programs in fusednll/programs.
    from_steps: tuple[str, ...] = ()  # A part's inputs that only ever hold earlier steps' results.
    complaints: Mapping[str, str] = field(default_factory=dict)  # For inputs that users know by no name.
    definition: str = ""  # Of a user's family: the text that fusednll/custom makes it from.

    @property
    def inputs(self) -> tuple[str, ...]:
        """What the loss has gradients in."""
        return (*self.parameters, "target")

    @property
    def slots(self) -> tuple[str, ...]:
        """Everything that a kernel reads, in order."""
        return (*self.inputs, "mask", "weight", "denominator", "upstream")

    def complaint(self, name: str) -> str:
        """The error for a value outside that slot's domain."""
        return self.complaints.get(name) or self.domains.get(name, NON_NEGATIVE).complaint(name)

    def trace(self) -> list[Expression]:
        """The loss and then each input's gradient, as expressions."""
        arguments: dict[str, object] = {name: Parameter(slot) for slot, name in enumerate(self.parameters)}
        arguments |= {name: Option(index) for index, name in enumerate(self.options)}
        arguments |= dict.fromkeys(_arguments(self.formula, Constant), Constant())
        arguments["y"] = make(Value, "input", detail=len(self.parameters))
        loss, gradients = self.formula(**arguments)
        if len(gradients) != len(self.inputs):
            raise ValueError(f"{self.name} must return a gradient in each of {self.inputs}")
        return [as_expression(term) for term in (loss, *gradients)]


class Registry(dict[str, Family]):
    """Holds the declared families. Any other name is offered, once, to the `composers`."""

    def __init__(self) -> None:
        self.composers: list[Callable[[str], Family | None]] = []

    def __missing__(self, name: str) -> Family:
        return getattr(_composed, _attribute_of(name))


FAMILIES = Registry()
_composed = SimpleNamespace()  # Not a dict, which torch.compile would copy before all of a trace's are in it.


@assume_constant_result  # A compiler would not get through composing.
def _attribute_of(name: str) -> str:
    return _compose(name)


@functools.cache
def _compose(name: str) -> str:
    """Returns the attribute of `_composed` that then holds it."""
    for compose in FAMILIES.composers:
        if (family := compose(name)) is not None:
            attribute = f"family_{name.encode().hex()}"
            setattr(_composed, attribute, family)
            return attribute
    raise KeyError(name)


def family(
    domains: Mapping[str, Interval] | None = None, stand_ins: Mapping[str, float] | None = None, **traits: Any
) -> Callable[[_Formula], _Formula]:
    """Adds the decorated formula to `FAMILIES`, under its own name.

    The formula's annotations say which arguments are a `Parameter`, an `Option` or the `Constant`. The target
    is `y`. Inputs are real unless they are in `domains`. `traits` are further fields of `Family`.
    """

    def declare(formula: _Formula) -> _Formula:
        name, parameters = formula.__name__, _arguments(formula, Parameter)
        bounds, inputs = dict(domains or {}), (*parameters, "target")
        safe = {each: bounds.get(each, REAL).stand_in for each in inputs} | dict(stand_ins or {})
        if unknown := {*bounds, *safe, *traits.get("optional", ()), *traits.get("from_steps", ())}.difference(
            inputs
        ):
            raise ValueError(f"{name} has no input {min(unknown)!r}")
        if name in FAMILIES:
            raise ValueError(f"there is already a family called {name}")
        bounds["weight"] = NON_NEGATIVE
        FAMILIES[name] = Family(
            name, formula, parameters, bounds, safe, _arguments(formula, Option), **traits
        )
        return formula

    return declare


def _arguments(formula: Callable[..., Terms], kind: type) -> tuple[str, ...]:
    arguments = inspect.signature(formula, eval_str=True).parameters
    return tuple(name for name, argument in arguments.items() if argument.annotation is kind)
