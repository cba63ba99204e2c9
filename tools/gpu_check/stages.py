"""What the check runs, in order of what a first run on a GPU most needs to learn."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

PYTHON = (sys.executable, "-u")
JOURNAL = "journal.jsonl"
BACKENDS = ("cuda", "triton")

_BASICS = ("tests/test_selfcheck.py", "tests/training/test_gpu_manners.py")
_COMPILING = ("tests/training/test_compile.py", "tests/training/test_export.py")
_CORNERS = ("tests/test_gpu_corners.py", "tests/test_cuda_rows.py")
_USES_THE_GPU = "on_cuda or on_triton or on_reference or gpu"
_SANITIZERS = ("memcheck", "racecheck", "initcheck", "synccheck")

# The suite skips a backend that cannot run, which here must not pass for success.
_FIRST_LOSS = """
import sys, time, torch, fusednll as fn
name, device = sys.argv[1:]
x = torch.zeros(5000, device=device, requires_grad=True)
start = time.perf_counter()
with fn.backend(name):
    loss = fn.nll(fn.Poisson(fn.Exp(x)), torch.zeros_like(x), reduction="sum")
    torch.testing.assert_close([loss.item(), *torch.autograd.grad(loss, x)], [5000.0, torch.ones_like(x)])
print(f"{name}: the first loss and gradient took {time.perf_counter() - start:.1f} s")
"""


@dataclass(frozen=True)
class Job:
    name: str
    command: Sequence[str | Path]
    environment: Mapping[str, str] = field(default_factory=dict)
    needs_gpu: bool = False
    record: Path | None = None
    """A benchmark's JSON."""
    complaint: str = ""
    """Output that matches this fails the job, which may be stopped before it gives an exit status."""


@dataclass(frozen=True)
class Stage:
    """Jobs that run side by side."""

    name: str
    seconds: float
    """The length of one turn."""
    jobs: Sequence[Job]


@dataclass(frozen=True)
class Plan:
    out: Path
    rehearse: bool = False
    seed: int = 0

    @property
    def device(self) -> str:
        return "cpu" if self.rehearse else "cuda"

    @property
    def backends(self) -> Sequence[str]:
        return ("cpu", "reference") if self.rehearse else BACKENDS

    def build(self) -> Stage:
        return Stage("build", 300, [Job("build", [*PYTHON, "setup.py", "build_ext", "--inplace"])])

    def opening(self) -> Stage:
        """Has a job named for each backend."""
        losses = [Job(name, [*PYTHON, "-c", _FIRST_LOSS, name, self.device]) for name in self.backends]
        return Stage("backends", 90, [Job("info", [*PYTHON, "-m", "fusednll", "info"]), *losses])

    def stages(self, backends: Sequence[str]) -> list[Stage]:
        """`backends` are those that opened."""
        rest = [f"--ignore={file}" for file in (*_BASICS, *_COMPILING)]
        sample = "on_reference and test_matches_eager_torch" if self.rehearse else _USES_THE_GPU
        compiling = ["-k", "test_strict_export or test_an_empty_batch"] if self.rehearse else []
        check = Job("check", [*PYTHON, "-m", "fusednll", "check"], needs_gpu=True, complaint="FAILED .*")
        return [
            Stage("basics", 90, [self._tests("basics", *_BASICS, needs_gpu=True)]),
            Stage("dropins", 80, [self._benchmark("dropins", backends, "--quick")]),
            Stage("workloads", 120, [self._benchmark("workloads", backends, "--largest-first")]),
            Stage("compile", 70, [self._tests("compile", *_COMPILING, *compiling)]),
            Stage("suite", 150, [self._tests("suite", *rest, "-k", sample)]),
            Stage("sanitizers", 100, [self._sanitizer(tool) for tool in _SANITIZERS]),
            # The command itself begins with the CPU and compiles one kernel at a time, so it waits until
            # "basics" has run its checks and cached their kernels.
            Stage("check", 90, [check]),
        ]

    def _benchmark(self, suite: str, backends: Sequence[str], order: str) -> Job:
        few = {"dropins": ["1024", "--only", "poisson float32"], "workloads": ["3e4", "--only", "student-t"]}
        command = [
            *(*PYTHON, "-m", "benchmarks", suite, order, "--device", self.device, "--seconds", "0.25"),
            *("--backends", *backends, "--peers", "eager", "compile"),
            *("--resume", "--out", str(self.out)),
            *(["--max-elements", *few[suite]] if self.rehearse else []),
        ]
        return Job(suite, command, record=self.out / f"{suite}-{self.device}.json")

    def _tests(self, name: str, *selection: str, needs_gpu: bool = False, beside: int = 1) -> Job:
        """Compiling kernels takes nearly all of the time, so there is a worker for almost every core."""
        workers = max(1, min(14, (os.cpu_count() or 1) - 2) // beside)
        command = [
            *(*PYTHON, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"),
            *("-o", "faulthandler_timeout=40", "--continue-on-collection-errors"),
            *(f"-n{workers}", "--maxschedchunk=1"),  # Or each worker would start far down the order.
            *("-p", "tools.gpu_check.plugin", f"--journal={self.out / JOURNAL}", f"--job={name}"),
            *(f"--order-seed={self.seed}", *selection),
        ]
        return Job(name, command, {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}, needs_gpu)

    def _sanitizer(self, tool: str) -> Job:
        tests = self._tests(tool, *_CORNERS, beside=len(_SANITIZERS))
        # initcheck must also see torch's kernels write the inputs. The others save time by skipping them.
        not_torchs = [] if tool == "initcheck" else ["--kernel-name-exclude", "kns=2at6native"]
        command = [
            *("compute-sanitizer", "--tool", tool, "--target-processes", "all", *not_torchs),
            *("--error-exitcode", "1", "--report-api-errors", "no", "--show-backtrace", "device"),
            *tests.command,
        ]
        # Inside the caching allocator's large blocks, an overrun would go unseen.
        environment = {**tests.environment, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        return Job(tool, command, environment, needs_gpu=True, complaint=r"========= .*\bat .*0x.*")
