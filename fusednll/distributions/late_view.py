"""A part's view that was first asked for after a packed loss, whose gradient does not pass through it."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fusednll.core.internals import without_subclass_overrides


class _Late:
    """Computes and passes gradients on as any view does, but refuses to give its own, which falls short."""

    __slots__ = ()
    plain: Tensor  # A view of it, for compiled code, whose first run refuses subclasses.

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        with without_subclass_overrides():
            if torch.compiler.is_dynamo_compiling():
                return function(*_plain(args), **{name: _plain(x) for name, x in (kwargs or {}).items()})
            if _asks_for_the_gradient(function, args):
                raise RuntimeError(
                    "this part's gradient would lack a loss that was packed, and so went straight to the "
                    "head. Ask for part.tensor before taking the loss"
                )
            return function(*args, **(kwargs or {}))


def _plain(argument: Any) -> Any:
    if type(argument) in (tuple, list):
        return type(argument)([_plain(each) for each in argument])
    return argument.plain if isinstance(argument, _Late) else argument


def _asks_for_the_gradient(function: Callable[..., Any], args: Any) -> bool:
    if function is torch.autograd.grad:
        return any(isinstance(x, _Late) for x in args[1])
    if function is Tensor.register_hook:  # FSDP hooks every output, only to learn when backward gets there.
        return not str(getattr(getattr(args[1], "func", args[1]), "__module__", "")).startswith(
            "torch.distributed"
        )
    if function == Tensor.grad.__get__:  # type: ignore[union-attr]
        return args[0].retains_grad  # After `backward(inputs=...)`.
    return function is Tensor.retain_grad


@functools.cache
def _late_type(base: type) -> type:
    return type(base.__name__, (_Late, base), {"__slots__": (), "__reduce_ex__": _as_its_base})  # type: ignore[misc]


def _as_its_base(view: Tensor, protocol: Any) -> Any:
    return view.detach().requires_grad_().__reduce_ex__(protocol)


def guard(view: Tensor) -> None:
    if not (torch.compiler.is_compiling() or isinstance(view, _Late)):
        with torch.inference_mode(False), torch.enable_grad():
            vars(view)["plain"] = view.view_as(view)
        view.__class__ = _late_type(type(view))
