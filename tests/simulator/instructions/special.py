"""The special function unit, as wrong as the PTX ISA allows it to be.

The hardware's own results are not documented, only their bounds. Here each result is the float32 furthest
from the truth within its bound. A hash of the argument picks the side, so a kernel's answers never vary.
"""

import numpy as np

from tests.simulator import rounding
from tests.simulator.instructions.table import instruction


def _errs_upward(bits):
    mixed = (bits ^ bits >> 15) * np.uint32(0x9E3779B1)
    return (mixed ^ mixed >> 13) * np.uint32(0x85EBCA6B) >> 31 == 1


def _furthest(truth, bound, up):
    """Zeros and infinities are special cases in every function's table, and are exact."""
    above, below = (
        rounding.narrow(truth + bound, np.float32, "RM"),
        rounding.narrow(truth - bound, np.float32, "RP"),
    )
    nearest = truth.astype(np.float32)
    usable = np.isfinite(nearest) & (truth != 0) & (below <= above)
    return np.where(usable, np.where(up, above, below), nearest)


def _exp2(x, up):
    """2 ulps from the correctly rounded result. Only the argument's fraction is approximated."""
    nearest = np.exp2(x).astype(np.float32)
    moved = (nearest.view(np.int32) + np.where(up, 2, -2).astype(np.int32)).view(np.float32)
    return np.where((x != np.rint(x)) & np.isfinite(nearest) & np.isfinite(moved), moved, nearest)


def _log2(x, up):
    """2^-22: absolute between 0.5 and 2, where the result is below 1, and relative elsewhere."""
    truth = np.log2(x)
    return _furthest(truth, 2.0**-22 * np.maximum(np.abs(truth), 1), up)


def _reciprocal(x, up):
    """1 ulp, so either neighbour of the truth."""
    truth = 1 / x
    # CUDA's exact division takes one Newton step, which for a significand of all ones needs the nearer.
    all_ones = np.abs(np.frexp(x)[0]) == 1 - 2.0**-24
    up = np.where(all_ones, x > 0, up)
    return np.where(up, rounding.narrow(truth, np.float32, "RP"), rounding.narrow(truth, np.float32, "RM"))


def _relative(function, bound):
    def approximate(x, up):
        truth = function(x)
        return _furthest(truth, np.where(np.isinf(x), 0, bound * np.abs(truth)), up)

    return approximate


def _circular(function):
    """The argument is in turns. The bound of 2^-20.5 also has to cover the product that converted it."""

    def approximate(turns, up):
        angle = 2 * np.pi * turns
        bound = np.maximum(2.0**-20.5 - np.abs(angle) * 1.5 * 2.0**-23, 0)
        return _furthest(function(angle), np.where(turns == 0, 0, bound), up)

    return approximate


_SINGLE = {
    "EX2": _exp2,
    "LG2": _log2,
    "RCP": _reciprocal,
    "RSQ": _relative(lambda x: 1 / np.sqrt(x), 2.0**-22.9),
    "SQRT": _relative(np.sqrt, 2.0**-23),
    "TANH": _relative(np.tanh, 2.0**-11),
    "SIN": _circular(np.sin),
    "COS": _circular(np.cos),
}
# From the upper half of a double to the upper half of another. No bound is given: either neighbour is taken.
_UPPER_HALF = {"RCP64H": np.reciprocal, "RSQ64H": lambda x: 1 / np.sqrt(x)}


@instruction("MUFU", " ".join([*_SINGLE, *_UPPER_HALF]))
def special_function(t, i, out, a):
    (name,), x = i.modifiers, t.f32(a)
    bits = x.view(np.uint32)
    up = _errs_upward(bits)
    if name in _SINGLE:
        t.write_result(out, rounding.flush(_SINGLE[name](rounding.flush(x).astype(np.float64), up)))
    else:
        x = rounding.flush((bits.astype(np.uint64) << 32).view(np.float64))
        truth = rounding.flush(_UPPER_HALF[name](x)).view(np.uint64)
        t.write(out, (truth >> 32).astype(np.uint32) + (up & (truth & 0xFFFFFFFF != 0)))
