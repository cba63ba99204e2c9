"""A masked `log_prob` from one call and no look at a value: the dropped elements' gradients are cleared.

That is exact if each element has parameters of its own and all steps are elementwise, which autograd's graph
shows. Whatever a dropped element then sends back reaches only its own entries.
"""

import copy
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.distributions import Distribution, MixtureSameFamily, TransformedDistribution

from fusednll.core.internals import is_watched, saved_tensors_are_hooked
from fusednll.distributions.containers import Container
from fusednll.distributions.stand_ins import between_bounds, declared, has_bounds

# As autograd names their nodes. None of them can shrink a shape, so one that ends as it began never changed.
_ELEMENTWISE = """
    Abs Acos Add Addcdiv Addcmul Alias Asin Asinh Atan Atan2 Atanh Clamp ClampMax ClampMin Clone Cos Cosh
    Digamma Div Elu Erf Erfc Erfinv Exp Expand Expm1 Hypot I0 Lerp Lgamma Log Log10 Log1P Log2 Logaddexp
    Logit LogSigmoid MaskedFill Maximum Minimum Mul NanToNum Neg Pow Reciprocal Relu Rsqrt Rsub Sigmoid
    Sin Sinh Softplus SpecialErfcx SpecialI0E SpecialI1E SpecialLogNdtr SpecialNdtri SpecialXlog1Py Sqrt
    Sub Tan Tanh ToCopy Where Xlogy
"""
_NODES = frozenset(f"{name}Backward{overload}" for name in _ELEMENTWISE.split() for overload in range(4))
# Classes for which a call was wasted. This only saves time.
_failed: weakref.WeakSet[type] = weakref.WeakSet()


def log_prob_with_clearing(distribution: Distribution, target: Tensor, kept: Tensor) -> Tensor | None:
    """None if clearing would not protect every gradient."""
    if is_dynamo_compiling() or is_watched() or distribution.event_shape or type(target) is not Tensor:
        return None
    # A checkpoint's recomputation must save what its first run did, wasted or not.
    if type(distribution) in _failed and not saved_tensors_are_hooked():
        return None
    views: list[Tensor] = []
    if (on_views := _on_views(distribution, kept.shape, views)) is None:
        return None
    value = torch.where(kept, target, _stand_in(distribution, target))
    try:
        log_prob: Tensor = on_views.log_prob(value)
    except Exception:  # If a kept element is at fault, the careful way raises it again.
        return None
    if not _is_elementwise_in(log_prob, [*views, value]):
        _failed.add(type(distribution))
        return None
    for view in views:
        view.register_hook(lambda gradient: None if gradient is None else torch.where(kept, gradient, 0))
    return log_prob


def _on_views(distribution: Distribution, shape: torch.Size, views: list[Tensor]) -> Distribution | None:
    """A copy on views of its parameters, whose hooks then leave the parameters' other uses alone."""
    # A kernel would report a dropped value, and the others have parameters that this does not reach.
    if isinstance(distribution, (Container, MixtureSameFamily, TransformedDistribution)):
        return None
    new = copy.copy(distribution)  # Also with no view, or a lazy property would keep a dropped NaN.
    changes = new.__dict__
    for name, held in distribution.__dict__.items():
        if isinstance(held, Distribution):
            changes[name] = _on_views(held, shape, views)
            if changes[name] is None:
                return None
        elif isinstance(held, Tensor) and held.requires_grad and torch.is_grad_enabled():
            if held.shape != shape:
                return None
            changes[name] = held.view_as(held)
            views.append(changes[name])
    return new


def _stand_in(distribution: Distribution, target: Tensor) -> Any:
    """It has only to get past checks and indexing."""
    support = declared(distribution, "support")
    inner = between_bounds(support) if support is not None and has_bounds(support) else None
    if isinstance(inner, Tensor):
        return inner.detach().to(target.dtype)
    if not target.is_floating_point():
        return target.new_full((), inner or 0)
    return 1.0 if inner is None else inner


def _is_elementwise_in(result: Tensor, inputs: list[Tensor]) -> bool:
    """Whether gradients flow from `result` to nothing else, and only through elementwise steps."""
    if result.grad_fn is None:
        return not result.requires_grad
    seen = {None, *[x.grad_fn for x in inputs]}
    waiting: list[Any] = [result.grad_fn]
    while waiting:
        node = waiting.pop()
        if node not in seen:
            if type(node).__name__ not in _NODES:
                return False
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    return True
