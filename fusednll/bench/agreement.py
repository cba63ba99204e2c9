"""Checks that a contender computes the right thing, so that its time means something.

The bounds admit torch's own half-precision arithmetic. The test suite, not this, holds fusednll to its
accuracy promise.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from fusednll.bench.contest import Outputs

_TIGHTEST_TOLERANCE = 1e-3  # Long float32 sums differ by this much with their order.
_ROUNDINGS = 4


class DisagreementError(Exception):
    """A contender's loss or gradients are not the reference's."""


def tolerance_for(inputs: Iterable[Tensor]) -> float:
    coarsest = max(torch.finfo(tensor.dtype).eps for tensor in inputs if tensor.is_floating_point())
    return max(_TIGHTEST_TOLERANCE, _ROUNDINGS * coarsest)


def check_agreement(name: str, actual: Outputs, expected: Outputs, tolerance: float) -> None:
    actual_shapes, expected_shapes = ([tuple(t.shape) for t in outputs] for outputs in (actual, expected))
    if actual_shapes != expected_shapes:
        raise DisagreementError(f"{name} returned shapes {actual_shapes}, not {expected_shapes}")
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        # A loss may lie near 0 by cancellation, so it also gets an absolute allowance.
        what, floor = ("loss", 1.0) if index == 0 else (f"gradient {index}", 0.0)
        errors, sizes = (got.detach() - want).abs_(), want.abs()
        subnormal_step = torch.finfo(got.dtype).smallest_normal * torch.finfo(got.dtype).eps
        # The maximum finds one bad element, and the mean finds a bias that outliers would hide.
        for statistic in (torch.max, torch.mean):
            error = statistic(errors).item()
            allowed = tolerance * (statistic(sizes).item() + floor) + subnormal_step
            if not error <= allowed:  # NaN fails too.
                raise DisagreementError(
                    f"{name}: {statistic.__name__} error of the {what} is {error:.3g}, above {allowed:.3g}"
                )
