"""What forward and backward of a few elements cost the host on each backend: `python -m tools.host_time`.

The GPU backends take CPU tensors, and go their real way to a driver that runs nothing. So the times leave out
the driver's own, and those of torch's GPU allocator and of autograd's hand-over to its GPU thread.
"""

import ctypes
import statistics
import tempfile
import time

import torch

from benchmarks.floors import EMPTY_FUNCTION
from benchmarks.suites import overhead
from fusednll.bench.contest import Case, Contender
from fusednll.bench.report import markdown_table
from fusednll.bench.settings import Settings
from tests.support import stub_driver

BACKENDS = ("cpu", "cuda", "triton")
ROUNDS, CALLS = 41, 200


def microseconds(contender: Contender) -> float:
    batches = [contender.batches[call % len(contender.batches)] for call in range(CALLS)]
    with contender.context():
        contender.step(batches[-1])
        start = time.perf_counter()
        for batch in batches:
            contender.step(batch)
        return (time.perf_counter() - start) / CALLS * 1e6


def row(case: Case) -> list[str]:
    """The contenders take turns, so that a busy moment slows all alike."""
    contest = case.build()
    rounds = [[microseconds(each) for each in (*contest.peers, *contest.ours)] for _ in range(ROUNDS)]
    empty, cpu, cuda, triton = map(statistics.median, zip(*rounds, strict=True))
    cells = (f"{each:.1f} ({each / empty:.2f})" for each in (cpu, cuda, triton))
    return [f"{case.group}: {case.name}", f"{empty:.1f}", *cells, f"{triton / cpu:.2f}"]


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        library = stub_driver.install(directory)
        library.cuCtxSetCurrent(ctypes.c_uint64(0xC0))  # As torch would have.
        rows = [row(case) for case in overhead.cases(Settings(torch.device("cpu"), BACKENDS))]
    print(f"Median microseconds of {ROUNDS} rounds (and over {EMPTY_FUNCTION}'s)\n")
    print(markdown_table(["", EMPTY_FUNCTION, *BACKENDS, "triton / cpu"], rows))


if __name__ == "__main__":
    main()
