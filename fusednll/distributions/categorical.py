"""Classes, on torch's own cross entropy. This family has no kernel here."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions.utils import probs_to_logits

from fusednll.backends.reference import widest_dtype
from fusednll.backends.reference.report import report
from fusednll.core.arguments import require_tensor
from fusednll.distributions.containers import Container
from fusednll.distributions.wrapper_laws import CategoricalLaw
from fusednll.parameters import Part

_LONGEST_NARROW_SUM = 1024


class Categorical(Container, CategoricalLaw):
    """Classes along the last dimension. Unlike torch's, it normalises its parameter only when asked."""

    _validate_args = False
    _holds_probs = False

    def __init__(
        self,
        probs: Tensor | Part | None = None,
        logits: Tensor | Part | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, argument = ("logits", logits) if probs is None else ("probs", probs)
        if argument is None or (probs is not None and logits is not None):
            raise ValueError("Categorical takes exactly one of probs and logits")
        param = argument.tensor if isinstance(argument, Part) else argument
        require_tensor(param, name)
        if not param.is_floating_point():
            raise TypeError(f"{name} must be floating-point, not {param.dtype}")
        if param.ndim == 0 or param.shape[-1] == 0:
            raise ValueError(f"{name} needs a last dimension of classes, but has shape {tuple(param.shape)}")
        self._param, self._num_events, self._holds_probs = param, param.shape[-1], probs is not None
        self._batch_shape, self._event_shape = param.shape[:-1], torch.Size()
        if validate_args and self.probs.isnan().any():
            raise ValueError(f"{name} has rows that make no distribution")

    @property
    def logits(self) -> Tensor:  # type: ignore[override]
        if self._holds_probs:
            return probs_to_logits(self.probs)
        return self._param.log_softmax(-1, dtype=_computed_in(self._param))

    @property
    def probs(self) -> Tensor:  # type: ignore[override]
        if not self._holds_probs:
            return self._param.softmax(-1, dtype=_computed_in(self._param))
        shares = torch.where(self._param < 0, math.nan, self._param).to(_computed_in(self._param))
        return shares / shares.sum(-1, keepdim=True)

    @property
    def mode(self) -> Tensor:
        return self._param.argmax(-1)

    def with_parameter(self, param: Tensor) -> "Categorical":
        return Categorical(probs=param) if self._holds_probs else Categorical(logits=param)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "Categorical":
        return self.with_parameter(self._param.expand(*batch_shape, -1))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'probs' if self._holds_probs else 'logits'}={self._param.shape})"


def cross_entropy(
    distribution: torch.distributions.Categorical, target: Tensor, used: Tensor | None
) -> Tensor:
    """Each element's loss. NaN for a negative, fractional or NaN target, so -100 is not skipped unseen.

    `used` has the batch's shape. A row that is False there gets no gradient, whatever it holds.
    """
    is_ours = isinstance(distribution, Categorical)
    param = distribution._param if is_ours else distribution.logits
    if used is not None:
        param = _without_gradient(param, ~used.unsqueeze(-1))
    index = target.long()
    is_class = (index >= 0) & (index == target)
    index = torch.where(is_class, index, 0).expand(torch.broadcast_shapes(param.shape[:-1], target.shape))
    if isinstance(distribution, Categorical) and distribution._holds_probs:
        share = _chosen(distribution.with_parameter(param).probs, index)
        # A dropped element may point to a class of probability 0, whose logarithm has no slope.
        chosen = torch.where(share == 0, -math.inf, torch.where(share == 0, 1, share).log())
    else:
        chosen = _chosen(param.log_softmax(-1, dtype=_computed_in(param)), index)
    return chosen * torch.where(is_class, -1.0, math.nan)


def report_negatives(
    distribution: torch.distributions.Categorical, target: Tensor, used: Tensor | None
) -> Tensor:
    """0, and the error for a negative class or probability. "given" lends its slots to report them in."""
    if (torch.compiler.is_exporting() or torch.jit.is_tracing()) and torch.onnx.is_in_onnx_export():
        return target.new_zeros((), dtype=torch.float32)  # ONNX has no errors, so the NaN must do.
    zero = report((target < 0).any(), "given", "target")
    if not (isinstance(distribution, Categorical) and distribution._holds_probs):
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


def _computed_in(param: Tensor) -> torch.dtype:
    return torch.promote_types(param.dtype, torch.float32)
