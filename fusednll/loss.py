"""`nll`: link, likelihood, mask, weight and reduction in one kernel."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from torch import Tensor
from torch.distributions import Distribution

from fusednll.backends.errors import DomainError
from fusednll.distributions.base import Likelihood
from fusednll.distributions.categorical import Categorical
from fusednll.distributions.classes import class_loss
from fusednll.distributions.dropped import loss_shape
from fusednll.distributions.from_torch import fused_form
from fusednll.distributions.independent import ScalarLoss, loss_by_event
from fusednll.distributions.joint import Joint, PerOutput
from fusednll.distributions.torch_classes import users_name
from fusednll.distributions.unfused import unfused_loss
from fusednll.engine.operands import dense
from fusednll.engine.weighted import Options


def nll(
    distribution: Distribution | Joint,
    target: Any,
    mask: Any = None,
    weight: Any = None,
    ignore_nan: PerOutput[bool] = False,
    dim: PerOutput[int | Sequence[int] | None] = None,
    reduction: PerOutput[str] = "mean",
    constant: PerOutput[str] = "exact",
    beta: PerOutput[float] = 0.0,
    group: Any = None,
) -> Tensor:
    """The negative log-likelihood of `target` under `distribution`.

    Args:
        distribution: any `Distribution`. This package's families, and torch's classes for them, are fused.
            `explain` tells which. For a `Joint`, the result is the sum of `nll_by_output`, and any option
            may be a dict.
        mask: bool. An element that is False here adds exactly 0 to the loss and its gradients.
        weight: non-negative, and gets no gradient. An element of weight 0 is dropped like a masked one.
        ignore_nan: drops the elements whose target is NaN.
        dim: the dimensions to reduce. None is all of them.
        reduction: "none", "sum", or "mean", which divides by the kept elements' total weight.
        constant: "exact" for the true -log p, "drop" without the terms that no parameter affects, or
            "stirling" (Poisson only) for torch's `full=True`.
        beta: for Normal, multiplies each term by `variance.detach() ** beta`.
        group: a process group. The mean divides by the group's average total weight, so that DDP's averaged
            gradient is the single-process one.
    """
    # The constructor is a Python function, whose call and whose guards show in a small loss's time.
    options = tuple.__new__(Options, (ignore_nan, dim, reduction, constant, beta, group, False))
    try:
        if isinstance(distribution, Likelihood) and distribution.keeps_log_prob():  # Likewise a short cut.
            return distribution.compute_loss(target, mask, weight, options)
        if isinstance(distribution, Distribution) and not isinstance(fused := fused_form(distribution), str):
            return _fused_loss(distribution, fused, target, mask, weight, options)
    except DomainError as error:
        raise error.renamed(users_name(cast(Distribution, distribution), error.argument)) from None
    if isinstance(distribution, Distribution):
        return unfused_loss(distribution, dense(target), dense(mask), dense(weight), options)
    joint = require_joint(distribution)
    shared = {"ignore_nan": ignore_nan, "dim": dim, "reduction": reduction, "constant": constant}
    return _total(nll_by_output(joint, target, mask, weight, **shared, beta=beta, group=group))


def require_joint(distribution: object) -> Joint:
    """Of an argument that is no Distribution."""
    if not isinstance(distribution, Joint):
        raise TypeError(f"distribution must be a Distribution or a Joint, not {type(distribution).__name__}")
    return distribution


def _fused_loss(
    distribution: Distribution, fused: Any, target: Any, mask: Any, weight: Any, options: Options
) -> Tensor:
    compute: ScalarLoss = class_loss if isinstance(fused, Categorical) else type(fused).compute_loss
    if fused is distribution:
        return compute(fused, target, mask, weight, options)
    if distribution.event_shape != fused.event_shape:
        return loss_by_event(distribution, fused, dense(target), dense(mask), dense(weight), options, compute)
    try:
        return compute(fused, target, mask, weight, options)
    except ValueError as error:
        if isinstance(target, Tensor) and not (isinstance(error, DomainError) or target.is_nested):
            loss_shape(distribution, target)  # Says what does not fit without the kernel's names.
        raise


def nll_by_output(
    joint: Joint, target: Mapping[str, Tensor], mask: Any = None, weight: Any = None, **options: Any
) -> dict[str, Tensor]:
    """Each output's `nll`. Train on their sum and log them one by one, with no second pass.

    Each option of `nll` is one value for all the outputs, or a dict of values for those that it names.
    """
    if not isinstance(joint, Joint):
        raise TypeError(f"joint must be a Joint, not {type(joint).__name__}")
    losses, failures = {}, []
    for name, arguments in joint.arguments_by_output(target, mask=mask, weight=weight, **options).items():
        try:
            losses[name] = nll(joint[name], **arguments)
        except Exception as error:
            # Raised last: a group's other ranks wait in the later outputs' all-reduces.
            failures.append((name, error))
    if not failures:
        return losses
    name, failure = failures[0]
    for kind in (TypeError, ValueError):
        if isinstance(failure, kind):
            raise kind(f"output {name!r}: {failure}") from failure
    raise failure


def _total(losses: dict[str, Tensor]) -> Tensor:
    first, *others = losses.values()
    if any(loss.shape != first.shape for loss in others):
        shapes = {name: tuple(loss.shape) for name, loss in losses.items()}
        raise ValueError(f"dim and reduction must leave the outputs' losses one shape, not {shapes}")
    return sum(others, first)
