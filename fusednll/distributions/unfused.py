"""`nll` for distributions with no kernel: torch gives each element's loss, and the engine does the rest."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.distributions import Distribution

from fusednll.core.call import Operands
from fusednll.core.internals import is_watched
from fusednll.distributions.dropped import kept_log_prob, shape_and_kept
from fusednll.engine.weighted import Options, weighted_loss

UNSIGNED = frozenset({torch.uint16, torch.uint32, torch.uint64})  # Torch has few operators for them.
_WIDE = frozenset({torch.float32, torch.float64})
_PLAIN_MEAN, _PLAIN_SUM = Options(), Options(reduction="sum")
_ZERO = torch.zeros((), dtype=torch.float32, device="cpu")
_FEW = 1 << 15  # Torch sums this many on one thread, and so in one order.


def unfused_loss(
    distribution: Distribution, target: Tensor, mask: Tensor | None, weight: Tensor | None, options: Options
) -> Tensor:
    shape, kept = shape_and_kept(distribution, target, mask, weight, options.ignore_nan)
    try:
        log_prob = kept_log_prob(distribution, target.long() if target.dtype in UNSIGNED else target, kept)
        if log_prob.shape != shape:
            raise ValueError(
                f"{type(distribution).__name__}.log_prob gave shape {tuple(log_prob.shape)}, but the target, "
                f"batch_shape and event_shape call for {tuple(shape)}"
            )
    except Exception:
        _join_the_group(shape, target.device, options)
        raise
    if is_dynamo_compiling() or type(log_prob) is not Tensor or not 0 < log_prob.numel() <= _FEW:
        return 0 - reduced(log_prob, kept, weight, options)  # It spares two passes, and never gives -0.
    if kept is None and log_prob.is_cpu and log_prob.dtype in _WIDE and not is_watched():
        # With nothing to drop and so little to add, entering the engine would cost more than it saves.
        if options == _PLAIN_MEAN:
            return -log_prob.mean()
        if options == _PLAIN_SUM:
            return -log_prob.sum()
    return reduced(-log_prob, kept, weight, options)


def computed(
    losses: Callable[[], Tensor], shape: torch.Size, device: torch.device, options: Options
) -> Tensor:
    try:
        return losses()
    except Exception:
        _join_the_group(shape, device, options)
        raise


def _join_the_group(shape: torch.Size, device: torch.device, options: Options) -> None:
    """Comes before raising, since a group's other ranks are waiting in the mean's all-reduce."""
    if options.group is not None:
        reduced(torch.zeros((), device=device).expand(shape), None, None, options)


class _Given:
    """Losses that were computed elsewhere, as the engine takes a distribution."""

    family = "given"
    along: int | None = None
    links: tuple[str, ...] = ("identity",)
    floors: tuple[float, ...] = (0.0,)

    def __init__(self, losses: Tensor) -> None:
        self.losses = losses

    def operands_for_loss(self) -> tuple[Operands, None]:
        return (self.losses,), None


def reduced(losses: Tensor, kept: Tensor | None, weight: Tensor | None, options: Options) -> Tensor:
    """Masks, weights and reduces what was computed for each element."""
    if options.ignore_nan:
        options = options._replace(ignore_nan=False)
    is_plain = not is_dynamo_compiling() and type(losses) is Tensor and losses.is_cpu and not is_watched()
    no_target = _ZERO if is_plain else losses.new_zeros(())
    return weighted_loss(_Given(losses), no_target, kept, weight, options)
