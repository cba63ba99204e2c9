"""Wall-clock timing of several callables in turns."""

import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

Timer = Callable[[int], float]
"""Makes that many calls and returns the seconds per call."""

_MIN_ROUNDS = 5
_RUNS_PER_BUDGET = 100
_WARM_UP_CALLS = 5
_WARM_UP_SECONDS = 0.5


@dataclass(frozen=True)
class Timing:
    """Seconds per call."""

    median: float
    lower_quartile: float
    upper_quartile: float
    samples: int

    @property
    def spread(self) -> float:
        """Half the interquartile range, as a share of the median."""
        return (self.upper_quartile - self.lower_quartile) / (2 * self.median)


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def seconds_per_call(call: Callable[[], object], calls: int, device: torch.device) -> float:
    """On a GPU the calls queue as in training, so the slower of host and device sets the time."""
    synchronize(device)
    start = time.perf_counter()
    for _ in range(calls):
        call()
    synchronize(device)
    return (time.perf_counter() - start) / calls


def warm_up(timer: Timer) -> float:
    """Gets compiling and first-use costs out of the way, and returns a rough time per call."""
    timer(1)
    times: list[float] = []
    while len(times) < _WARM_UP_CALLS and sum(times) < _WARM_UP_SECONDS:
        times.append(timer(1))
    return min(times)


def time_in_turns(timers: Sequence[Timer], estimates: Sequence[float], seconds: float) -> list[Timing]:
    """Short runs in shuffled rounds for about `seconds`, so that drift and noise reach every timer alike."""
    calls = [max(1, round(seconds / _RUNS_PER_BUDGET / estimate)) for estimate in estimates]
    samples: list[list[float]] = [[] for _ in timers]
    shuffler = random.Random(0)
    deadline = time.perf_counter() + seconds
    while len(samples[0]) < _MIN_ROUNDS or time.perf_counter() < deadline:
        for index in shuffler.sample(range(len(timers)), len(timers)):
            samples[index].append(timers[index](calls[index]))
    return [_summarize(times) for times in samples]


def _summarize(times: Sequence[float]) -> Timing:
    lower, median, upper = statistics.quantiles(times, n=4, method="inclusive")
    return Timing(median, lower, upper, len(times))
