"""`family`, and the classes that it makes."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NoReturn, overload

import torch
from torch import Tensor
from torch.distributions import constraints
from torch.distributions.constraints import Constraint

from fusednll import _native
from fusednll.core.arguments import rounded
from fusednll.custom.domains import interval_of, require_link_within
from fusednll.custom.source import Declared, Source
from fusednll.distributions.base import FusedDistribution
from fusednll.distributions.fusion import Fusion, is_double
from fusednll.engine.weighted import Options
from fusednll.families import Interval
from fusednll.laws.law import Law
from fusednll.parameters import Parameter

# What the engine calls its other operands. In its messages a parameter of such a name gets an underscore.
_TAKEN = ("y", "target", "mask", "weight", "denominator", "upstream")
_MAY_BE_PARAMETERS = ("mean", "mode", "variance", "stddev")


class OwnDistribution(FusedDistribution, only_a_base=True):
    """What `family` derives a class from."""

    _law_class = Law
    _source: ClassVar[Source]
    _arguments: ClassVar[tuple[str, ...]]
    _narrow: ClassVar[tuple[tuple[int, Interval], ...]]  # The domains that a link may leave, by slot.

    def __init__(
        self, /, *parameters: Parameter, validate_args: bool | None = None, **named: Parameter
    ) -> None:
        if named or len(parameters) != len(self._arguments):
            rest = self._arguments[len(parameters) :]
            if len(parameters) > len(self._arguments) or set(named) != set(rest):
                raise TypeError(
                    f"{type(self).__name__} takes {', '.join(self._arguments)}, once each, but got "
                    f"{len(parameters)} by position and {list(named)} by name"
                )
            parameters = (*parameters, *[named[name] for name in rest])
        self._hold(parameters)
        for slot, domain in self._narrow:
            if self.links[slot] != "identity":
                require_link_within(domain, self._arguments[slot], self.links[slot], self.floors[slot])
        if validate_args:
            self.require_valid()

    @property
    def family(self) -> str:  # type: ignore[override]
        """For what it declares. A loss takes the family of its own type, from `fusion`."""
        return type(self)._source.in_double

    def fusion(self, target: Tensor) -> Fusion:
        """Numbers are rounded as the function's own are, so a target that was clamped to one equals it."""
        source, raws = type(self)._source, self.raws
        if any(map(is_double, (*raws, target))):
            return Fusion(source.in_double, raws, self.links, self.floors, self._softmaxes)
        raws = tuple([rounded(x, torch.float32) if type(x) is float else x for x in raws])
        return Fusion(source.in_single, raws, self.links, self.floors, self._softmaxes)

    def compute_loss(
        self, target: Tensor, mask: Tensor | None, weight: Tensor | None, options: Options
    ) -> Tensor:
        return self.fusion(target).loss(target, mask, weight, options)

    def _names(self) -> tuple[str, ...]:
        return self._arguments

    def _parameter(self, slot: int) -> Tensor:
        return self._linked()[slot].value

    def _law_of(self, *parameters: object) -> NoReturn:
        raise NotImplementedError(
            f"{type(self).__name__} has only a log_prob. Moments, samples and quantiles need a subclass that "
            "implements them"
        )

    def to_torch(self) -> NoReturn:
        raise NotImplementedError(f"torch has no class for {type(self).__name__}")


@overload
def family(function: Callable[..., Tensor], /, **domains: Constraint) -> type[OwnDistribution]: ...
@overload
def family(**domains: Constraint) -> Callable[[Callable[..., Tensor]], type[OwnDistribution]]: ...
def family(function: Callable[..., Tensor] | None = None, /, **domains: Constraint) -> Any:
    """Turns a function that gives one element's -log p, in elementwise torch, into a fused distribution.

    The function takes the parameters and then the target. An argument with a default is a fixed number. The
    class takes the parameters: tensors, numbers, links or parts of a packed head.

    Args:
        domains: for an argument, its constraint from `torch.distributions.constraints`. Others are real. An
            integer constraint on the target declares counts, so that `ZeroInflated` lets them be 0 too.
    """
    if function is None:
        return lambda function: family(function, **domains)
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"family takes a function, and constraints by name, but got {function!r}")
    described = function.func if isinstance(function, partial) else function
    title = getattr(described, "__name__", type(described).__name__)
    *parameters, target = inputs = _inputs_of(function, title)
    if unknown := set(domains).difference(inputs):
        raise ValueError(f"{title} has no input {min(unknown)!r}: its inputs are {', '.join(inputs)}")
    declared = {name: domains.get(name, constraints.real) for name in inputs}
    intervals = [interval_of(declared[name], name) for name in inputs]
    slots = dict(zip([*_slot_names(parameters), "target"], intervals, strict=True))
    # Counts that start at 1 are like a density to ZeroInflated: they never see a 0.
    counts = declared[target].is_discrete and not intervals[-1].excludes(0)
    flags = tuple([i for i, x in enumerate(declared.values()) if type(x) is type(constraints.boolean)])

    attributes = {
        name: property(lambda self, slot=slot: self._parameter(slot), doc="With its link applied.")  # type: ignore[misc]
        for slot, name in enumerate(parameters)
        if _is_free(name)
    }
    return type(
        title,
        (OwnDistribution,),
        attributes
        | {
            "__module__": getattr(described, "__module__", __name__),
            "__qualname__": getattr(described, "__qualname__", title),
            "__doc__": described.__doc__,
            "__init__": OwnDistribution.__init__,  # `Container` wraps a class's own.
            "formula": staticmethod(function),
            "arg_constraints": {name: declared[name] for name in parameters},
            "support": declared[target],
            "_source": Source(Declared(function, title, slots, counts, flags)),
            "_arguments": tuple(parameters),
            "_narrow": tuple((i, x) for i, x in enumerate(intervals[:-1]) if x.low > 0 or x.high < math.inf),
        },
    )


def _inputs_of(function: Callable[..., Tensor], title: str) -> list[str]:
    inputs = [x for x in inspect.signature(function).parameters.values() if x.default is x.empty]
    for x in inputs:
        if x.kind not in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD):
            raise TypeError(
                f"{title} must take each input as one positional argument, but has {x} ({x.kind.description})"
            )
    if not 2 <= len(inputs) <= _native.MAX_PARAMETERS + 1:
        raise TypeError(
            f"{title} must take from 1 to {_native.MAX_PARAMETERS} parameters and then the target, but has "
            f"{len(inputs)} argument(s) without a default"
        )
    if "validate_args" in [x.name for x in inputs[:-1]]:
        raise TypeError(f"{title} cannot have a parameter called validate_args, which its class takes")
    return [x.name for x in inputs]


def _slot_names(parameters: list[str]) -> list[str]:
    names: list[str] = []
    for name in parameters:
        others = {*_TAKEN, *names, *parameters[len(names) + 1 :]}
        while name in others:
            name += "_"
        names.append(name)
    return names


def _is_free(name: str) -> bool:
    """Whether the class can show that parameter as an attribute."""
    is_taken = hasattr(OwnDistribution, name) or name in ("raws", "links", "floors") or name.startswith("_")
    return name in _MAY_BE_PARAMETERS or not is_taken
