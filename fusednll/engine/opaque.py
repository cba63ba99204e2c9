"""Keeps torch.compile's front end out of our Python, where each name that it reads becomes a guard.

Those guards would cost more than a small loss does. Instead its graph gets one call, which the later stages
run on fake tensors as any other tracer would, and so meet `fusednll::nll`.
"""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from fusednll.backends import selection
from fusednll.backends.reference.report import report, report_kernel
from fusednll.backends.selection import request
from fusednll.core import internals
from fusednll.core.internals import is_in_forward_mode
from fusednll.engine.guards import drop_needless_guards
from fusednll.engine.kernel_operators import KERNELS
from fusednll.engine.operands import has_own_dispatch
from fusednll.engine.operators import REVISION

_Loss = TypeVar("_Loss", bound=Callable[..., Tensor])
_LOSSES: dict[str, Callable[..., Tensor]] = {}  # A graph can hold a name, but not a function.


def may_be_opaque(loss: _Loss) -> _Loss:
    _LOSSES[loss.__name__] = loss
    return loss


def opaque_loss(name: str, operands: tuple[Any, ...], options: dict[str, Any]) -> Tensor | None:
    """Under torch.compile, `name(*operands, **options)`. If None, the caller goes on and is traced.

    The result may depend on no state but what is passed here, and what torch.compile guards on anyway.
    """
    _prepare_compiler()
    return _run(name, "reference" if is_in_forward_mode() else request.name, operands, options)


@internals.assume_constant_result  # So it runs as the compiler meets it, and `import fusednll` needs none.
def _prepare_compiler() -> None:
    internals.allow_in_graph(_run, f"{REVISION} {selection.DEFAULT}")
    for operator, kernel in {**KERNELS, report: report_kernel}.items():
        internals.have_inductor_call(operator, kernel)
    internals.when_tracing_ends(drop_needless_guards)


def _run(name: str, backend: str, operands: tuple[Any, ...], options: dict[str, Any]) -> Tensor | None:
    # Only traced code can keep a number symbolic, or see through a tensor subclass.
    if any(isinstance(x, torch.SymFloat | torch.SymInt) or has_own_dispatch(x) for x in operands):
        return None
    if _holds_tensor(tuple(options.values())):  # As NumPy's scalars become. Its value takes a graph break.
        return None
    with selection.backend(backend) if backend else contextlib.nullcontext():
        try:
            return _LOSSES[name](*operands, **{key: _specialised(x) for key, x in options.items()})
        except (TypeError, ValueError):
            if not any(isinstance(x, Tensor) and internals.is_fake(x) for x in operands):
                raise
            return None  # From here, the error would reach the user as one of the compiler's.


def _holds_tensor(option: Any) -> bool:
    return any(map(_holds_tensor, option)) if isinstance(option, tuple | list) else isinstance(option, Tensor)


def _specialised(option: Any) -> Any:
    if isinstance(option, tuple | list):
        return tuple([_specialised(each) for each in option])
    if isinstance(option, torch.SymFloat):
        return float(option)
    return int(option) if isinstance(option, torch.SymInt) else option
