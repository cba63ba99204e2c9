"""The operations that each backend implements by hand, and the three ways to choose between expressions."""

import math
from typing import Any, NamedTuple

from fusednll.formulas.expression import Double, Flag, Mask, Real, Record, Value, as_expression, make

# The range of the compute type's normal numbers, its largest exponent, and where its numbers get 1 apart.
TINY, HUGE, MAX_EXPONENT, INTEGER_STEP = (
    make(Value, "limit", detail=name) for name in ("tiny", "huge", "max_exponent", "integer_step")
)
LOG_2, LOG_2PI = math.log(2), math.log(math.tau)


def fma(x: Real, y: Real, z: Real) -> Value:
    """x y + z, rounded once where the hardware can."""
    return make(Value, "fma", x, y, z)


def at_least(x: Real, bound: Real) -> Value:
    """Keeps a NaN in x, as does `at_most`."""
    return make(Value, "at_least", x, bound)


def at_most(x: Real, bound: Real) -> Value:
    return make(Value, "at_most", x, bound)


def nearest_integer(x: Value) -> Value:
    """For |x| < INTEGER_STEP / 2."""
    return make(Value, "round", x)


def times_power_of_two(x: Real, n: Value) -> Value:
    """x 2^n, for a whole n with |n| <= 2 (MAX_EXPONENT - 1)."""
    return make(Value, "scale", x, n)


class Split(Record):
    mantissa: Value
    exponent: Value


def split(x: Value) -> Split:
    """x = mantissa 2^exponent with the mantissa in [0.75, 1.5). Where log x is not finite, one of them is."""
    return make(Split, "split", x)


def sqrt(x: Value) -> Value:
    return make(Value, "sqrt", x)


def exp(x: Value) -> Value:
    return make(Value, "exp", x)


def quick_exp(x: Value) -> Value:
    """For a stage whose x was rounded anyway: a GPU rounds it once more, and is then within 5 ulps."""
    return make(Value, "quick_exp", x)


def log(x: Value) -> Value:
    return make(Value, "log", x)


def quick_log(x: Value, is_normal: Flag | None = None) -> Value:
    """For a term that is not magnified later: between 0.5 and 2, a GPU's error is 3 epsilons absolutely.

    Under `is_normal`, the result for a subnormal x is not used, which saves a GPU three instructions.
    """
    return make(Value, "quick_log", x, *([] if is_normal is None else [is_normal]))


def tame_divide(a: Value, b: Value) -> Value:
    """a / b, where b and 1 / b are normal numbers, which saves a GPU six instructions."""
    return make(Value, "tame_divide", a, b)


def rounded(x: Double) -> Value:
    return make(Value, "rounded", x)


def log_of_double(x: Double) -> Value:
    """Right even if x is too small for the compute type."""
    return make(Value, "log_of_double", x)


def polynomial(table: str, x: Value) -> Value:
    """`table` names a fit in tools/fit_polynomials.py."""
    return make(Value, "polynomial", x, detail=table)


def chebyshev(table: str, x: Value) -> Value:
    return make(Value, "chebyshev", x, detail=table)


def select(condition: Mask, if_true: Real, if_false: Real) -> Value:
    """Chooses for each element, after computing both sides."""
    return make(Value, "select", condition, if_true, if_false)


def branch(flag: Flag | bool, if_true: Any, if_false: Any) -> Any:
    """Chooses for all elements, and computes only that side. The sides may be tuples."""
    if isinstance(flag, bool):
        return if_true if flag else if_false
    return _choose("branch", flag, if_true, if_false, object())


class Detour(NamedTuple):
    """What the results of one call of `rarely` share."""

    identity: object
    is_rare: bool


def rarely(condition: Mask, careful: Any, usual: Any, is_rare: bool = True) -> Any:
    """As `select`, but `careful` is computed only for packs that need it. The sides may be tuples.

    A CPU leaves its fast loop for that. With `is_rare` off it does not, and only that suits a `function`.
    """
    return _choose("rarely", condition, careful, usual, Detour(object(), is_rare))


def _choose(operation: str, condition: Flag | Mask, if_true: Any, if_false: Any, shared: object) -> Any:
    if isinstance(if_true, tuple):
        return tuple(
            _choose(operation, condition, *pair, shared) for pair in zip(if_true, if_false, strict=True)
        )
    return make(type(as_expression(if_true)), operation, condition, if_true, if_false, detail=shared)
