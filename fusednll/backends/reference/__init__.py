"""Plain torch in float64: the oracle for the kernels, and the route for whatever they cannot do."""

from fusednll.backends.reference.evaluate import (
    as_tensors,
    bounded_slots,
    evaluate,
    gradients,
    kept_elements,
    widest_dtype,
)
from fusednll.backends.reference.parameter import Parameter

__all__ = [
    "Parameter",
    "as_tensors",
    "bounded_slots",
    "evaluate",
    "gradients",
    "kept_elements",
    "widest_dtype",
]
