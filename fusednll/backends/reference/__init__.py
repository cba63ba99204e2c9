"""Plain torch in float64: the oracle for the kernels, and the route for whatever they cannot do."""

from fusednll.backends.reference.evaluate import as_tensors, evaluate, gradients, kept_elements
from fusednll.backends.reference.parameter import Parameter

__all__ = ["Parameter", "as_tensors", "evaluate", "gradients", "kept_elements"]
