"""The normal distribution, by its standard deviation or by its variance."""

from typing import TypeAlias

from fusednll.families.declaration import NON_NEGATIVE, family
from fusednll.formulas import (
    LOG_2PI,
    TINY,
    Constant,
    Mask,
    Option,
    Parameter,
    Real,
    Terms,
    Value,
    branch,
    exp,
    fma,
    rarely,
)
from fusednll.formulas.mathematics.ranges import overflows
from fusednll.formulas.mathematics.wide import HALF, ONE, Wide, narrow, wide, wide_exp

_Side: TypeAlias = tuple[Value, Value, Value, Real, Mask]


@family({"std": NON_NEGATIVE}, is_short=True)
def normal_std(loc: Parameter, std: Parameter, y: Value, beta: Option, constant: Constant) -> Terms:
    """log(2 pi) / 2 + log(std) + ((y - loc) / std)^2 / 2, times the emphasis stopgrad(std)^(2 beta)."""
    return _normal(loc, std, y, beta, constant, is_variance=False)


@family({"var": NON_NEGATIVE}, is_short=True)
def normal_var(loc: Parameter, var: Parameter, y: Value, beta: Option, constant: Constant) -> Terms:
    """log(2 pi var) / 2 + (y - loc)^2 / (2 var), times the emphasis stopgrad(var)^beta."""
    return _normal(loc, var, y, beta, constant, is_variance=True)


def _normal(
    loc: Parameter, spread: Parameter, y: Value, beta: Option, constant: Constant, is_variance: bool
) -> Terms:
    def take_log() -> Value:
        log_std = 0.5 * spread.log if is_variance else spread.log
        return log_std

    error = y - loc.value
    # pull = error / var and half_square = error^2 / (2 var), each times the emphasis, as is the normaliser.
    pull, half_square, normaliser, emphasis, extreme = branch(
        beta.is_positive,
        _emphasised(error, take_log(), beta.value, constant),
        _plain(error, take_log(), loc, spread, constant, is_variance),
    )
    log_gradient = fma(0.5, emphasis, -half_square) if is_variance else fma(-2, half_square, emphasis)

    wide_emphasis = branch(beta.is_positive, wide_exp(2 * beta.value * take_log()), ONE)
    misfit, loc_gradient, spread_gradient, y_gradient = rarely(
        extreme,
        _out_of_range(loc, spread, y, wide_emphasis, is_variance),
        (half_square, -pull * loc.slope, log_gradient * spread.log_slope, pull),
    )
    return Terms(normaliser + misfit, (loc_gradient, spread_gradient, y_gradient))


def _plain(
    error: Value, log_std: Value, loc: Parameter, spread: Parameter, constant: Constant, is_variance: bool
) -> _Side:
    ratio = error * spread.inverse
    pull = ratio if is_variance else ratio * spread.inverse
    half_square = 0.5 * ratio * (error if is_variance else ratio)
    # A link's slope may bring an overflowed pull back.
    largest = branch(loc.is_linked, half_square + abs(pull), half_square)
    return pull, half_square, _normaliser(log_std, constant), 1, overflows(largest + spread.value)


def _emphasised(error: Value, log_std: Value, beta: Value, constant: Constant) -> _Side:
    emphasis = exp(2 * beta * log_std)
    # emphasis / var is taken as one power of the variance, since its two factors may over- and underflow.
    precision = exp(2 * (beta - 1) * log_std)
    pull = error * precision
    extreme = overflows(abs(pull)) | (precision < TINY)
    return pull, 0.5 * pull * error, _normaliser(log_std, constant) * emphasis, emphasis, extreme


def _normaliser(log_std: Value, constant: Constant) -> Value:
    return branch(constant.is_exact, log_std + LOG_2PI / 2, log_std)


def _out_of_range(
    loc: Parameter, spread: Parameter, y: Value, emphasis: Wide, is_variance: bool
) -> tuple[Value, ...]:
    """The same in wide numbers."""
    error = wide(y) - loc.wide.value
    variance = spread.wide.value if is_variance else spread.wide.value * spread.wide.value
    pull = error / variance * emphasis
    square = pull * error
    gradient = (emphasis - square) * spread.wide.log_slope
    return (
        narrow(HALF * square),
        -narrow(pull * loc.wide.slope),
        narrow(HALF * gradient if is_variance else gradient),
        narrow(pull),
    )
