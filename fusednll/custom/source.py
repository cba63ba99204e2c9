"""Keeps a user's function and its family in step."""

import warnings
from collections.abc import Callable
from typing import Any

from fusednll.core.internals import Reevaluated
from fusednll.custom.captured import Captured
from fusednll.custom.definition import Definition, to_text
from fusednll.custom.logarithms import with_logarithms_of_parameters
from fusednll.custom.operators import Unsupported
from fusednll.custom.registry import define
from fusednll.custom.tracing import trace
from fusednll.families import Interval

_WARN_AT = 4  # Formulas from one function.


class Source(Reevaluated):
    def __init__(
        self, function: Callable[..., object], title: str, domains: dict[str, Interval], counts: bool
    ) -> None:
        super().__init__(__name__)
        self._function, self._title, self._domains, self._counts = function, title, domains, counts
        self._latest: tuple[Captured, str] | None = None
        self._names: dict[str, str] = {}  # By their definitions.

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, (self._function, self._title, self._domains, self._counts)

    @property
    def name(self) -> str:
        """Of the family that the function stands for now. It is traced again if what it reads has changed."""
        latest = self._latest
        if latest is None or not latest[0].is_unchanged():
            latest = self._latest = Captured(self._function), self._traced_name()
        return latest[1]

    def _traced_name(self) -> str:
        text = self._text((2,))
        if text not in self._names:
            if self._text((3, 1)) != text:
                raise TypeError(
                    f"{self._title} cannot be fused: it gave two formulas when it was run twice. It must not "
                    "depend on its inputs' shapes, on random numbers, or on state that it changes"
                )
            self._names[text] = define(text)
            if len(self._names) == _WARN_AT:
                warnings.warn(
                    f"a number that {self._title} captured keeps changing, and each value needs kernels of "
                    "its own. Make it a parameter, which takes a Python number too",
                    RuntimeWarning,
                    stacklevel=1,
                )
        return self._names[text]

    def _text(self, shape: tuple[int, ...]) -> str:
        try:
            loss = trace(self._function, len(self._domains), shape)
        except Unsupported as error:
            raise TypeError(f"{self._title} cannot be fused: it uses {error}") from error
        except Exception as error:
            raise TypeError(f"{self._title} failed when it was traced: {error!r}") from error
        *of_parameters, _ = self._domains.values()
        loss = with_logarithms_of_parameters(loss, [i for i, x in enumerate(of_parameters) if x.low >= 0])
        return to_text(Definition(self._domains, self._counts, loss))
