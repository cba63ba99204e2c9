"""Keeps a user's function and its family in step."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from fusednll.core.arguments import rounded
from fusednll.core.internals import Reevaluated
from fusednll.custom.captured import Captured
from fusednll.custom.definition import Definition, to_text
from fusednll.custom.graph import Term
from fusednll.custom.logarithms import with_logarithms_of_parameters
from fusednll.custom.operators import Unsupported
from fusednll.custom.registry import define
from fusednll.custom.tracing import trace
from fusednll.families import Interval

_WARN_AT = 4  # Formulas from one function, in one type.


class Declared(NamedTuple):
    """What `family` was told."""

    function: Callable[..., object]
    title: str
    domains: dict[str, Interval]  # Of each parameter, and then of the target.
    counts: bool
    flags: tuple[int, ...]  # The slots of the boolean inputs.


class Source(Reevaluated):
    """Names the family that the function stands for now. It is traced again if what it reads has changed.

    Each compute type has a family of its own, because `torch.finfo` and the rounding of a threshold differ.
    """

    def __init__(self, declared: Declared) -> None:
        super().__init__(__name__)
        self._declared = declared
        self._latest: dict[torch.dtype, tuple[Captured, str]] = {}
        self._names: dict[torch.dtype, dict[str, str]] = {}  # By their definitions.

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, (self._declared,)

    @property
    def in_single(self) -> str:
        return self._name(torch.float32)

    @property
    def in_double(self) -> str:
        return self._name(torch.float64)

    def _name(self, dtype: torch.dtype) -> str:
        latest = self._latest.get(dtype)
        if latest is None or not latest[0].is_unchanged():
            latest = self._latest[dtype] = Captured(self._declared.function), self._traced_name(dtype)
        return latest[1]

    def _traced_name(self, dtype: torch.dtype) -> str:
        title, names = self._declared.title, self._names.setdefault(dtype, {})
        text = self._text((2,), dtype)
        if text not in names:
            if self._text((3, 1), dtype) != text:
                raise TypeError(
                    f"{title} cannot be fused: it gave two formulas when it was run twice. It must not "
                    "depend on its inputs' shapes, on random numbers, or on state that it changes"
                )
            names[text] = define(text)
            if len(names) == _WARN_AT:
                warnings.warn(
                    f"a number that {title} captured keeps changing, and each value needs kernels of "
                    "its own. Make it a parameter, which takes a Python number too",
                    RuntimeWarning,
                    stacklevel=1,
                )
        return names[text]

    def _text(self, shape: tuple[int, ...], dtype: torch.dtype) -> str:
        domains = {
            name: Interval(rounded(low, dtype), rounded(high, dtype))
            for name, (low, high) in self._declared.domains.items()
        }
        *of_parameters, _ = domains.values()
        non_negative = [slot for slot, x in enumerate(of_parameters) if x.low >= 0]
        loss = with_logarithms_of_parameters(self._loss(shape, dtype), non_negative)
        return to_text(Definition(domains, self._declared.counts, loss))

    def _loss(self, shape: tuple[int, ...], dtype: torch.dtype) -> Term:
        """A function may take its flags for numbers, as in `1 - event`, or for bools, as in `~event`."""
        function, title, domains, _, flags = self._declared
        failures = []
        for bools in ((), flags) if flags else ((),):
            try:
                return trace(function, len(domains), shape, dtype, bools)
            except Exception as error:
                failures.append(error)
        for failure in failures:
            if isinstance(failure, Unsupported):
                raise TypeError(f"{title} cannot be fused: it uses {failure}") from failure
        raise TypeError(f"{title} failed when it was traced: {failures[0]!r}") from failures[0]
