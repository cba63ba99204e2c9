"""Runs what needs a GPU, the most telling first. Given the same --out again, it goes on where it stopped.

The exit status is 0 if every chosen stage passed, 1 if anything failed, and 3 if there is more to run.
"""

import argparse
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from tools.gpu_check.journal import FAILED, PASSED
from tools.gpu_check.runner import NOT_REHEARSED, Runner
from tools.gpu_check.stages import Plan, Stage
from tools.gpu_check.summary import verdict_of

SECONDS = 570  # With room to spare in ten minutes.


def check(plan: Plan, seconds: float, build: bool, chosen: Sequence[str] = ()) -> int:
    plan.out.mkdir(parents=True, exist_ok=True)
    # These come first in every run, which may be on another machine than the last.
    preparation = [plan.build(), plan.opening()] if build else [plan.opening()]
    runner = Runner(plan, time.monotonic() + seconds, [*preparation, *plan.stages(plan.backends)])

    def verdicts(stages: Sequence[Stage]) -> set[str]:
        return {verdict_of(job, runner.journal) for stage in stages for job in stage.jobs}

    try:
        if build:
            runner.run(plan.build(), plan.build().jobs)
            if verdicts([plan.build()]) != {PASSED}:
                return 1
        runner.run(plan.opening(), plan.opening().jobs)
        opened = [name for name in plan.backends if runner.journal.last_turn(name)["verdict"] == PASSED]
        if not opened:
            return 1
        stages = [stage for stage in plan.stages(opened) if stage.name in chosen or not chosen]
        runner.take_turns(stages)
    finally:
        print(f"\n{runner.write_summary()}")
    found = verdicts([*preparation, *stages])
    return 1 if FAILED in found else 0 if found <= {PASSED, NOT_REHEARSED} else 3


def main(argv: Sequence[str]) -> int:
    names = [stage.name for stage in Plan(Path()).stages(())]
    parser = argparse.ArgumentParser(prog="python -m tools.gpu_check", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="for this run (default: %(default)s)")
    parser.add_argument("--stages", nargs="+", choices=names, default=(), help="run only these")
    parser.add_argument("--seed", type=int, default=0, help="chooses which cases of each test come first")
    parser.add_argument("--no-build", dest="build", action="store_false", help="use the checkout's build")
    parser.add_argument("--rehearse", action="store_true", help="run what a CPU can, at reduced size")
    args = parser.parse_args(argv)
    return check(Plan(args.out.resolve(), args.rehearse, args.seed), args.seconds, args.build, args.stages)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the jobs are stopped too.
    sys.exit(main(sys.argv[1:]))
