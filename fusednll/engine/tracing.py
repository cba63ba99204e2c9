"""When a compiler is better off fusing the reference formula than calling the kernels."""

import math

import torch

from fusednll.backends import reference
from fusednll.core import internals
from fusednll.core.call import Call, Operands, spanning_tensors
from fusednll.families import FAMILIES

# Below this many elements, calling an operator costs more than tracing the formula in float64 does.
TRACE_BELOW = 1 << 13
TIMES_FOR_TORCHS_FORMULAS = 16  # They need no wider type, and so keep up with the kernels for longer.
_TIMES_FOR_COSTLY_FORMULAS = 1 / 8  # Those with lgamma, Stirling's term or beta's powers.


def type_to_trace_in(call: Call, operands: Operands) -> torch.dtype | None:
    """None if the kernels are the better choice."""
    family, tensors = FAMILIES[call.family], spanning_tensors(call, operands)
    if not (family.traceable and internals.is_fake(tensors[0])) or torch.compiler.is_exporting():
        return None
    # A traced check of the domain takes two copies and three more launches to reach the host unwaited for.
    if not tensors[0].is_cpu and call.reports and reference.bounded_slots(call, operands):
        return None

    # Only torch's own formulas meet the accuracy bound in the compute type: links overflow, Stirling cancels.
    is_torchs = family.drop_in and call.constant != "stirling"
    in_double = any(x.dtype is torch.float64 for x in tensors)
    if in_double and not (is_torchs or call.family == "given"):
        return None
    limits = torch.finfo(torch.float32)
    numbers = [x for x in (*call.options, *operands) if isinstance(x, float) and x != 0]
    fits_float32 = is_torchs and not in_double and all(limits.tiny <= abs(x) <= limits.max for x in numbers)
    dtype = torch.float32 if fits_float32 else torch.float64
    if is_torchs and call.family == "poisson_nll_log_input":
        return dtype  # The compiler's code is bound by memory too, and reuses a dead buffer for the gradient.

    from torch.fx.experimental.symbolic_shapes import statically_known_true  # Slow to import.

    has_factorial = call.constant == "stirling" or (call.family == "poisson" and call.constant == "exact")
    is_costly = has_factorial or any(call.options)
    times = TIMES_FOR_TORCHS_FORMULAS if is_torchs else _TIMES_FOR_COSTLY_FORMULAS if is_costly else 1
    # A symbolic size may turn out large, and a guard on it would recompile. So it takes the kernels.
    elements = math.prod(torch.broadcast_shapes(*[x.shape for x in tensors]))
    return dtype if statically_known_true(elements < int(TRACE_BELOW * times)) else None
