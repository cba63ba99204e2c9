"""What the engine asks of a backend that has kernels. Each such backend is a module of this shape."""

from typing import NamedTuple, Protocol

import torch

from fusednll._native import Plan
from fusednll.core.call import Call, Gradients

# Below this the inputs should still be in L2 for backward, so a second pass is cheap. Not timed on a GPU.
GPU_ONE_PASS_FROM = 1 << 20


class Recheck(NamedTuple):
    """Tells a backward run to compute nothing if the upstream gradient is the one that forward guessed."""

    upstream: torch.Tensor  # One element, on the device. NaN if the upstream values differ among themselves.
    guess: float  # NaN if forward wrote no gradients.
    seen: torch.Tensor  # One float64 in host memory, which receives `upstream`.


class Backend(Protocol):
    ONE_PASS_FROM: int  # From this many elements, a reduced loss writes its gradients during forward.
    IS_ASYNCHRONOUS: bool  # The host may not read the upstream gradient, so `run` gets a Recheck.

    def obstacle(self, device: torch.device) -> str:
        """Why it cannot run on this device, or "" if it can."""

    def run(
        self,
        call: Call,
        plan: Plan,
        loss: torch.Tensor | None,
        gradients: Gradients,
        recheck: Recheck | None = None,
    ) -> None:
        """Fills the outputs that are not None. A run that writes the loss also reports bad values."""


def allocate_partials(count: int, device: torch.device) -> torch.Tensor:
    return torch.empty(count, dtype=torch.float64, device=device)
