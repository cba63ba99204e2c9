"""What stands between fusednll and a larger speed-up: autograd, memory, and an operator's fixed cost."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from benchmarks.floors import BYTES_ONLY, EMPTY_OPERATOR, with_floor
from benchmarks.plots import plot_by_size
from benchmarks.suite import Options, Suite
from benchmarks.suites import dropins, overhead
from benchmarks.suites.families import family_case
from fusednll.bench.contest import Case
from fusednll.bench.measure import Result
from fusednll.bench.problem import COMPILE, GRAD_AND_VALUE, TRAINING
from fusednll.bench.report import markdown_table

_TINY = 16
_RIVALS = (COMPILE, GRAD_AND_VALUE)


def _cases(options: Options) -> list[Case]:
    compiled = [
        family_case(name, "float32", _TINY, options.settings, compiled=True)
        for name in ("normal", "student-t")  # The first is traced, and the second calls the kernels.
    ]
    return [
        *overhead.cases(options.settings),
        *[with_floor(replace(case, group="compiled", peers=(COMPILE,)), EMPTY_OPERATOR) for case in compiled],
        *[
            with_floor(replace(case, peers=_RIVALS), BYTES_ONLY)
            for case in dropins.SUITE.cases(options)
            if case.group == TRAINING
        ],
    ]


def _ceilings(results: Sequence[Result]) -> str:
    """The speed-up that a loss with no arithmetic has."""
    complete = [result for result in results if {BYTES_ONLY, *_RIVALS} <= set(result.peers)]

    def row(label: str, selected: list[Result]) -> list[str]:
        def mean(peer: str) -> float:
            return statistics.geometric_mean(each.peers[peer].timing.median for each in selected)

        return [label, *(f"{mean(peer) / mean(BYTES_ONLY):.2f}x" for peer in _RIVALS)]

    sizes = sorted({result.elements for result in complete})
    rows = [row(str(size), [each for each in complete if each.elements == size]) for size in sizes]
    return markdown_table([f"{BYTES_ONLY} over", *_RIVALS], [*rows, row("all", complete)]) if rows else ""


def _remarks(results: Sequence[Result]) -> str:
    return "\n\n".join(filter(None, [overhead.table(results), _ceilings(results)]))


SUITE = Suite("Losses with no arithmetic, beside the real ones", _cases, plot_by_size, _remarks)
