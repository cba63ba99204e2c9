"""Finds the dropped elements of a distribution that has no kernel, and swaps in harmless values.

Zeroing a dropped element's loss is not enough, since autograd would multiply that 0 by its NaN derivative.
"""

import torch
from torch import Tensor
from torch.distributions import Distribution

from fusednll.backends.reference import kept_elements
from fusednll.core.arguments import require_tensor
from fusednll.core.shapes import fits, is_same
from fusednll.distributions.cleared import log_prob_with_clearing
from fusednll.distributions.dropped_targets import harmless_target
from fusednll.distributions.harmless import log_prob_if_harmless
from fusednll.distributions.stand_ins import Replacer, has_suspect_loss, used_by
from fusednll.distributions.total import is_eager_on_cpu
from fusednll.engine.weighted import check_mask_and_weight


def shape_and_kept(
    distribution: Distribution, target: Tensor, mask: Tensor | None, weight: Tensor | None, ignore_nan: bool
) -> tuple[torch.Size, Tensor | None]:
    """Checks the shapes. Returns the unreduced loss's, and which elements are kept, or None for all."""
    if type(target) is not Tensor:
        require_tensor(target, "target")
    shape = loss_shape(distribution, target)
    is_ready = mask is None or (
        type(mask) is Tensor and mask.dtype is torch.bool and is_same(mask.shape, shape)
    )
    if is_ready and weight is None and not ignore_nan:
        return shape, mask
    check_mask_and_weight(mask, weight, shape)
    checked = None
    if ignore_nan and target.is_floating_point():
        event_dims = list(range(-len(distribution.event_shape), 0))
        checked = target.detach().amax(event_dims) if event_dims else target  # One NaN drops its whole event.
    kept = kept_elements(checked, mask, weight)
    return shape, kept if kept is None or is_same(kept.shape, shape) else kept.expand(shape)


def loss_shape(distribution: Distribution, target: Tensor) -> torch.Size:
    """As for the fused families, the target's or the batch's own shape, never a larger one."""
    batch_shape, event_shape = distribution.batch_shape, distribution.event_shape
    if not event_shape and is_same(target.shape, batch_shape):
        return batch_shape
    rank = target.ndim - len(event_shape)
    if rank >= 0 and target.shape[rank:] == event_shape:
        own = target.shape[:rank]
        if fits(batch_shape, own):
            return own
        if fits(own, batch_shape):
            return batch_shape
    raise ValueError(
        f"target of shape {tuple(target.shape)} does not fit a distribution with "
        f"batch_shape {tuple(batch_shape)} and event_shape {tuple(event_shape)}"
    )


def kept_log_prob(distribution: Distribution, target: Tensor, kept: Tensor | None) -> Tensor:
    """Right wherever `kept`. Elsewhere an upstream 0 adds 0 to each gradient. Cheaper ways come first."""
    if kept is not None:
        if (log_prob := log_prob_if_harmless(distribution, target, kept)) is not None:
            return log_prob
        if (log_prob := log_prob_with_clearing(distribution, target, kept)) is not None:
            return log_prob
        if is_eager_on_cpu(target):
            return _log_prob_with_checked_guesses(distribution, target, kept)
        distribution, target = without_dropped(distribution, target, kept)
    return distribution.log_prob(target)


def _log_prob_with_checked_guesses(distribution: Distribution, target: Tensor, kept: Tensor) -> Tensor:
    """As after `without_dropped`. But the host may look, so one of the trials is the result."""
    used, replacer = used_by(kept, distribution.batch_shape), Replacer(may_guess=True)
    replaced = replacer.distribution(distribution, used)
    target = harmless_target(replaced, target, kept)
    if not replacer.has_changed_by_guess():
        return replaced.log_prob(target)
    random_state = torch.get_rng_state()
    try:
        before: Tensor = Replacer(may_guess=False).distribution(distribution, used).log_prob(target)
    except ValueError:  # It checks its parameters, and only the guesses get past that.
        torch.set_rng_state(random_state)
        return replaced.log_prob(target)
    if before.shape != kept.shape:
        return before
    if not has_suspect_loss(before.detach(), kept):
        replacer = Replacer(may_guess=True, is_needed=False)
        replaced = replacer.distribution(distribution, used)
        if not replacer.has_changed_by_guess():
            return before
    torch.set_rng_state(random_state)
    after: Tensor = replaced.log_prob(target)
    return after if _agree_where(kept, before.detach(), after.detach()) else before


def without_dropped(distribution: Distribution, target: Tensor, kept: Tensor) -> tuple[Distribution, Tensor]:
    """The same inputs wherever `kept`, which has the loss's shape."""
    used, replacer = used_by(kept, distribution.batch_shape), Replacer(may_guess=True)
    replaced = replacer.distribution(distribution, used)
    target = harmless_target(replaced, target, kept)
    if not replacer.guesses:
        return replaced, target
    # The guesses stand if no kept loss changes. That is decided on the device, so nothing waits for it.
    try:
        before = _trial(Replacer(may_guess=False).distribution(distribution, used), target)
    except ValueError:  # It checks its parameters, and only the guesses get past that.
        return replaced, target
    after = _trial(replaced, target)
    if before.shape != kept.shape:
        return replaced, target
    is_harmless = _agree_where(kept, before, after)
    return Replacer(is_harmless, has_suspect_loss(before, kept)).distribution(distribution, used), target


def _agree_where(kept: Tensor, before: Tensor, after: Tensor) -> Tensor:
    return (before.isclose(after, rtol=0, atol=0, equal_nan=True) | ~kept).all()


def _trial(distribution: Distribution, target: Tensor) -> Tensor:
    """A `log_prob` that draws random numbers gets the same ones each time, and uses none up."""
    with torch.no_grad():
        if torch.compiler.is_compiling() or (target.is_cuda and torch.cuda.is_current_stream_capturing()):
            return distribution.log_prob(target)
        with torch.random.fork_rng([target.device] if target.is_cuda else [], device_type="cuda"):
            return distribution.log_prob(target)
