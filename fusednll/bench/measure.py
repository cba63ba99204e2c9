"""Measures one case: agreement first, then time, memory and bandwidth."""

import gc
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import torch

from fusednll.bench.agreement import check_agreement, tolerance_for
from fusednll.bench.bandwidth import BEYOND_CACHE_BYTES, copy_bandwidth
from fusednll.bench.contest import Case, Contender, Outputs, Step
from fusednll.bench.memory import peak_bytes, settle_host_allocator
from fusednll.bench.settings import Settings
from fusednll.bench.timing import Timing, seconds_per_call, time_in_turns, warm_up


@dataclass(frozen=True)
class Score:
    timing: Timing
    peak_bytes: int
    extra_bytes: int
    """The peak beyond the loss and the gradients themselves."""
    bandwidth_share: float | None
    """Reading each input and writing each output once in the median time, over copy bandwidth."""


@dataclass(frozen=True)
class Result:
    group: str
    name: str
    title: str
    elements: int
    ours: dict[str, Score]
    peers: dict[str, Score]

    def speedup(self, ours: str, peer: str | None = None) -> float:
        """How many times faster `ours` is than `peer`, or than the fastest peer."""
        rivals = [self.peers[peer]] if peer else self.peers.values()
        return min(rival.timing.median for rival in rivals) / self.ours[ours].timing.median


class _Runner:
    """Calls a contender on its batches in rotation."""

    def __init__(self, contender: Contender, lead_in_calls: int, device: torch.device) -> None:
        self.contender = contender
        self._batches = itertools.cycle(contender.batches)
        self._lead_in_calls = lead_in_calls
        self._device = device

    def time(self, calls: int) -> float:
        with self._ready():
            return seconds_per_call(self._call, calls, self._device)

    def first_outputs(self) -> Outputs:
        with self._ready():
            return self.contender.step(self.contender.batches[0])

    def peak_bytes(self) -> int:
        with self._ready():
            return peak_bytes(lambda: self.contender.step(self.contender.batches[0]), self._device)

    def _call(self) -> None:
        self.contender.step(next(self._batches))

    @contextmanager
    def _ready(self) -> Iterator[None]:
        with self.contender.context():
            for _ in range(self._lead_in_calls):
                self._call()
            yield


def measure(case: Case, settings: Settings) -> Result:
    """Raises `DisagreementError`, before any timing, if a contender is wrong."""
    # Each case compiles afresh for its own shapes, and inherits neither guards nor tensors from the last.
    torch.compiler.reset()
    gc.collect()
    settle_host_allocator()
    torch.manual_seed(0)
    contest = case.build()
    wanted = case.peers if settings.peers is None else settings.peers
    peers = [peer for peer in contest.peers if peer.name in wanted]
    runners = [_Runner(each, contest.lead_in_calls, settings.device) for each in (*contest.ours, *peers)]

    estimates = [warm_up(runner.time) for runner in runners]
    output_bytes = _check_outputs(runners, contest.reference)
    timings = time_in_turns([runner.time for runner in runners], estimates, settings.seconds)

    scores = {}
    for runner, timing, written in zip(runners, timings, output_bytes, strict=True):
        batch = runner.contender.batches[0]
        moved = written + sum(t.nbytes for t in (*batch.tensors, batch.upstream) if t is not None)
        share = None
        if case.streams_its_inputs and moved >= BEYOND_CACHE_BYTES:
            share = moved / timing.median / copy_bandwidth(settings.device)
        peak = runner.peak_bytes()
        scores[runner.contender.name] = Score(timing, peak, max(0, peak - written), share)
    return Result(
        case.group,
        case.name,
        case.title,
        math.prod(case.shape),
        ours={contender.name: scores[contender.name] for contender in contest.ours},
        peers={contender.name: scores[contender.name] for contender in peers},
    )


def _check_outputs(runners: Sequence[_Runner], reference: Step) -> list[int]:
    """Checks the warmed-up contenders, whose path is the one to be timed. Returns their outputs' bytes."""
    expected = cache(reference)
    sizes = []
    for runner in runners:
        batch, outputs = runner.contender.batches[0], runner.first_outputs()
        check_agreement(runner.contender.name, outputs, expected(batch), tolerance_for(batch.tensors))
        sizes.append(sum(output.nbytes for output in outputs))
    return sizes
