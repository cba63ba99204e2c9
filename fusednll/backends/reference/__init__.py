"""Plain torch in float64: the oracle for the kernels, and the route for whatever they cannot do."""

from fusednll.backends.reference.evaluate import evaluate, gradients

__all__ = ["evaluate", "gradients"]
