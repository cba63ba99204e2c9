"""The one conversion between a Call and the arguments that stored programs hold.

`fusednll::nll` takes these fields one by one. The kernels' operators take them as one string, which is the
cheapest to dispatch. A field may only be added, with a default.
"""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fusednll import _native
from fusednll.core.call import Call, Operand, Operands, Packing, by_name, fill_slots, tensor_slots
from fusednll.custom import registry
from fusednll.families import FAMILIES


def to_fields(call: Call, operands: Operands, backend: str) -> tuple[list[Operand], dict[str, Any]]:
    """The tensors, and the fields. `roles` says of each slot "tensor", "number", "none" or a part's index."""
    slots = tensor_slots(call.packing, [isinstance(x, Tensor) for x in operands])
    tensors = [operands[slot] for slot in slots]
    if call.negated:  # Stored as a denominator that is a number.
        operands = tuple({**by_name(call, operands), "denominator": -1.0}.values())
    roles = ["none" if x is None else "tensor" if isinstance(x, Tensor) else "number" for x in operands]
    split = []
    if call.packing is not None:
        split = [call.packing.dim] if call.packing.chunks is None else [call.packing.dim, call.packing.chunks]
        for slot in call.packing.slots:
            roles[slot] = str(call.packing.parts[slot])
    return tensors, {
        "roles": " ".join(roles),
        "numbers": [x for x in operands if x is not None and not isinstance(x, Tensor)],
        "family": call.family,
        "dtype": call.dtype,
        "reduction": call.reduction,
        "constant": call.constant,
        "scalar": call.options[0] if call.options else 0.0,
        "dims": call.dims,
        "links": " ".join(call.links),
        "floors": call.floors,
        "ignore_nan": call.ignore_nan,
        "quiet": not call.reports,
        "split": split,
        "backend": backend,
        "further_options": call.options[1:],  # "scalar" is the first.
        "along": call.along or 0,
        "definition": FAMILIES[call.family.rpartition(".")[2]].definition,  # A user's family is innermost.
    }


class StoredCall:
    """The way back: a Call, and where its tensors go among the operands."""

    def __init__(self, fields: dict[str, Any]) -> None:
        if definition := fields.get("definition"):
            registry.define(definition)
        family, roles, numbers = FAMILIES[fields["family"]], fields["roles"].split(), iter(fields["numbers"])
        constants = fill_slots(family.name, tuple(next(numbers) if x == "number" else None for x in roles))
        named = dict(zip(family.slots, constants, strict=False))
        packing = None
        if split := fields["split"]:
            parts = tuple(int(x) if x.isdigit() else None for x in roles[: len(family.parameters)])
            packing = Packing(split[0], split[1] if len(split) > 1 else None, parts)
        self.call = Call(
            family.name,
            fields["dtype"],
            fields["reduction"],
            fields["constant"],
            options=(fields["scalar"], *fields.get("further_options", ())) if family.options else (),
            dims=None if fields["dims"] is None else tuple(fields["dims"]),
            links=tuple(fields["links"].split()),
            floors=tuple(fields["floors"]),
            ignore_nan=fields["ignore_nan"],
            packing=packing,
            negated=named["denominator"] is not None,
            reports=not fields["quiet"],
            along=fields.get("along") or None,
        )
        self.backend: str = fields["backend"]  # Empty for the one that is chosen when it runs.
        self.slots = tensor_slots(packing, [role == "tensor" for role in roles])
        self._constants = list({**named, "denominator": None}.values())

    @functools.cached_property
    def native(self) -> _native.Description:
        return _native.Description(self.call, self.backend, self.slots, self._constants)

    def operands(self, tensors: Sequence[Tensor]) -> Operands:
        operands: list[Any] = self._constants.copy()
        for slot, x in zip(self.slots, tensors, strict=True):
            operands[slot] = x
        return tuple(operands)

    def with_mask(self, tensors: Sequence[Tensor], change: Callable[[Tensor], Tensor]) -> list[Tensor]:
        """The same tensors, with `change(mask)` in place of a mask."""
        mask = FAMILIES[self.call.family].slots.index("mask")
        return [change(x) if slot == mask else x for slot, x in zip(self.slots, tensors, strict=True)]


def encode(fields: dict[str, Any]) -> str:
    text = json.dumps(fields | {"dtype": str(fields["dtype"]).removeprefix("torch.")})
    return text.replace('"', "'")  # Compilers paste the string into source code, between double quotes.


@functools.lru_cache(maxsize=1024)
def decode(text: str) -> StoredCall:
    fields = json.loads(text.replace("'", '"'))
    return StoredCall(fields | {"dtype": getattr(torch, fields["dtype"])})
