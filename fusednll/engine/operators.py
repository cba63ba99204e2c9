"""`fusednll::nll`, the operator that compile and export record. It expands to the kernels or the formula.

Stored programs name it and its arguments, so its schema may only gain arguments with defaults.
"""

import zlib
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fusednll.backends import reference, selection
from fusednll.core import internals
from fusednll.core.call import Call, Operand, Operands, spanning_tensors, unpacked
from fusednll.engine.fallback import portable_loss, reference_loss
from fusednll.engine.kernel_operators import nll_forward
from fusednll.engine.operands import reconcile
from fusednll.engine.schema import StoredCall, encode, to_fields
from fusednll.engine.tracing import mask_for_kernels, type_to_trace_in


def _checksum(*patterns: str) -> int:
    package = Path(__file__).parents[1]
    return zlib.crc32(b"".join(path.read_bytes() for each in patterns for path in sorted(package.glob(each))))


# torch.compile's on-disk caches know an operator by its name and arguments, not by what it expands to.
REVISION = _checksum(
    "*.py",
    "core/*.py",
    "engine/*.py",
    "backends/reference/*.py",
    "families/*.py",
    "programs/*.py",
    "custom/*.py",
)
_FIELDS = {
    "roles": "str",
    "numbers": "float[]",
    "family": "str",
    "dtype": "ScalarType",
    "reduction": "str",
    "constant": "str",
    "scalar": "float",
    "dims": "int[]?",
    "links": "str",
    "floors": "float[]",
    "ignore_nan": "bool",
    "quiet": "bool",
    "split": "int[]",
    "backend": "str",
    "revision": "int",
    "further_options": "float[]",
    "along": "int",
    "definition": "str",
}
_DEFAULTS = {"further_options": "=[]", "along": "=0", "definition": '=""'}

_library = torch.library.Library("fusednll", "FRAGMENT")
_arguments = ", ".join(f"{kind} {name}{_DEFAULTS.get(name, '')}" for name, kind in _FIELDS.items())
_library.define(f"nll(Tensor[] tensors, {_arguments}) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
_nll = torch.ops.fusednll.nll.default


def recorded_loss(call: Call, operands: Operands) -> Tensor:
    if torch.compiler.is_dynamo_compiling():
        operands = tuple(
            [_as_graph_input(x, call, operands) if isinstance(x, float) else x for x in operands]
        )
    elif internals.is_jit_tracing() and torch.onnx.is_in_onnx_export():  # That exporter expands nothing.
        return portable_loss(call, operands)
    tensors, fields = to_fields(call, operands, _recorded_backend())
    fields["revision"] = REVISION
    return _nll(tensors, *[fields[name] for name in _FIELDS])


def _as_graph_input(number: float, call: Call, operands: Operands) -> Operand:
    """A number that the compiler saw change becomes a tensor, or each value would need a graph of its own."""
    from torch.fx.experimental.symbolic_shapes import has_static_value  # Slow to import.

    if has_static_value(number):
        return number
    tensors = spanning_tensors(call, operands)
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
    if internals.is_in_forward_mode():  # Once in a graph, a dual level no longer shows in Python.
        return "reference"
    if internals.is_exporting():
        return ""
    if torch.compiler.is_dynamo_compiling():  # It guards on the attribute.
        return selection.request.name or selection.DEFAULT
    return selection.requested()


def _expand(tensors: list[Tensor], *values: Any) -> Tensor:
    fields = dict(zip(_FIELDS, values, strict=False))  # The dispatcher leaves out defaults.
    del fields["revision"]
    stored = StoredCall(fields)
    call, operands = unpacked(stored.call, stored.operands(tensors))

    reconciled = reconcile(call, operands)
    if reconciled is not operands:
        return recorded_loss(call, reconciled)
    if internals.is_fake(tensors[0]) and torch.onnx.is_in_onnx_export():
        return portable_loss(call, operands)
    # A checkpoint may recompute outside `with backend(...)`, so all backends must save the same tensors.
    is_checkpointed = internals.saved_tensors_are_hooked() and not torch.compiler.is_compiling()
    as_formula = stored.backend == "reference" and not is_checkpointed
    # For an operator, torch would copy a tensor with the negative bit before the guard could see it.
    if internals.is_transformed() or as_formula or any(x.is_neg() for x in tensors):
        return reference_loss(call, operands)
    if not stored.backend and (dtype := type_to_trace_in(call, operands)):
        return reference.evaluate(call, operands, dtype)
    return nll_forward(stored.with_mask(tensors, mask_for_kernels), encode(fields))


_library.impl("nll", _expand, "CompositeImplicitAutograd")
_library.impl("nll", _expand, internals.BEFORE_TRANSFORMS)
