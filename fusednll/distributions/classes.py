"""`nll` of a Categorical: on the kernel where it has a row of logits for each target."""

import math

import torch
from torch import Tensor

from fusednll._native import with_stand_ins
from fusednll.backends.errors import DomainError
from fusednll.backends.reference import widest_dtype
from fusednll.backends.reference.report import report
from fusednll.core.shapes import is_covered, is_same
from fusednll.distributions.categorical import Categorical, Normalised, computed_in
from fusednll.distributions.dropped import shape_and_kept
from fusednll.distributions.fusion import Fusion, Report
from fusednll.distributions.stand_ins import used_by
from fusednll.distributions.total import computed, is_eager_on_cpu, loss_of, reduced
from fusednll.distributions.unfused import UNSIGNED
from fusednll.engine.operands import dense
from fusednll.engine.weighted import Options

_LONGEST_NARROW_SUM = 1024
_FIRST_CLASS = torch.zeros((), dtype=torch.int64, device="cpu")


def class_loss(
    distribution: Categorical, target: Tensor, mask: Tensor | None, weight: Tensor | None, options: Options
) -> Tensor:
    if _is_picked(distribution, target):
        if (loss := _picked_loss(distribution, target, dense(mask), dense(weight), options)) is not None:
            return loss
    elif _obstacle(distribution, target):
        return _loss_by_torch(distribution, dense(target), dense(mask), dense(weight), options)
    logits = distribution._param
    fusion = Fusion("categorical", (logits,), ("identity",), (0.0,), (), -1)
    try:
        return fusion.loss(target, mask, weight, options)
    except DomainError as error:
        if error.argument != "room":
            raise
    kept = shape_and_kept(distribution, dense(target), dense(mask), dense(weight), options.ignore_nan)[1]
    labels = dense(target).double().nan_to_num(0, 0)
    largest = (labels if kept is None else torch.where(kept, labels, 0)).max()
    raise IndexError(f"Target {int(largest)} is out of bounds for {logits.shape[-1]} classes")


def class_report(distribution: Categorical, target: Tensor) -> Report:
    if _is_picked(distribution, target):
        why = "torch's Categorical has normalised its logits already; fusednll's fuses that step"
        return Report("given", (why,))
    if reason := _obstacle(distribution, target):
        return Report("given", (f"Categorical is computed by torch, because {reason}",))
    return Report("categorical")


def _obstacle(distribution: Categorical, target: Tensor) -> str | None:
    if distribution._holds_probs:
        return "the kernel takes logits, and not probs"
    if isinstance(target, Tensor) and not is_covered(target.shape, distribution.batch_shape):
        return "its logits are broadcast, and so cost less to normalise before that"
    return None


def _is_picked(distribution: Categorical, target: Tensor) -> bool:
    """The kernel would normalise again. That pays only where launches cost more than exponentials."""
    if type(distribution) is not Normalised or not is_eager_on_cpu(distribution._param):
        return False
    if type(target) is not Tensor or target.is_nested or target.layout is not torch.strided:
        return False
    return target.dtype is torch.int64 and is_same(target.shape, distribution.batch_shape)


def _picked_loss(
    distribution: Categorical, target: Tensor, mask: Tensor | None, weight: Tensor | None, options: Options
) -> Tensor | None:
    """None if a kept target is no class, for which the kernel has the errors."""
    kept = shape_and_kept(distribution, target, mask, weight, options.ignore_nan)[1]
    labels = target if kept is None else with_stand_ins(target, kept, 0, _FIRST_CLASS)
    if labels is None:
        return None
    try:
        log_prob = distribution._param.gather(-1, labels.unsqueeze(-1)).squeeze(-1)
    except (IndexError, RuntimeError):
        return None
    return loss_of(log_prob, kept, weight, options)


def _loss_by_torch(
    distribution: Categorical, target: Tensor, mask: Tensor | None, weight: Tensor | None, options: Options
) -> Tensor:
    shape, kept = shape_and_kept(distribution, target, mask, weight, options.ignore_nan)
    if target.dtype in UNSIGNED:
        target = target.long()
    used = None if kept is None else used_by(kept, distribution.batch_shape)
    labels = target if kept is None else torch.where(kept, target, 0)
    losses = computed(lambda: _cross_entropy(distribution, labels, used), shape, target.device, options)
    return reduced(losses, kept, weight, options) + _report_negatives(distribution, labels, used)


def _cross_entropy(distribution: Categorical, target: Tensor, used: Tensor | None) -> Tensor:
    """Each element's loss. NaN for a negative, fractional or NaN target, so -100 is not skipped unseen.

    `used` has the batch's shape. A row that is False there gets no gradient, whatever it holds.
    """
    param = distribution._param
    if used is not None:
        param = _without_gradient(param, ~used.unsqueeze(-1))
    index = target.long()
    is_class = (index >= 0) & (index == target)
    index = torch.where(is_class, index, 0).expand(torch.broadcast_shapes(param.shape[:-1], target.shape))
    if distribution._holds_probs:
        share = _chosen(Categorical(probs=param).probs, index)
        # A dropped element may point to a class of probability 0, whose logarithm has no slope.
        chosen = torch.where(share == 0, -math.inf, torch.where(share == 0, 1, share).log())
    else:
        chosen = _chosen(param.log_softmax(-1, dtype=computed_in(param)), index)
    return chosen * torch.where(is_class, -1.0, math.nan)


def _report_negatives(distribution: Categorical, target: Tensor, used: Tensor | None) -> Tensor:
    """0, and the error for a negative class or probability. "given" lends its slots to report them in."""
    if (torch.compiler.is_exporting() or torch.jit.is_tracing()) and torch.onnx.is_in_onnx_export():
        return target.new_zeros((), dtype=torch.float32)  # ONNX has no errors, so the NaN must do.
    zero = report((target < 0).any(), "given", "target")
    if not distribution._holds_probs:
        return zero
    is_negative = (distribution._param < 0).any(-1)
    return zero + report((is_negative if used is None else is_negative & used).any(), "given", "loss")


def _without_gradient(param: Tensor, unused: Tensor) -> Tensor:
    """Replacing the rows would copy them all, unless a compiler fuses it. So their gradient is cleared."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return torch.where(unused, 1, param)
    view = param.view_as(param)
    if view.requires_grad:
        view.register_hook(lambda gradient: None if gradient is None else gradient.masked_fill(unused, 0))
    return view


def _chosen(table: Tensor, index: Tensor) -> Tensor:
    """Each index's entry in its row. The rows broadcast, and are not expanded for the gradient either."""
    rows, classes = table.shape[:-1], table.shape[-1]
    if index.numel() == math.prod(rows):
        table = table.reshape(-1, classes)
        if torch.compiler.is_exporting():  # The ONNX exporter gets nll_loss's dynamic shape wrong.
            return table.gather(1, index.reshape(-1, 1)).view(index.shape)
        return -torch.nn.functional.nll_loss(table, index.reshape(-1), reduction="none").view(index.shape)
    starts = torch.arange(0, table.numel(), classes, device=table.device).view(rows)
    # A class that is too large must fail, and not read the next row.
    flat, entries = torch.where(index < classes, starts + index, table.numel()).flatten(), table.flatten()
    if index.numel() > _LONGEST_NARROW_SUM * math.prod(rows):
        entries = entries.to(widest_dtype(table.device))
    # Each is the one whose gradient adds up in a fixed order on that device.
    chosen = entries.index_select(0, flat) if table.device.type == "cpu" else entries[flat]
    return chosen.view(index.shape).to(table.dtype)
