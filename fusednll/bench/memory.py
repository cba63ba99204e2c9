"""Peak memory of one call, as torch's allocators see it."""

import itertools
import os
from collections.abc import Callable

import torch

_LARGEST_REUSED_BLOCK = 31 << 20


def settle_host_allocator() -> None:
    """Puts malloc in the state that a training run reaches, whichever cases ran before.

    glibc maps large blocks afresh, page faults and all, until it has seen one as large freed (up to 32 MiB).
    """
    torch.empty(_LARGEST_REUSED_BLOCK, dtype=torch.uint8)


def peak_bytes(call: Callable[[], object], device: torch.device) -> int:
    """The most that `call` holds at once beyond what was allocated before, its results included."""
    if device.type == "cuda":
        # Requested bytes leave out the caching allocator's rounding, which reaches 1 MiB a block.
        torch.cuda.reset_peak_memory_stats(device)
        call_start = torch.cuda.memory_stats(device)["requested_bytes.all.current"]
        call()
        return int(torch.cuda.memory_stats(device)["requested_bytes.all.peak"] - call_start)
    return _peak_host_bytes(call)


def _peak_host_bytes(call: Callable[[], object]) -> int:
    """The CPU allocator keeps no statistics, but tells the profiler of every allocation and release."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or it logs each start and stop over the progress bar.
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate((event.nbytes() for event in events), initial=0))
