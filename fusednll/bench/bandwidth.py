"""The speed limit of a memory-bound kernel: how fast the device copies."""

from functools import cache, partial

import torch

from fusednll.bench.timing import seconds_per_call, time_in_turns, warm_up

BEYOND_CACHE_BYTES = 1 << 26
"""Calls that move less may run from cache, where copy bandwidth is no limit."""

_COPY_BYTES = {"cpu": 1 << 28, "cuda": 1 << 30}
_SECONDS = 0.3


@cache
def copy_bandwidth(device: torch.device) -> float:
    """Bytes read plus bytes written per second, between buffers whose pages are already mapped."""
    source = torch.rand(_COPY_BYTES[device.type] // 4, device=device)
    destination = torch.empty_like(source)
    timer = partial(seconds_per_call, partial(destination.copy_, source), device=device)
    (timing,) = time_in_turns([timer], [warm_up(timer)], _SECONDS)
    return 2 * source.nbytes / timing.median
