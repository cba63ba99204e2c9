"""What suits a compiler: when it is better off with the reference formula, and how it hands on a mask."""

import math
import operator

import torch
from torch import Tensor

from fusednll.backends import reference
from fusednll.core import internals
from fusednll.core.call import Call, Operands, spanning_tensors
from fusednll.families import FAMILIES

# Below this many elements, the few microseconds that a call of the kernels takes show.
TRACE_BELOW = 1 << 15
_LONGEST_SINGLE_SUM = 1024  # The kernels go on in float64 from here, and a compiler's code would not.


def type_to_trace_in(call: Call, operands: Operands) -> torch.dtype | None:
    """None if the kernels are the better choice."""
    tensors = spanning_tensors(call, operands)
    if not internals.is_fake(tensors[0]) or torch.compiler.is_exporting():
        return None
    # The reference meets the accuracy bound only in float64 for any other: links overflow, Stirling cancels.
    if not (FAMILIES[call.family].drop_in or call.family == "given") or call.constant == "stirling":
        return None
    if call.reports and reference.bounded_slots(call, operands):
        # What is gained is backward's call. On a GPU, a traced check takes more launches than the kernel.
        is_trained = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
        if not (call.family == "gaussian_nll" and is_trained and tensors[0].is_cpu):
            return None

    from torch.fx.experimental.symbolic_shapes import statically_known_true  # Slow to import.

    # A symbolic size may turn out large, and a guard on it would recompile. So it takes the kernels.
    elements = math.prod(torch.broadcast_shapes(*[x.shape for x in tensors]))
    if not statically_known_true(elements < TRACE_BELOW):
        return None
    limits = torch.finfo(torch.float32)
    numbers = [x for x in (*call.options, *operands) if isinstance(x, float) and x != 0]
    fits = all(limits.tiny <= abs(x) <= limits.max for x in numbers)
    in_double = call.family == "given" or not fits or any(x.dtype is torch.float64 for x in tensors)
    if in_double:
        return torch.float64
    learned = [x for x in tensors if x.requires_grad and torch.is_grad_enabled()]
    has_short_sums = all(statically_known_true(elements <= _LONGEST_SINGLE_SUM * x.numel()) for x in learned)
    return torch.float32 if has_short_sums else None


def mask_for_kernels(mask: Tensor) -> Tensor:
    """As uint8, if a compiled graph computes it on the CPU.

    Inductor's code takes longer to store a bool than the kernels take for a whole element. It stores bytes
    twenty times as fast, but only if they come from floats.
    """
    if not mask.is_cpu or torch.compiler.is_exporting():
        return mask
    node = internals.node_of(mask)
    while node is not None and (node.target is operator.getitem or getattr(node.target, "is_view", False)):
        if node.target is torch.ops.aten.expand.default:  # The bytes would take its whole size.
            return mask
        node = node.all_input_nodes[0]
    if node is None or node.op != "call_function":
        return mask
    return torch.where(mask, 1.0, 0.0).to(torch.uint8)
