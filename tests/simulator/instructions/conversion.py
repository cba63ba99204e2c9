"""Conversions between integers and the four floating types."""

import numpy as np

from tests.simulator import rounding
from tests.simulator.faults import Fault
from tests.simulator.instructions.table import instruction

_INTEGERS = {
    f"{sign}{bits}": np.dtype(f"{kind}{bits // 8}") for sign, kind in ("Si", "Uu") for bits in (8, 16, 32, 64)
}
_REALS = ("F16", "BF16", "F32", "F64")
_TO_WHOLE = {"TRUNC": np.trunc, "FLOOR": np.floor, "CEIL": np.ceil}
_SHORT_NAN = 0x7FFF


def _read_real(t, i, operand, kind):
    if kind == "F64":
        return t.f64(operand)
    if kind == "F32":
        return rounding.flush(t.f32(operand)) if i.has("FTZ") else t.f32(operand)
    if kind == "F16":
        return t.part(operand, np.float16)
    return (t.part(operand, np.float16).view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def _round(x, kind, mode):
    """`x` as a `kind`: for the 16-bit kinds, its bits."""
    if kind in ("F32", "F64"):
        return rounding.narrow(x, np.float32 if kind == "F32" else np.float64, mode)
    if kind == "BF16" and mode != "RN":
        raise Fault(f"unknown modifier {mode} for bfloat16")
    bits = (
        rounding.bfloat16_bits(x) if kind == "BF16" else rounding.narrow(x, np.float16, mode).view(np.uint16)
    )
    return np.where(np.isnan(x), _SHORT_NAN, bits)


@instruction("F2F", " ".join([*_REALS, *rounding.MODES, "FTZ"]))
def real_to_real(t, i, out, a):
    to, source = (modifier for modifier in i.modifiers if modifier in _REALS)
    result = _round(_read_real(t, i, a, source), to, i.which(rounding.MODES, "RN"))
    t.write_result(out, rounding.flush(result) if to == "F32" and i.has("FTZ") else result)


@instruction("F2FP", "F16 BF16 F32 PACK_AB RZ")
def pack_pair(t, i, out, high, low):
    high, low = (_round(t.f32(x), i.modifiers[0], i.which(rounding.MODES, "RN")) for x in (high, low))
    t.write(out, high.astype(np.uint32) << 16 | low)


@instruction("HADD2", "F32")
def half_to_float(t, i, out, zero, a):
    if not i.has("F32") or zero.text != "-RZ":
        raise Fault("unknown instruction: arithmetic in half precision")
    t.write_result(out, t.part(a, np.float16).astype(np.float32))


@instruction("I2F I2FP", " ".join([*_REALS, *_INTEGERS, *rounding.MODES]))
def integer_to_real(t, i, out, a):
    dtype, to, mode = (
        _INTEGERS[i.which(_INTEGERS, "S32")],
        i.which(_REALS, "F32"),
        i.which(rounding.MODES, "RN"),
    )
    if dtype.itemsize < 8:
        value = t.part(a, dtype).astype(np.float64)
    else:
        whole = t.u64(a).view(dtype)
        high, low = (whole >> 32) * 2.0**32, (whole & 0xFFFFFFFF).astype(np.float64)
        value = (
            rounding.fma64(high, np.ones(1), low, mode)
            if to == "F64"
            else rounding.sum_to_narrow(high, low, mode)
        )
    t.write(out, _round(value, to, mode))


def _whole(t, i, a):
    return _TO_WHOLE.get(i.which(_TO_WHOLE), np.rint)(_read_real(t, i, a, i.which(_REALS, "F32")))


@instruction("FRND", " ".join([*_TO_WHOLE, "F64 FTZ"]))
def round_to_whole(t, i, out, a):
    t.write_result(out, _whole(t, i, a))


@instruction("F2I", " ".join([*_REALS, *_INTEGERS, *_TO_WHOLE, "FTZ NTZ"]))
def real_to_integer(t, i, out, a):
    """Saturates. A NaN gives zero with NTZ, and otherwise only the top bit."""
    dtype, value = _INTEGERS[i.which(_INTEGERS, "S32")], _whole(t, i, a).astype(np.float64)
    limits = np.iinfo(dtype)
    result = np.where(value >= limits.max, limits.max, np.maximum(value, limits.min).astype(dtype))
    result[np.isnan(value)] = 0 if i.has("NTZ") else limits.min or 1 << limits.bits - 1
    t.write(out, result if dtype.itemsize >= 4 else result.astype(np.int32))
