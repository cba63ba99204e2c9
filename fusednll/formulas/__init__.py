"""The small language that families' formulas are written in. docs/adding-a-family.md describes it.

`mathematics` holds what families share, and `writers` turns formulas into C++ and Triton.
"""

from fusednll.formulas.expression import Flag, Mask, Real, Record, Value
from fusednll.formulas.inputs import Constant, Option, Parameter, Terms
from fusednll.formulas.operations import (
    HUGE,
    LOG_2,
    LOG_2PI,
    TINY,
    at_least,
    at_most,
    branch,
    exp,
    fma,
    log,
    polynomial,
    quick_log,
    rarely,
    select,
)

__all__ = [
    "HUGE",
    "LOG_2",
    "LOG_2PI",
    "TINY",
    "Constant",
    "Flag",
    "Mask",
    "Option",
    "Parameter",
    "Real",
    "Record",
    "Terms",
    "Value",
    "at_least",
    "at_most",
    "branch",
    "exp",
    "fma",
    "log",
    "polynomial",
    "quick_log",
    "rarely",
    "select",
]
