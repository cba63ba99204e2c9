"""Classes, on torch's own cross entropy. This family has no kernel here."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fusednll.core.arguments import require_tensor
from fusednll.parameters import Part


class Categorical(torch.distributions.Categorical):
    """Classes along the last dimension of `logits`. Unlike torch's, it normalises them only when asked."""

    _validate_args = False

    def __init__(self, *, logits: Tensor | Part) -> None:
        logits = logits.tensor if isinstance(logits, Part) else logits
        require_tensor(logits, "logits")
        if not logits.is_floating_point():
            raise TypeError(f"logits must be floating-point, not {logits.dtype}")
        if logits.ndim == 0 or logits.shape[-1] == 0:
            raise ValueError(f"logits needs a last dimension of classes, but has shape {tuple(logits.shape)}")
        self._param, self._num_events = logits, logits.shape[-1]
        self._batch_shape, self._event_shape = logits.shape[:-1], torch.Size()

    @property
    def logits(self) -> Tensor:  # type: ignore[override]
        return _widened(self._param).log_softmax(-1)

    @property
    def probs(self) -> Tensor:  # type: ignore[override]
        return _widened(self._param).softmax(-1)

    @property
    def mode(self) -> Tensor:
        return self._param.argmax(-1)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "Categorical":
        return Categorical(logits=self._param.expand(*batch_shape, -1))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(logits={self._param.shape})"


def cross_entropy(distribution: torch.distributions.Categorical, target: Tensor) -> Tensor:
    """Each element's loss. NaN for a negative, fractional or NaN target, so -100 is not skipped unseen."""
    logits = distribution._param if isinstance(distribution, Categorical) else distribution.logits
    shape, classes = torch.broadcast_shapes(logits.shape[:-1], target.shape), logits.shape[-1]
    index = target.long()
    is_class = (index >= 0) & (index == target)
    losses = torch.nn.functional.cross_entropy(
        _widened(logits).expand(*shape, classes).reshape(-1, classes),
        torch.where(is_class, index, 0).expand(shape).reshape(-1),
        reduction="none",
    )
    return losses.view(shape) * torch.where(is_class, 1.0, math.nan)


def _widened(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32))
