"""A contender's calls as a CUDA graph, whose replay takes the device's time and little of the host's."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import torch

from fusednll.bench.contest import Contender, Outputs
from fusednll.bench.timing import seconds_per_call
from fusednll.core import internals

_FEWEST_CALLS = 8  # In one graph. Launching a graph takes about as long as a small call runs.

_abandoned: list[torch.cuda.CUDAGraph] = []  # Torch's allocators may still point at these.


class CaptureError(Exception):
    """The calls cannot be made into a graph."""


@dataclass(frozen=True)
class Replay:
    launch: Callable[[], None]
    calls: int
    outputs: Outputs
    """Each launch leaves the results for the contender's first batch here."""
    device: torch.device

    def time(self, launches: int) -> float:
        return seconds_per_call(self.launch, launches, self.device) / self.calls


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


def capture(contender: Contender, device: torch.device) -> Replay:
    """Raises `CaptureError`, and leaves the device fit for use, if the contender cannot be captured."""
    # Autograd ties a leaf to a stream for as long as any loss computed from it lives, so these are new ones.
    batches = [
        replace(batch, parameters=tuple(parameter.detach() for parameter in batch.parameters))
        for batch in contender.batches
    ]
    *others, last = [*batches[1:], batches[0]] * math.ceil(_FEWEST_CALLS / len(batches))

    def calls() -> Outputs:
        for batch in others:
            contender.step(batch)
        return tuple(output.detach() for output in contender.step(last))

    try:
        with contender.context():
            graph, outputs = _record(calls, device)
    except Exception as error:
        raise CaptureError(str(error).strip().partition("\n")[0] or type(error).__name__) from error
    return Replay(graph.replay, len(others) + 1, outputs, device)


def _record(calls: Callable[[], Outputs], device: torch.device) -> tuple[torch.cuda.CUDAGraph, Outputs]:
    stream = _side_stream(device)
    torch.cuda.synchronize(device)
    # This also restores the caller's stream, which `torch.cuda.graph` does not do when a capture fails.
    with torch.cuda.stream(stream):
        try:
            calls()  # Whatever is compiled or allocated once for each stream must be there beforehand.
            with _waiting_forbidden():  # The usual obstacle, found without spoiling a capture.
                calls()
        finally:
            torch.cuda.synchronize(device)
        graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
        try:
            with torch.cuda.graph(graph, pool, stream):
                return graph, calls()
        except Exception:
            _abandon(graph, pool)
            raise


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextlib.contextmanager
def _waiting_forbidden() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def _abandon(graph: torch.cuda.CUDAGraph, pool: tuple[int, int]) -> None:
    """A capture that CUDA has invalidated leaves torch's allocator and random generator still capturing."""
    index = torch.cuda.current_device()
    with contextlib.suppress(RuntimeError):  # Torch got as far as this itself.
        internals.stop_allocating_to_pool(index, pool)
        _abandoned.append(graph)
    generator = torch.cuda.default_generators[index]
    generator.graphsafe_set_state(generator.clone_state())
