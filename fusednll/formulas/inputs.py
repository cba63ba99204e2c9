"""What a family's formula is given, and what it returns."""

from functools import cached_property
from typing import Any, NamedTuple

from fusednll.formulas.expression import Double, Expression, Flag, Real, Value, make
from fusednll.formulas.mathematics import links
from fusednll.formulas.mathematics.logarithms import expm1
from fusednll.formulas.mathematics.ranges import overflows
from fusednll.formulas.mathematics.wide import Wide, select_wide, wide
from fusednll.formulas.operations import branch


class Member(NamedTuple):
    """A term of a parameter. C++ has these in `Parameter`, which can keep them for a broadcast one."""

    slot: int
    name: str
    definition: Expression

    @property
    def is_computed(self) -> bool:
        """On demand, by a method."""
        return self.name in ("inverse", "log", "log_slope", "wide")


class Parameter:
    """A parameter after its link.

    Gradients are in the raw value: a derivative in the parameter is multiplied by `slope`, and one in its
    logarithm by `log_slope`. `log` and `log_slope` stay right where `value` under- or overflows.
    """

    def __init__(self, slot: int) -> None:
        self.slot = slot
        self._raw = make(Value, "input", detail=slot)
        self._link = links.Linking(
            make(Flag, "has_link", detail=(slot, "exp")),
            make(Flag, "has_link", detail=(slot, "softplus")),
            make(Flag, "has_link", detail=(slot, "sigmoid")),
            make(Flag, "has_floor", detail=slot),
            make(Flag, "has_small_floor", detail=slot),
            make(Double, "floor", detail=slot),
        )
        self._linked = links.linked(self._raw, self._link)
        # Off for an optional parameter that was left out, whose value is 1.
        self.is_present = make(Flag, "is_present", detail=slot)
        self.is_linked = self._member(
            "is_linked", self._link.is_exp | self._link.is_softplus | self._link.is_sigmoid
        )
        self.is_exp_of_raw = self._member("is_exp_of_raw", self._link.is_exp & ~self._link.has_floor)

    def _member(self, name: str, definition: Expression) -> Any:
        return make(type(definition), "member", detail=Member(self.slot, name, definition))

    @cached_property
    def link(self) -> links.Linking:
        return self._member("link", self._link)

    @cached_property
    def raw(self) -> Value:
        return self._member("raw", self._raw)

    @cached_property
    def value(self) -> Value:
        return self._member("value", self._linked.value)

    @cached_property
    def slope(self) -> Value:
        return self._member("slope", self._linked.slope)

    @cached_property
    def inverse(self) -> Value:
        return self._member("inverse", 1 / self.value)

    @property
    def log(self) -> Value:
        """Computed for each mention, so that one side of a branch does not make the other pay."""
        return self._member("log", links.linked_log(self.raw, self.value, self._link))

    @cached_property
    def log_slope(self) -> Value:
        quotient = self.slope * self.inverse
        return self._member("log_slope", links.linked_log_slope(self.raw, self.value, quotient, self._link))

    @cached_property
    def less_one(self) -> Value:
        """value - 1. Under `Exp`, a small raw value holds digits of it that `value` has lost."""
        return branch(self.is_exp_of_raw, expm1(self.raw, self.value), self.value - 1)

    @cached_property
    def wide_less_one(self) -> Wide:
        return select_wide(overflows(self.value), self.wide.value, wide(self.less_one))

    @cached_property
    def wide(self) -> links.WideParameter:
        """For the careful side of a `rarely`."""
        return self._member("wide", links.widened(self.raw, self.value, self.slope, self._link))


class Option:
    """A number that all elements share, and that has no gradient."""

    def __init__(self, index: int) -> None:
        self.value = make(Value, "option", detail=index)
        self.is_positive = make(Flag, "is_positive", detail=index)  # And not subnormal in the compute type.


class Constant:
    """Which of the terms that no parameter affects the loss includes."""

    def __init__(self) -> None:
        self.is_exact = make(Flag, "constant_is", detail="exact")
        self.is_dropped = make(Flag, "constant_is", detail="drop")
        self.is_stirling = make(Flag, "constant_is", detail="stirling")


class Terms(NamedTuple):
    loss: Real
    gradients: tuple[Real, ...]  # In each parameter's raw value, and then in the target.
