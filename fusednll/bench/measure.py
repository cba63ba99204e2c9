"""Measures one case: agreement first, then time, memory, graph replay and bandwidth."""

import gc
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from fusednll.bench import replay
from fusednll.bench.agreement import DisagreementError, check_agreement, tolerance_for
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
    """Reading each input and writing each output once in the median time, over copy bandwidth.

    On a GPU that time is the replay's.
    """
    replay: Timing | None = None
    """The same call replayed from a CUDA graph."""
    not_captured: str = ""
    """Why a GPU has no replay."""
    inexact: str = ""
    """How a peer's results miss the reference's. Compiled sums sometimes do."""

    @staticmethod
    def from_dict(fields: dict[str, Any]) -> "Score":
        timings: dict[str, Any] = {
            name: Timing(**fields[name]) for name in ("timing", "replay") if fields[name]
        }
        return Score(**fields | timings)


@dataclass(frozen=True)
class Result:
    group: str
    name: str
    title: str
    elements: int
    ours: dict[str, Score]
    peers: dict[str, Score]

    @property
    def scores(self) -> dict[str, Score]:
        return self.ours | self.peers

    def speedup(self, ours: str, peer: str | None = None) -> float:
        """How many times faster `ours` is than `peer`, or than the fastest peer."""
        rivals = [self.peers[peer]] if peer else self.peers.values()
        return min(rival.timing.median for rival in rivals) / self.ours[ours].timing.median

    def replay_speedup(self, ours: str, peer: str) -> float | None:
        mine, theirs = self.ours[ours].replay, self.peers[peer].replay
        return theirs.median / mine.median if mine and theirs else None

    @staticmethod
    def from_dict(fields: dict[str, Any]) -> "Result":
        """The inverse of `dataclasses.asdict`."""
        sides: dict[str, Any] = {
            side: {name: Score.from_dict(score) for name, score in fields[side].items()}
            for side in ("ours", "peers")
        }
        return Result(**fields | sides)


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
    """Raises `DisagreementError` if fusednll is wrong."""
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
    reference = cache(contest.reference)
    # Checked once warm, since that is the path to be timed.
    output_bytes, inexact = [], {}
    for runner in runners:
        outputs = runner.first_outputs()
        output_bytes.append(sum(output.nbytes for output in outputs))
        try:
            _check(runner.contender, outputs, reference)
        except DisagreementError as error:
            if any(runner.contender is each for each in contest.ours):
                raise
            inexact[runner.contender.name] = str(error)
        del outputs
    timings = time_in_turns([runner.time for runner in runners], estimates, settings.seconds)
    peaks = [runner.peak_bytes() for runner in runners]
    # Last, because a capture empties the allocator's cache.
    replays, obstacles = _time_replays([runner.contender for runner in runners], reference, settings)

    scores = {}
    for runner, timing, peak, written in zip(runners, timings, peaks, output_bytes, strict=True):
        name, batch = runner.contender.name, runner.contender.batches[0]
        moved = written + sum(t.nbytes for t in (*batch.tensors, batch.upstream) if t is not None)
        share = None
        if case.streams_its_inputs and moved >= BEYOND_CACHE_BYTES and name not in obstacles:
            share = moved / replays.get(name, timing).median / copy_bandwidth(settings.device)
        extra = max(0, peak - written)
        scores[name] = Score(
            timing, peak, extra, share, replays.get(name), obstacles.get(name, ""), inexact.get(name, "")
        )
    return Result(
        case.group,
        case.name,
        case.title,
        math.prod(case.shape),
        ours={contender.name: scores[contender.name] for contender in contest.ours},
        peers={contender.name: scores[contender.name] for contender in peers},
    )


def _check(contender: Contender, outputs: Outputs, reference: Step, remark: str = "") -> None:
    """Checks the outputs for the contender's first batch."""
    batch = contender.batches[0]
    check_agreement(contender.name + remark, outputs, reference(batch), tolerance_for(batch.tensors))


def _time_replays(
    contenders: Sequence[Contender], reference: Step, settings: Settings
) -> tuple[dict[str, Timing], dict[str, str]]:
    """By name: the timings of those that can be captured, and why the others cannot."""
    graphs, obstacles = {}, {}
    for contender in contenders if replay.has_graphs(settings.device) else ():
        try:
            graphs[contender.name] = graph = replay.capture(contender, settings.device)
        except replay.CaptureError as error:
            obstacles[contender.name] = str(error)
        else:
            graph.launch()
            _check(contender, graph.outputs, reference, ", replayed")
    if not graphs:
        return {}, obstacles
    estimates = [warm_up(graph.time) * graph.calls for graph in graphs.values()]
    timings = time_in_turns([graph.time for graph in graphs.values()], estimates, settings.seconds)
    return dict(zip(graphs, timings, strict=True)), obstacles
