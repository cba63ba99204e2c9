"""Classes. classes.py has their loss."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions.utils import probs_to_logits

from fusednll.core.arguments import require_tensor
from fusednll.distributions.containers import Container
from fusednll.distributions.wrapper_laws import CategoricalLaw
from fusednll.parameters import Part


class Categorical(Container, CategoricalLaw):
    """Classes along the last dimension. Unlike torch's, it normalises its parameter only when asked."""

    _event_shape = torch.Size()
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
        shape = param.shape
        if len(shape) == 0 or shape[-1] == 0:
            raise ValueError(f"{name} needs a last dimension of classes, but has shape {tuple(shape)}")
        self._param, self._holds_probs = param, probs is not None
        self._batch_shape, self._num_events = shape[:-1], shape[-1]
        if validate_args and self.probs.isnan().any():
            raise ValueError(f"{name} has rows that make no distribution")

    @property
    def logits(self) -> Tensor:  # type: ignore[override]
        if self._holds_probs:
            return probs_to_logits(self.probs)
        return self._param.log_softmax(-1, dtype=computed_in(self._param))

    @property
    def probs(self) -> Tensor:  # type: ignore[override]
        if not self._holds_probs:
            return self._param.softmax(-1, dtype=computed_in(self._param))
        shares = torch.where(self._param < 0, math.nan, self._param).to(computed_in(self._param))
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


class Normalised(Categorical):
    """On the logits of torch's class, whose constructor has normalised them."""


def computed_in(param: Tensor) -> torch.dtype:
    return torch.promote_types(param.dtype, torch.float32)
