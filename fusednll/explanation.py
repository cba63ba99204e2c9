"""`explain`: what `nll` would do, from the functions that decide it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from textwrap import indent
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from fusednll.backends import selection
from fusednll.core.arguments import require_tensor
from fusednll.custom import cpu_loops
from fusednll.distributions.categorical import Categorical
from fusednll.distributions.classes import class_report
from fusednll.distributions.containers import flatten
from fusednll.distributions.from_torch import fused_form
from fusednll.distributions.fusion import Report
from fusednll.distributions.joint import Joint, PerOutput
from fusednll.engine.route import reason_for_reference
from fusednll.families import FAMILIES
from fusednll.loss import require_joint


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `nll` does with some arguments."""

    distribution: str  # The name of its class.
    backend: str  # For a Joint, those of its outputs, joined by ", ".
    kernel: str | None  # The wrappers and family in it, outermost first. None if it has no likelihood.
    reasons: tuple[str, ...] = ()  # Why each part that is not in that kernel is not.
    outputs: Mapping[str, "Explanation"] = field(default_factory=dict)  # A Joint's.

    @property
    def is_fused(self) -> bool:
        """Whether all of it is, for each output."""
        return not self.reasons

    def __repr__(self) -> str:
        if self.outputs:
            lines = [
                f"{self.distribution}:",
                *[indent(f"{name}: {x}", "  ") for name, x in self.outputs.items()],
            ]
            return "\n".join(lines)
        if self.kernel is None:
            verdict = f"not fused, on {self.backend}"
        else:
            verdict = f"{'fused' if self.is_fused else 'partly fused'} as {self.kernel}, on {self.backend}"
        return "\n".join([f"{self.distribution} is {verdict}", *[f"  - {each}" for each in self.reasons]])


def explain(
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
) -> Explanation:
    """What an eager `nll` would do with these arguments: the backend, what is fused, and why anything is not.

    It computes no loss and compiles nothing. Shapes, values and options are left for `nll` to check.
    """
    if isinstance(distribution, Distribution):
        require_tensor(target, "target")
        return _explain_one(distribution, target, mask, weight)
    joint = require_joint(distribution)
    by_output = joint.arguments_by_output(
        target,
        mask=mask,
        weight=weight,
        ignore_nan=ignore_nan,
        dim=dim,
        reduction=reduction,
        constant=constant,
        beta=beta,
        group=group,
    )
    outputs = {name: explain(joint[name], **arguments) for name, arguments in by_output.items()}
    backends = dict.fromkeys(each.backend for each in outputs.values())
    reasons = [f"output {name!r}: {reason}" for name, each in outputs.items() for reason in each.reasons]
    return Explanation(type(joint).__name__, ", ".join(backends), None, tuple(reasons), outputs)


def _explain_one(distribution: Distribution, target: Tensor, mask: Any, weight: Any) -> Explanation:
    name, fused = type(distribution).__name__, fused_form(distribution)
    if isinstance(fused, str):
        report = Report("given", (fused,))
    else:
        report = (
            class_report(fused, target) if isinstance(fused, Categorical) else fused.fusion_report(target)
        )
    backend, detour = _backend(flatten((target, distribution, mask, weight))[0])
    base = report.family.rpartition(".")[2]
    if backend == "cpu" and FAMILIES[base].definition and (detour := cpu_loops.obstacle(base)):
        backend = "reference"
    if detour:
        return Explanation(name, backend, None, (*report.reasons, detour))
    return Explanation(name, backend, None if report.family == "given" else report.family, report.reasons)


def _backend(tensors: list[Tensor]) -> tuple[str, str]:
    """Its name, and why that is the reference, if it is."""
    if reason := reason_for_reference(tuple(tensors)):
        return "reference", reason
    device = next((x.device for x in tensors if not x.is_cpu), torch.device("cpu"))
    if selection.choose(device) is not None:  # It raises or warns as it would for a loss.
        return selection.requested() or selection.default_name(device), ""
    if selection.requested():
        return "reference", "the reference backend, which is plain torch, was asked for"
    return "reference", f"no backend with kernels can run on {device}"
