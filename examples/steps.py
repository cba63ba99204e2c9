"""What the examples on whole models share: the time and peak memory of whole training steps."""

import functools
import logging
import warnings
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from fusednll.bench.memory import peak_bytes, settle_host_allocator
from fusednll.bench.settings import describe
from fusednll.bench.timing import seconds_per_call, time_in_turns, warm_up

CPU = torch.device("cpu")


def quiet_lightning() -> None:
    """Its banners and tips would bury the results."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")


def compare_steps(
    title: str,
    models: Mapping[str, nn.Module],
    loss_of: Callable[..., Tensor],
    seconds: float,
    device: torch.device = CPU,
) -> None:
    """Prints each model's first loss, and what forward, backward and Adam cost. It trains the models."""
    settle_host_allocator()
    steps = [_training_step(model.train(), loss_of) for model in models.values()]
    losses = []
    for step in steps:
        torch.manual_seed(0)  # The same dropout and latent samples for all.
        losses.append(step().item())
    timers = [functools.partial(seconds_per_call, step, device=device) for step in steps]
    timings = time_in_turns(timers, [warm_up(timer) for timer in timers], seconds)
    print(f"{title}, on {describe(device)}")
    for name, step, loss, timing in zip(models, steps, losses, timings, strict=True):
        print(
            f"  {name:>8}: loss {loss:.4f}, step {timing.median * 1e3:.2f} ms ± {timing.spread:.0%}, "
            f"peak {peak_bytes(step, device) / 2**20:.2f} MiB"
        )


def _training_step(model: nn.Module, loss_of: Callable[..., Tensor]) -> Callable[[], Tensor]:
    optimiser = torch.optim.Adam(model.parameters())

    def step() -> Tensor:
        loss = loss_of(model)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    return step
