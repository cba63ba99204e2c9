"""What bounds the speed-up: autograd's fixed cost in a small loss, and memory in a large one."""

import math
from dataclasses import replace

from benchmarks.floors import BYTES_ONLY, bytes_only, over_floors
from benchmarks.suite import Options, Suite
from benchmarks.suites import dropins, overhead
from fusednll.bench.contest import Case, Contest
from fusednll.bench.problem import COMPILE, TRAINING

_LARGE = 1 << 21  # Elements. Smaller drop-ins run from cache.


def _beside_its_bytes(case: Case) -> Case:
    def build() -> Contest:
        contest = case.build()
        return replace(contest, peers=[bytes_only(contest), *contest.peers])

    return replace(case, group="memory", build=build, peers=(BYTES_ONLY, COMPILE))


def _cases(options: Options) -> list[Case]:
    large = [x for x in dropins.SUITE.cases(options) if x.group == TRAINING and math.prod(x.shape) > _LARGE]
    return [*overhead.cases(options.settings), *map(_beside_its_bytes, large)]


SUITE = Suite("Losses with no arithmetic, beside the real ones", _cases, over_floors)
