"""Everything about an operator's call except its tensors, as one string, which is the cheapest to dispatch.

Stored programs hold these strings, so a field may only be added, with a default.
"""

import functools
import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fusednll.call import Call, Gradients, Operand, Operands, recipe
from fusednll.engine.packing import Packing, decode_split


class Description:
    """`roles` has a word for each operand: "tensor", "number", "none", or which part of the head it is."""

    def __init__(
        self,
        roles: str,
        numbers: list[float],
        family: str,
        dtype: str,
        reduction: str,
        constant: str,
        scalar: float,
        dims: list[int] | None,
        links: str,
        floors: list[float],
        ignore_nan: bool,
        quiet: bool,
        split: list[int],
        backend: str,
    ) -> None:
        self.call = Call(
            family,
            getattr(torch, dtype),
            reduction,
            constant,
            scalar,
            None if dims is None else tuple(dims),
            tuple(links.split()),
            tuple(floors),
            ignore_nan,
            quiet,
        )
        self.recipe, self.backend = recipe(self.call), backend

        words, remaining = roles.split(), iter(numbers)
        self._numbers: list[Operand] = [next(remaining) if word == "number" else None for word in words]
        self._slots = [slot for slot, word in enumerate(words) if word == "tensor"]
        self.packing = None
        if split:
            parts = {int(word): slot for slot, word in enumerate(words) if word.isdigit()}
            self.packing = Packing(decode_split(*split), parts)
            self._slots.append(len(words))
            self._numbers.append(None)

    def arguments(self, tensors: Sequence[Tensor]) -> Operands:
        """As autograd has them: a head stands last, in place of its parts."""
        arguments = self._numbers.copy()
        for slot, x in zip(self._slots, tensors, strict=True):
            arguments[slot] = x
        return tuple(arguments)

    def operands(self, tensors: Sequence[Tensor]) -> Operands:
        arguments = self.arguments(tensors)
        return arguments if self.packing is None else self.packing.restore_parts(arguments)

    def spread(self, gradients: Sequence[Tensor], needed: Sequence[bool]) -> Gradients:
        """From the gradients of the needed tensors to those of all the arguments."""
        spread: list[Tensor | None] = [None] * len(self._numbers)
        remaining = iter(gradients)
        for slot, need in zip(self._slots, needed, strict=True):
            if need:
                spread[slot] = next(remaining)
        return tuple(spread)


def encode(fields: dict[str, Any]) -> str:
    # Compilers paste the string into source code, between double quotes.
    return json.dumps(fields).replace('"', "'")


@functools.lru_cache(maxsize=1024)
def decode(text: str) -> Description:
    return Description(**json.loads(text.replace("'", '"')))
