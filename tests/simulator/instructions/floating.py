"""Arithmetic and comparisons in float32 and float64."""

import numpy as np

from tests.simulator import rounding
from tests.simulator.decoding import Kind
from tests.simulator.faults import Fault
from tests.simulator.instructions.logic import COMPARISONS, CONNECTIVES, set_predicates
from tests.simulator.instructions.table import instruction

_MODES = " ".join(rounding.MODES)
_SCALES = {"D8": 0.125, "D4": 0.25, "D2": 0.5, "M2": 2.0, "M4": 4.0, "M8": 8.0}
_TESTS = " ".join([*COMPARISONS, *(name + "U" for name in COMPARISONS), "NUM NAN", *CONNECTIVES])


def _read(t, i, *operands):
    if i.name.startswith("D"):
        return [t.f64(operand) for operand in operands]
    return [rounding.flush(t.f32(operand)) if i.has("FTZ") else t.f32(operand) for operand in operands]


def _finish(t, i, out, result):
    if i.has("FTZ"):
        result = rounding.flush(result)
    if i.has("SAT"):
        result = np.where(result > 0, np.minimum(result, 1), 0)
    t.write_result(out, result)


def _fma(a, b, c, mode):
    return (rounding.fma64 if a.dtype == np.float64 else rounding.fma32)(a, b, c, mode)


@instruction("FADD DADD", f"FTZ SAT {_MODES}")
def add(t, i, out, a, b):
    (a, b), mode = _read(t, i, a, b), i.which(rounding.MODES)
    _finish(t, i, out, _fma(a, np.ones(1, a.dtype), b, mode) if mode else a + b)


@instruction("FMUL DMUL", f"FTZ SAT {_MODES} {' '.join(_SCALES)}")
def multiply(t, i, out, a, b):
    (a, b), mode, scale = _read(t, i, a, b), i.which(rounding.MODES, "RN"), _SCALES.get(i.which(_SCALES), 1.0)
    if mode == "RN" and scale == 1:
        product = a * b
    elif a.dtype == np.float32:
        product = rounding.narrow(a.astype(np.float64) * b * scale, np.float32, mode)
    else:
        product = rounding.fma64(a, b, np.copysign(0, a * b), mode)
    _finish(t, i, out, product)


@instruction("FFMA DFMA", f"FTZ SAT {_MODES}")
def multiply_add(t, i, out, a, b, c):
    _finish(t, i, out, _fma(*_read(t, i, a, b, c), i.which(rounding.MODES, "RN")))


def _is_less(a, b):
    """With -0 below +0."""
    return (a < b) | ((a == b) & np.signbit(a))


@instruction("FMNMX", "FTZ NAN")
def minimum_or_maximum(t, i, out, a, b, smaller):
    a, b = _read(t, i, a, b)
    result = np.where(_is_less(a, b) == t.truth(smaller), a, b)
    if (unordered := np.isnan(a) | np.isnan(b)).any():
        result = np.where(unordered, np.nan if i.has("NAN") else np.fmin(a, b), result)
    t.write_result(out, result)


@instruction("FSEL")
def select(t, i, out, a, b, condition):
    t.write(out, np.where(t.truth(condition), t.f32(a), t.f32(b)))


def _test(name, a, b):
    if name in COMPARISONS and name != "NE":
        return COMPARISONS[name](a, b)
    unordered = np.isnan(a) | np.isnan(b)
    if name in ("NAN", "NUM"):
        return unordered == (name == "NAN")
    return (a != b) & ~unordered if name == "NE" else COMPARISONS[name[:2]](a, b) | unordered


@instruction("FSETP DSETP", f"FTZ MIN MAX {_TESTS}")
def compare(t, i, out, second_out, a, b, other):
    (a, b), test = _read(t, i, a, b), i.modifiers[0]
    if test in ("MIN", "MAX"):  # Whether fmin or fmax takes a, and whether it has only NaNs to choose from.
        takes_a = ~np.isnan(a) & (np.isnan(b) | (_is_less(a, b) == (test == "MIN")))
        set_predicates(t, i, out, second_out, takes_a, np.isnan(a) & np.isnan(b), other)
    else:
        result = _test(test, a, b)
        set_predicates(t, i, out, second_out, result, ~result, other)


@instruction("FSET", f"BF FTZ {_TESTS}")
def compare_to_float(t, i, out, a, b, other):
    _, test, *_ = i.modifiers
    result = CONNECTIVES[i.which(CONNECTIVES)](_test(test, *_read(t, i, a, b)), t.truth(other))
    t.write(out, result.astype(np.float32))


@instruction("FCHK")
def check_division(t, i, out, a, b):
    """Whether a / b needs the slow path. The limits are undocumented: these keep the fast path exact."""
    a, b = ((t.f32(x).view(np.int32) >> 23 & 0xFF) - 127 for x in (a, b))
    t.write(out, (a <= -103) | (a >= 128) | (b <= -126) | (b >= 125) | (a - b <= -125) | (a - b >= 127))


@instruction("HFMA2", "MMA")
def load_immediate(t, i, out, a, b, *halves):
    """The compiler's way to set a register from an idle pipe: -0 * 0 plus a pair of halves."""
    if (a.text, b.text) != ("-RZ", "RZ") or any(half.kind is not Kind.REAL for half in halves):
        raise Fault("unknown instruction: arithmetic in half precision")
    t.write(out, t.u32(halves[0]))
