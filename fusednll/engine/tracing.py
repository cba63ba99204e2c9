"""When a compiler is better off fusing the reference formula than calling the kernels."""

import math
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

from fusednll.core.call import Call, Operands, spanning_tensors
from fusednll.families import FAMILIES

# Below this many elements, calling an operator costs more than tracing the formula in float64 does.
TRACE_BELOW = 1 << 13
# A formula that needs no wider type keeps up with the kernels until this many times that size.
PLAIN_REACH = 16
# And one with lgamma, Stirling's term or beta's powers only until this share of it.
_COSTLY_REACH = 1 / 8


def type_to_trace_in(call: Call, operands: Operands) -> torch.dtype | None:
    """None if the kernels are the better choice."""
    family, tensors = FAMILIES[call.family], spanning_tensors(call, operands)
    if not (family.traceable and is_fake(tensors[0])) or torch.compiler.is_exporting():
        return None

    # Only torch's own formulas meet the accuracy bound in the compute type: links overflow, Stirling cancels.
    is_plain = family.drop_in and call.constant != "stirling"
    in_double = any(x.dtype is torch.float64 for x in tensors)
    if in_double and not (is_plain or call.family == "given"):
        return None
    limits = torch.finfo(torch.float32)
    numbers = [x for x in (call.scalar, *operands) if isinstance(x, float) and x != 0]
    fits_float32 = is_plain and not in_double and all(limits.tiny <= abs(x) <= limits.max for x in numbers)
    dtype = torch.float32 if fits_float32 else torch.float64
    if is_plain and call.family == "poisson_nll_log_input":
        return dtype  # The compiler's code is bound by memory too, and reuses a dead buffer for the gradient.

    # The example's size decides, with no guard: both choices are right for any size, so none recompiles.
    elements = math.prod(torch.broadcast_shapes(*[x.shape for x in tensors]))
    hint: Any = elements.node.hint if isinstance(elements, torch.SymInt) else elements
    has_factorial = call.constant == "stirling" or (call.family == "poisson" and call.constant == "exact")
    reach = PLAIN_REACH if is_plain else _COSTLY_REACH if has_factorial or call.scalar else 1
    return dtype if hint is not None and hint < TRACE_BELOW * reach else None
