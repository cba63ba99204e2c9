"""`fusednll::nll`, the operator that compile and export record. It expands to the kernels or the formula.

Stored programs name it and its arguments, so its schema may only gain arguments with defaults.
"""

import zlib
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from fusednll.backends import reference, selection
from fusednll.core.call import Call, Operand, Operands
from fusednll.engine import fallback
from fusednll.engine.context import is_transformed, saved_tensors_are_hooked
from fusednll.engine.description import decode, encode
from fusednll.engine.kernel_operators import nll_forward
from fusednll.engine.operands import reconcile
from fusednll.engine.packing import Packing, encode_split
from fusednll.engine.tracing import type_to_trace_in


def _checksum(*patterns: str) -> int:
    package = Path(__file__).parents[1]
    return zlib.crc32(b"".join(path.read_bytes() for each in patterns for path in sorted(package.glob(each))))


# torch.compile's on-disk caches know an operator by its name and arguments, not by what it expands to.
_REVISION = _checksum("engine/*.py", "backends/reference/*.py", "families/*.py")

_library = torch.library.Library("fusednll", "FRAGMENT")
_library.define(
    "nll(Tensor[] tensors, str roles, float[] numbers, str family, ScalarType dtype, str reduction, "
    "str constant, float scalar, int[]? dims, str links, float[] floors, bool ignore_nan, bool quiet, "
    "int[] split, str backend, int revision) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
_nll = torch.ops.fusednll.nll.default
_FIELDS = [argument.name for argument in _nll._schema.arguments[1:]]


def evaluate(
    call: Call, operands: Operands, packing: Packing | None = None, head: Tensor | None = None
) -> Tensor:
    if torch.compiler.is_dynamo_compiling():
        operands = tuple(
            [_as_graph_input(x, call, operands) if isinstance(x, float) else x for x in operands]
        )
    elif torch._C._is_tracing():
        # jit.trace checks its graph against one made under no_grad, where no head is packed.
        packing = None
    roles = ["none" if x is None else "tensor" if isinstance(x, Tensor) else "number" for x in operands]
    split: list[int] = []
    if packing is not None:
        for part, slot in packing.slots.items():
            roles[slot] = str(part)
        operands, split = packing.replace_parts(operands, head), encode_split(packing.split)
    return _nll(
        [x for x in operands if isinstance(x, Tensor)],
        " ".join(roles),
        [x for x in operands if x is not None and not isinstance(x, Tensor)],
        call.family,
        call.dtype,
        call.reduction,
        call.constant,
        call.scalar,
        call.dims,
        " ".join(call.links),
        call.floors,
        call.ignore_nan,
        call.quiet,
        split,
        _recorded_backend(),
        _REVISION,
    )


def _as_graph_input(number: float, call: Call, operands: Operands) -> Operand:
    """A number that the compiler saw change becomes a tensor, or each value would need a graph of its own."""
    from torch.fx.experimental.symbolic_shapes import has_static_value  # Slow to import.

    if has_static_value(number):
        return number
    tensors = [x for x in operands if isinstance(x, Tensor)]
    # In the compute type, to which the kernels round a number too, unless it is out of range.
    in_double = call.dtype is torch.float64 or any(x.dtype is torch.float64 for x in tensors)
    limits = torch.finfo(torch.float32)
    if not (in_double or limits.tiny <= abs(number) <= limits.max):
        return number
    dtype = torch.float64 if in_double else torch.float32
    # Arithmetic is the only use of a number that the compiler keeps symbolic.
    return torch.ones((), dtype=dtype, device=tensors[0].device) * number


def _recorded_backend() -> str:
    """Part of the graph, so that backward uses it too. An exported program chooses when it runs."""
    if forward_ad._current_level >= 0:  # Once in a graph, a dual level no longer shows in Python.
        return "reference"
    # Not `is_exporting()`, which torch.compile 2.11 always takes for true.
    return "" if torch.compiler._is_exporting_flag else selection.request.name or ""


def _expand(tensors: list[Tensor], *values: Any) -> Tensor:
    fields = dict(zip(_FIELDS, values, strict=True))
    del fields["revision"]
    text = encode(fields | {"dtype": str(fields["dtype"]).removeprefix("torch.")})
    description = decode(text)
    call, operands = description.call, description.operands(tensors)

    reconciled = reconcile(call, operands)
    if reconciled is not operands:
        return evaluate(call, reconciled)
    # A checkpoint may recompute outside `with backend(...)`, so all backends must save the same tensors.
    is_checkpointed = saved_tensors_are_hooked() and not torch.compiler.is_compiling()
    as_formula = description.backend == "reference" and not is_checkpointed
    # For an operator, torch would copy a tensor with the negative bit before the guard could see it.
    if is_transformed() or as_formula or any(x.is_neg() for x in tensors):
        return fallback.evaluate(call, operands)
    if not description.backend and (dtype := type_to_trace_in(call, operands)):
        return reference.evaluate(call, operands, dtype)
    return nll_forward(tensors, text)


_library.impl("nll", _expand, "CompositeImplicitAutograd")
_library.impl("nll", _expand, "FuncTorchBatchedDecomposition")
