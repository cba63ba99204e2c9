"""Everything about an operator's call except its tensors, as one string, which is the cheapest to dispatch.

Stored programs hold these strings, so a field may only be added, with a default.
"""

import functools
import itertools
import json
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from fusednll.core.call import Call, Operands, recipe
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

        words = roles.split()
        self.packing = None
        if split:
            parts = {int(word): slot for slot, word in enumerate(words) if word.isdigit()}
            self.packing = Packing(decode_split(*split), parts)
            words.append("tensor")
        # Each argument's place among the tensors, then the numbers, then one None.
        self._tensor_count = words.count("tensor")
        places = {"tensor": itertools.count(), "number": itertools.count(self._tensor_count)}
        self._pick = itemgetter(*[next(places[word]) if word in places else -1 for word in words])
        self._constants = (*numbers, None)
        self._not_needed = (False,) * len(self._constants)

    def arguments(self, tensors: Sequence[Tensor]) -> Operands:
        """As autograd has them: a head stands last, in place of its parts."""
        if len(tensors) != self._tensor_count:
            raise ValueError(f"tensors has {len(tensors)} entries, but {self._tensor_count} are described")
        return self._pick((*tensors, *self._constants))

    def operands(self, tensors: Sequence[Tensor]) -> Operands:
        arguments = self.arguments(tensors)
        return arguments if self.packing is None else self.packing.restore_parts(arguments)

    def needed_arguments(self, needed_tensors: Sequence[bool]) -> tuple[bool, ...]:
        return self._pick((*needed_tensors, *self._not_needed))


def encode(fields: dict[str, Any]) -> str:
    # Compilers paste the string into source code, between double quotes.
    return json.dumps(fields).replace('"', "'")


@functools.lru_cache(maxsize=1024)
def decode(text: str) -> Description:
    return Description(**json.loads(text.replace("'", '"')))
