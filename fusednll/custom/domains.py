"""From torch's constraints to the intervals that the kernels check."""

import math
import numbers

from torch.distributions import constraints

from fusednll.families import Interval

_OF_INTERVALS = (
    constraints.greater_than,
    constraints.greater_than_eq,
    constraints.less_than,
    constraints.interval,
    constraints.half_open_interval,
    constraints.integer_interval,
    type(constraints.real),
    type(constraints.nonnegative_integer),
)


def interval_of(constraint: object, name: str) -> Interval:
    """As for the built-in families, its ends are included, and a count need not be whole."""
    if type(constraint) is type(constraints.boolean):
        return Interval(0.0, 1.0)
    if type(constraint) not in _OF_INTERVALS:
        raise TypeError(
            f"{name} must be one of torch.distributions.constraints for an interval of single numbers, "
            f"such as positive or unit_interval, not {constraint!r}"
        )
    low, high = getattr(constraint, "lower_bound", -math.inf), getattr(constraint, "upper_bound", math.inf)
    if not (isinstance(low, numbers.Real) and isinstance(high, numbers.Real)):
        raise TypeError(f"the bounds of {name} must be Python numbers")
    domain = Interval(float(low), float(high))
    if not domain.low < domain.high:
        raise ValueError(
            f"the lower bound of {name} must be below its upper bound, but they are {low} and {high}"
        )
    return domain


def require_link_within(domain: Interval, name: str, link: str, floor: float) -> None:
    """The kernels do not check a linked parameter, so its link must keep it in its domain."""
    high = floor + 1 if link in ("sigmoid", "softmax") else math.inf
    if floor < domain.low or high > domain.high:
        raise ValueError(
            f"{name} must {domain.requirement}, but its link gives any value from {floor:g} to {high:g}. "
            "Choose another link or floor, or apply it in torch, and the values are checked"
        )
