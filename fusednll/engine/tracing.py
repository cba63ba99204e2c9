"""When a compiler is better off fusing the reference formula than calling the kernels."""

import math

import torch

from fusednll.backends import reference
from fusednll.core import internals
from fusednll.core.call import Call, Operands, spanning_tensors

# Below this many elements, the few microseconds that a call of the kernels takes show.
TRACE_BELOW = 1 << 14
# The reference for any other needs float64 or a check of its domain, and either costs more than that call.
_CHEAP = ("poisson_nll_log_input", "poisson_nll_rate_input", "given")


def type_to_trace_in(call: Call, operands: Operands) -> torch.dtype | None:
    """None if the kernels are the better choice."""
    tensors = spanning_tensors(call, operands)
    if not internals.is_fake(tensors[0]) or torch.compiler.is_exporting():
        return None
    is_checked = call.reports and reference.bounded_slots(call, operands)
    if call.family not in _CHEAP or call.constant == "stirling" or is_checked:
        return None

    from torch.fx.experimental.symbolic_shapes import statically_known_true  # Slow to import.

    # A symbolic size may turn out large, and a guard on it would recompile. So it takes the kernels.
    if not statically_known_true(
        math.prod(torch.broadcast_shapes(*[x.shape for x in tensors])) < TRACE_BELOW
    ):
        return None
    limits = torch.finfo(torch.float32)
    fits = all(x == 0 or limits.tiny <= abs(x) <= limits.max for x in call.options)
    in_double = call.family == "given" or not fits or any(x.dtype is torch.float64 for x in tensors)
    return torch.float64 if in_double else torch.float32
