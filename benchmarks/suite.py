"""What a suite is, and the options it is run with."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fusednll.bench.contest import Case
from fusednll.bench.measure import Result
from fusednll.bench.settings import Settings


@dataclass(frozen=True)
class Options:
    settings: Settings
    quick: bool
    only: Sequence[str]
    max_elements: int | None
    seed: int
    cases: int | None
    indices: Sequence[int]
    perturb: int | None
    avx2: bool
    out: Path
    largest_first: bool
    resume: bool

    @property
    def on_gpu(self) -> bool:
        return self.settings.device.type == "cuda"

    def perturbed(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Under `--perturb`, a nearby shape that nobody tuned to, fixed by the seed and `shape`."""
        if self.perturb is None:
            return shape
        rng = random.Random(f"{self.perturb}/{shape}")
        return tuple(round(size * rng.uniform(0.7, 1.3)) for size in shape)


Cases = Callable[[Options], Sequence[Case]]


@dataclass(frozen=True)
class Rerun:
    """Cases that need a process of their own, because torch reads their environment only at start-up."""

    cases: Cases
    environment: Mapping[str, str]


@dataclass(frozen=True)
class Suite:
    description: str
    cases: Cases
    remarks: Callable[[Sequence[Result]], str] | None = None
    """What the suite adds below the common tables."""
    reruns: Sequence[Rerun] = ()
    plot: Callable[[Path, Path], None] | None = None
    """Draws the JSON at the first path into the second."""
