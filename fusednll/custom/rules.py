"""Each of the graph's operations in the language of formulas, with its derivatives."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from fusednll.custom.graph import is_small_power
from fusednll.formulas import Parameter, Real, Value, branch, exp, log, select
from fusednll.formulas.mathematics import circular, gamma_function, links, logarithms, normal, powers
from fusednll.formulas.operations import sqrt

# From the gradient in a step's result to the part that one operand gets.
Back: TypeAlias = Callable[[Real], Real]


@dataclass
class Step:
    value: Any  # A Value, a Mask or a number.
    back: Sequence[Back] = ()  # For each operand.
    # By position, to the gradient in an operand's logarithm. For a linked parameter that stays in range.
    in_logarithm: Mapping[int, Back] = field(default_factory=dict)
    input: "Input | None" = None  # If it is a parameter.


class Input:
    def __init__(self, parameter: Parameter) -> None:
        self.parameter, self.step = parameter, Step(parameter.value, input=self)

    @cached_property
    def log(self) -> Value:
        return self.parameter.log


def times(a: Real, b: Real) -> Real:
    for number, other in ((a, b), (b, a)):
        if isinstance(number, float) and abs(number) == 1:
            return other if number == 1 else -other
    return a * b


def _by(slope: Real) -> Back:
    return lambda upstream: times(upstream, slope)


def _unary(rule: Callable[[Value], tuple[Real, Real]]) -> Callable[[Step], Step]:
    """From a rule that gives the value and the derivative."""

    def step(x: Step) -> Step:
        value, slope = rule(x.value)
        return Step(value, [_by(slope)])

    return step


def _of_record(function: Callable[[Value], Any]) -> Callable[[Step], Step]:
    return _unary(lambda x: operator.attrgetter("value", "slope")(function(x)))


def _condition(combine: Callable[..., Any]) -> Callable[..., Step]:
    return lambda *operands: Step(combine(*[x.value for x in operands]))


def _divide(a: Step, b: Step) -> Step:
    quotient = a.value / b.value
    if isinstance(b.value, float):
        return Step(quotient, [_by(1 / b.value if b.value else math.copysign(math.inf, b.value))])
    inverse = b.input.parameter.inverse if b.input else None
    over = _once(lambda upstream: upstream / b.value if inverse is None else times(upstream, inverse))
    return Step(
        quotient,
        [over, lambda upstream: -over(upstream) * quotient],
        {1: lambda upstream: times(-upstream, quotient)},
    )


def _once(back: Back) -> Back:
    """A step has one upstream gradient, so its operands can share what is computed from that."""
    results: list[Real] = []

    def remembered(upstream: Real) -> Real:
        if not results:
            results.append(back(upstream))
        return results[0]

    return remembered


def _log(x: Step) -> Step:
    if x.input is None:
        return Step(log(x.value), [lambda upstream: upstream / x.value])
    return Step(x.input.log, [_by(x.input.parameter.inverse)], {0: _by(1.0)})


def _power(base: Step, exponent: Step) -> Step:
    x, e = base.value, exponent.value
    if isinstance(e, float) and is_small_power(e):
        return Step(_whole_power(x, int(e)), [_by(times(e, _whole_power(x, int(e) - 1)))])
    value, slope, exponent_slope = _plain_power(x, e)
    if base.input is not None:
        is_linked, linked = base.input.parameter.is_linked, exp(e * base.input.log)
        value, exponent_slope = branch(is_linked, (linked, linked * base.input.log), (value, exponent_slope))
    return Step(value, [_by(slope), _by(exponent_slope)], {0: _by(times(e, value))})


def _plain_power(x: Any, e: Any) -> tuple[Real, Real, Real]:
    """x^e, and its derivatives in x and in e, which is not asked for if e is a number."""
    if isinstance(x, float) and 0 < x < math.inf and x != 1:
        value = exp(e * math.log(x))
        return value, 0.0, value * math.log(x)
    if isinstance(e, float) and is_small_power(abs(2 * e)):
        root = sqrt(x)

        def raised(halves: int) -> Real:
            size = times(_whole_power(x, abs(halves) // 2), root if halves % 2 else 1.0)
            return size if halves > 0 else 1 / size

        return raised(int(2 * e)), times(e, raised(int(2 * e) - 2)), 0.0
    log_size = powers.log_size(x)
    value = powers.power(x, log_size, e)
    return value, powers.power_slope(x, log_size, e), powers.exponent_slope(x, log_size, e, value)


def _whole_power(x: Value, exponent: int) -> Real:
    if exponent < 2:
        return x if exponent else 1.0
    half = _whole_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _exp(x: Value) -> tuple[Real, Real]:
    return (value := exp(x)), value


def _expm1(x: Value) -> tuple[Real, Real]:
    return logarithms.expm1(x, value := exp(x)), value


def _log1p(x: Step) -> Step:
    one_plus_x = 1 + x.value
    return Step(logarithms.log1p(x.value, one_plus_x).value, [lambda upstream: upstream / one_plus_x])


def _tanh(x: Value) -> tuple[Real, Real]:
    exponent = -2 * abs(x)
    power = exp(exponent)
    share = 1 / (1 + power)
    size = -logarithms.expm1(exponent, power) * share
    return select(x < 0, -size, size), 4 * power * share * share


def _sine_and_cosine(x: Value) -> tuple[Value, Value]:
    half = circular.half_angle(x)
    return 2 * half.sine * half.cosine, (half.cosine - half.sine) * (half.cosine + half.sine)


def _cosine(x: Value) -> tuple[Real, Real]:
    sine, cosine = _sine_and_cosine(x)
    return cosine, -sine


RULES: dict[str, Callable[..., Step]] = {
    "add": lambda a, b: Step(a.value + b.value, [_by(1.0), _by(1.0)]),
    "sub": lambda a, b: Step(a.value - b.value, [_by(1.0), _by(-1.0)]),
    "mul": lambda a, b: Step(a.value * b.value, [_by(b.value), _by(a.value)]),
    "div": _divide,
    "pow": _power,
    "neg": _unary(lambda x: (-x, -1.0)),
    "abs": _unary(lambda x: (abs(x), select(x > 0, 1, select(x < 0, -1, 0)))),
    "detach": lambda x: Step(x.value, input=x.input),
    "exp": _unary(_exp),
    "expm1": _unary(_expm1),
    "log": _log,
    "log1p": _log1p,
    "sigmoid": _of_record(lambda x: links.sigmoid_from(x, exp(-abs(x)))),
    "softplus": _of_record(logarithms.softplus),
    "lgamma": _of_record(gamma_function.log_gamma),
    "erf": _unary(lambda x: (normal.erf(x), exp(-x * x) * (2 / math.sqrt(math.pi)))),
    "log_ndtr": _of_record(normal.log_ndtr),
    "tanh": _unary(_tanh),
    "sin": _unary(_sine_and_cosine),
    "cos": _unary(_cosine),
    "lt": _condition(operator.lt),
    "le": _condition(operator.le),
    "eq": _condition(operator.eq),
    "and": _condition(operator.and_),
    "or": _condition(operator.or_),
    "not": _condition(operator.invert),
    # The guards on its edges do the choosing.
    "where": lambda condition, a, b: Step(select(condition.value, a.value, b.value), [_by(1.0)] * 3),
}
