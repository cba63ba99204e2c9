"""`python -m tools.gpu_check --out DIR`: everything that needs a GPU, in under 8 minutes and with no network.

Writes a log for each job, the benchmark's files and summary.md to DIR. The exit status is 0 if all passed.
"""

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
PYTHON = (sys.executable, "-u")
PYTEST = (*PYTHON, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider")
GPU_TESTS = "on_cuda or on_triton or gpu"
SECONDS_TO_STOP = 5
REHEARSAL_SLOWDOWN = 5  # A rehearsal may have two cores, and Triton's interpreter.

# The suite skips a backend that cannot run, which here must not pass for success.
REQUIRE_BACKENDS = """
import torch
from fusednll.backends import selection
for name in ("cuda", "triton"):
    selection.resolve(name, torch.device("cuda", 0))
print("cuda and triton can run")
"""


@dataclass(frozen=True)
class Job:
    name: str
    command: Sequence[str | Path]
    environment: Mapping[str, str] = field(default_factory=dict)
    needs_gpu: bool = False


@dataclass(frozen=True)
class Stage:
    """Jobs that run side by side. Time that a stage does not use passes to the next."""

    seconds: int
    jobs: Sequence[Job]
    essential: bool = False


@dataclass(frozen=True)
class Outcome:
    job: str
    verdict: str
    seconds: float = 0
    last_line: str = ""

    @property
    def failed(self) -> bool:
        return self.verdict not in ("passed", "not rehearsed")

    def __str__(self) -> str:
        return f"| {self.job} | {self.verdict} | {self.seconds:.0f} | {self.last_line.replace('|', '/')} |"


def _sanitizer_job(tool: str) -> Job:
    # initcheck must also see torch's kernels write the inputs. The others save time by leaving them alone.
    only_ours = [] if tool == "initcheck" else ["--kernel-name", "kns=fusednll"]
    options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no", *only_ours]
    # Inside the caching allocator's large blocks, an overrun would go unseen.
    environment = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    command = ["compute-sanitizer", *options, *PYTEST, "tests/test_emulator.py"]
    return Job(tool, command, environment, needs_gpu=True)


def stages(out: Path, build: bool, rehearse: bool) -> list[Stage]:
    workers = max(1, min(12, (os.cpu_count() or 1) - 4))
    selection = f"({GPU_TESTS}) and test_matches_eager_torch" if rehearse else GPU_TESTS
    suite = [*PYTEST, f"-n{workers}", "--continue-on-collection-errors", "--durations=20", "-k", selection]
    one_thread = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    sanitizers = map(_sanitizer_job, ("memcheck", "racecheck", "initcheck", "synccheck"))

    reduced = ["--max-elements", "1024", "--only", "poisson", "float32"] if rehearse else []
    benchmark = [*PYTHON, "-m", "benchmarks", "dropins", "--quick", "--seconds", "0.3", *reduced]
    builder = Job("build", [*PYTHON, "setup.py", "build_ext", "--inplace"])
    info = Job("info", [*PYTHON, "-m", "fusednll", "info"])
    backends = Job("backends", [*PYTHON, "-c", REQUIRE_BACKENDS], needs_gpu=True)
    return [
        Stage(90, [builder] if build else [], essential=True),
        Stage(20, [info, backends], essential=True),
        Stage(190, [Job("tests", suite, one_thread), *sanitizers]),
        # A benchmark that is cut short writes nothing, so the one that compiles no peer goes first.
        Stage(40, [Job("benchmark-eager", [*benchmark, "--peers", "eager", "--out", out / "eager"])]),
        Stage(125, [Job("benchmark", [*benchmark, "--out", out])]),
    ]


def _stop(processes: Collection[subprocess.Popen[bytes]]) -> None:
    """Interrupts first, so that pytest prints the failures it has."""
    for number, grace in ((signal.SIGINT, SECONDS_TO_STOP), (signal.SIGKILL, 0)):
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, number)
        time.sleep(grace if processes else 0)


@dataclass(frozen=True)
class Runner:
    tree: Path
    out: Path
    rehearse: bool

    def _start(self, job: Job) -> subprocess.Popen[bytes]:
        environment = {**os.environ, "PYTHONPATH": str(self.tree), **job.environment}
        with (self.out / f"{job.name}.log").open("w") as log:
            return subprocess.Popen(
                job.command, cwd=self.tree, env=environment, stdout=log, stderr=log, start_new_session=True
            )

    def _outcome(self, name: str, verdict: str, start: float) -> Outcome:
        last_line = (self.out / f"{name}.log").read_text(errors="replace").strip().rpartition("\n")[2]
        return Outcome(name, verdict, time.monotonic() - start, last_line[:200])

    def run_stage(self, jobs: Sequence[Job], deadline: float) -> list[Outcome]:
        start, outcomes, running = time.monotonic(), [], {}
        try:
            for job in jobs:
                if job.needs_gpu and self.rehearse:
                    outcomes.append(Outcome(job.name, "not rehearsed"))
                elif not shutil.which(job.command[0]):
                    outcomes.append(Outcome(job.name, "FAILED", last_line=f"{job.command[0]} is not on PATH"))
                else:
                    running[job.name] = self._start(job)
            while running and time.monotonic() < deadline:
                time.sleep(0.2)
                for name in [name for name, process in running.items() if process.poll() is not None]:
                    outcomes.append(
                        self._outcome(name, "FAILED" if running.pop(name).returncode else "passed", start)
                    )
        finally:
            _stop(running.values())
        return outcomes + [self._outcome(name, "OUT OF TIME", start) for name in running]

    def run_all(self, schedule: Sequence[Stage]) -> bool:
        """Rewrites the summary after each stage, so that an interrupted run leaves one."""
        outcomes: list[Outcome] = []
        deadline = time.monotonic()
        for stage in schedule:
            deadline += stage.seconds * (REHEARSAL_SLOWDOWN if self.rehearse else 1)
            latest = self.run_stage(stage.jobs, deadline)
            for outcome in latest:
                print(outcome, flush=True)
            outcomes += latest
            title = "# Rehearsal, without a GPU" if self.rehearse else "# GPU check"
            table = ["| job | verdict | seconds | last line |", "|---|---|---|---|", *map(str, outcomes)]
            (self.out / "summary.md").write_text("\n".join([title, "", *table, ""]))
            if stage.essential and any(outcome.failed for outcome in latest):
                break
        return not any(outcome.failed for outcome in outcomes)


def _copy_with_binary(binary: Path, tree: Path) -> None:
    ignored = shutil.ignore_patterns(".*", "build", "results", "__pycache__", "_native*.so")
    shutil.copytree(REPOSITORY, tree, ignore=ignored, dirs_exist_ok=True)
    shutil.copy(binary, tree / "fusednll")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--binary", type=Path, help="a _native*.so built elsewhere (default: build in place)")
    parser.add_argument("--rehearse", action="store_true", help="run what a CPU can, at reduced size")
    args = parser.parse_args()
    if args.binary and not args.binary.is_file():
        parser.error(f"{args.binary} does not exist")
    out = args.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    # Another build is tried in a copy of the checkout, whose own module stays as it is.
    with tempfile.TemporaryDirectory() as copy:
        if args.binary:
            _copy_with_binary(args.binary, Path(copy))
        runner = Runner(Path(copy) if args.binary else REPOSITORY, out, args.rehearse)
        return 0 if runner.run_all(stages(out, not args.binary, args.rehearse)) else 1


if __name__ == "__main__":
    sys.exit(main())
