"""torch.nn.functional's Poisson and Gaussian losses, with torch's signatures, results and errors."""

import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import functional as eager
from torch.overrides import handle_torch_function, has_torch_function_variadic

from fusednll.core import internals
from fusednll.core.arguments import as_number, as_tensor_or_number, require_reduction, require_tensor
from fusednll.core.call import Call, fill_slots
from fusednll.core.promotion import result_dtype
from fusednll.core.shapes import fits
from fusednll.engine.eager import native_loss
from fusednll.engine.opaque import may_be_opaque, opaque_loss
from fusednll.engine.route import compute_loss


@may_be_opaque
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`exp(input) - target * input`, or without `log_input`, `input - target * log(input + eps)`.

    `full` adds Stirling's approximation of `log(target!)` where `target > 1`.
    """
    if size_average is not None or reduce is not None:
        reduction = _legacy_reduction(size_average, reduce)
    if has_torch_function_variadic(input, target):
        options = {"log_input": log_input, "full": full, "eps": eps, "reduction": reduction}
        return _override(poisson_nll_loss, eager.poisson_nll_loss, (input, target), options)
    key = "poisson_nll_loss", log_input, full, eps, reduction
    if is_dynamo_compiling():
        options = {"log_input": log_input, "full": full, "eps": eps, "reduction": reduction}
        loss = opaque_loss("poisson_nll_loss", (input, target), options)
    else:
        loss = native_loss(key, None, None, input, target)
    if loss is not None:
        return loss

    require_tensor(input, "input")
    require_tensor(target, "target")
    require_reduction(reduction)
    if type(log_input) is not bool or type(full) is not bool:
        raise TypeError(f"log_input and full must be bool, not {log_input!r} and {full!r}")

    family = "poisson_nll_log_input" if log_input else "poisson_nll_rate_input"
    dtype = result_dtype(family, input, target)
    if dtype is None or (type(eps) is not float and isinstance(eps, Tensor)):
        return eager.poisson_nll_loss(input, target, log_input, full, eps=eps, reduction=reduction)
    eps = as_number(eps, "eps")
    call = Call(family, dtype, reduction, "stirling" if full else "drop", () if log_input else (eps,))
    return compute_loss(call, fill_slots(family, (input, target)), key)


@may_be_opaque
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor | float,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """`(log(c) + (input - target)**2 / c) / 2` with `c = max(var, eps)`. `full` adds `log(2 pi) / 2`.

    `var` has the shape of `input`, or that shape without its last dimension, or that shape with some sizes 1.
    It may also be a scalar.
    """
    if has_torch_function_variadic(input, target, var):
        options = {"full": full, "eps": eps, "reduction": reduction}
        return _override(gaussian_nll_loss, eager.gaussian_nll_loss, (input, target, var), options)
    key = "gaussian_nll_loss", full, eps, reduction
    if is_dynamo_compiling():
        options = {"full": full, "eps": eps, "reduction": reduction}
        loss = opaque_loss("gaussian_nll_loss", (input, target, var), options)
    else:
        loss = native_loss(key, None, None, input, var, target)
    if loss is not None:
        return loss

    require_tensor(input, "input")
    require_reduction(reduction, "is not valid")
    target, var = as_tensor_or_number(target, "target"), as_tensor_or_number(var, "var")

    dtype = result_dtype("gaussian_nll", input, target, var)
    # torch's clamp spreads a NaN `eps`, which the kernels' comparison would ignore.
    if dtype is None or (type(eps) is not float and isinstance(eps, Tensor)) or eps != eps:
        return eager.gaussian_nll_loss(input, target, var, full, eps, reduction)  # type: ignore[arg-type]
    eps = as_number(eps, "eps")
    if not isinstance(var, Tensor):
        if var < 0:
            raise ValueError("var has negative entry/entries")
    elif var.shape != input.shape:
        var = _align_variance(var, input.shape)
    call = Call("gaussian_nll", dtype, reduction, "exact" if full else "drop", (eps,))
    return compute_loss(call, fill_slots(call.family, (input, var, target)), key)


# TorchScript cannot compile the engine, so scripted code calls torch's function. Nor can it compile torch's
# Gaussian loss.
vars(poisson_nll_loss)["__prepare_scriptable__"] = lambda: eager.poisson_nll_loss


def _legacy_reduction(size_average: bool | None, reduce: bool | None) -> str:
    if not is_dynamo_compiling():  # It cannot trace torch's function, which warns.
        return internals.legacy_reduction(size_average, reduce)
    if reduce is not None and not reduce:
        return "none"
    return "mean" if size_average is None or size_average else "sum"


def _align_variance(var: Tensor, shape: torch.Size) -> Tensor:
    if var.ndim == 0:
        return var
    if var.shape == shape[:-1]:
        return var.unsqueeze(-1)
    # No other lower rank: (features,) would change meaning whenever the batch size equals the feature count.
    if var.ndim == len(shape) and fits(var.shape, shape):
        return var
    raise ValueError(f"var is of incorrect size: {tuple(var.shape)} for an input of {tuple(shape)}")


def _override(ours: Callable[..., Tensor], torchs: Callable[..., Tensor], args: Any, options: Any) -> Tensor:
    """Hands the call to __torch_function__. A type that lists the functions it knows has only torch's."""
    try:
        return handle_torch_function(ours, args, *args, **options)
    except TypeError as error:
        # Below this frame is torch's. If every override declined, it raised the error itself.
        if len(list(traceback.walk_tb(error.__traceback__))) > 2:
            raise
    return torchs(*args, **options)
