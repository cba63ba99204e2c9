"""A part's view that was first asked for after a packed loss, whose gradient does not pass through it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fusednll.core.internals import without_subclass_overrides

_ASKING_FOR_ITS_GRADIENT = (Tensor.register_hook, Tensor.retain_grad, Tensor.grad.__get__)  # type: ignore[union-attr]


class LateView(Tensor):
    """Computes and passes gradients on as any view does, but refuses to give its own, which falls short."""

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.autograd.grad:
            is_refused = any(isinstance(x, LateView) for x in args[1])
        else:
            is_refused = function in _ASKING_FOR_ITS_GRADIENT
        if is_refused:
            raise RuntimeError(
                "this part's gradient would lack a loss that was packed, and so went straight to the head. "
                "Ask for part.tensor before taking the loss"
            )
        with without_subclass_overrides():
            return function(*args, **(kwargs or {}))


def guarded(view: Tensor) -> Tensor:
    return view.as_subclass(LateView) if not torch.compiler.is_compiling() and type(view) is Tensor else view
