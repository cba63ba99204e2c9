"""Wrapped and row-normalising likelihoods, as lists of steps that every backend can run.

A program's name is its layers from the outside in: "softmax0.zero_inflated.negative_binomial", where 0 is the
parameter that has the link. `FAMILIES` composes one when it is first asked for it.
"""

from fusednll.programs.composition import Program, obstacle

__all__ = ["Program", "obstacle"]
