"""Gives the stages their turns until all have finished or the time is up."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from tools.gpu_check import summary
from tools.gpu_check.journal import FAILED, PASSED, UNFINISHED, Journal
from tools.gpu_check.stages import JOURNAL, Job, Plan, Stage

REPOSITORY = Path(__file__).resolve().parents[2]
NOT_REHEARSED = "not rehearsed"
_SHORTEST_TURN = 0.25  # Of a stage's own. Less would all go on starting up.


class _Running:
    """A job's processes. What they print is copied to the common log as it comes."""

    def __init__(self, job: Job, output: IO[bytes], log: IO[bytes]) -> None:
        self.job, self.printed = job, b""
        self._output, self._log = output, log
        paths = os.pathsep.join(filter(None, [str(REPOSITORY), os.environ.get("PYTHONPATH")]))
        self.process = subprocess.Popen(
            job.command,
            cwd=REPOSITORY,
            env={**os.environ, "PYTHONPATH": paths, **job.environment},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def copy_output(self, to_the_end: bool = False) -> None:
        descriptor = self._output.fileno()
        news = os.pread(descriptor, os.fstat(descriptor).st_size - len(self.printed), len(self.printed))
        if not to_the_end:
            news = news[: news.rfind(b"\n") + 1]
        self.printed += news
        self._log.write(b"".join(b"%s: %s\n" % (self.job.name.encode(), line) for line in news.splitlines()))

    def stop(self) -> None:
        """At once: every result is already on disk, and an interrupt would fail the tests under way."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.copy_output(to_the_end=True)


@dataclass
class Runner:
    plan: Plan
    deadline: float
    """By `time.monotonic`."""
    shown: Sequence[Stage] = field(default_factory=list)
    """The stages that the summary lists."""

    @property
    def journal(self) -> Journal:
        return Journal(self.plan.out / JOURNAL)

    def take_turns(self, stages: Sequence[Stage]) -> None:
        """Each stage has a whole turn, in this run or an earlier one, before any has another."""
        while ready := [stage for stage in stages if self._unfinished(stage) and self._has_time_for(stage)]:
            stage = min(ready, key=lambda stage: self.journal.seconds(stage.name) // stage.seconds)
            self.run(stage, self._unfinished(stage))

    def run(self, stage: Stage, jobs: Sequence[Job]) -> None:
        """One turn."""
        start = time.monotonic()
        # A job that cannot go on where it stopped needs longer than it has had, if it is ever to finish.
        resumes = any(summary.progress_of(job, self.journal).outcomes for job in jobs)
        end = min(self.deadline, start + stage.seconds + (0 if resumes else self.journal.seconds(stage.name)))
        before = {job.name: len(summary.progress_of(job, self.journal).outcomes) for job in jobs}
        with contextlib.ExitStack() as stack:
            log = stack.enter_context((self.plan.out / "log.txt").open("ab", buffering=0))
            running = []
            for job in filter(self._can_start, jobs):
                running.append(_Running(job, stack.enter_context(tempfile.TemporaryFile()), log))
                stack.callback(running[-1].stop)
            while any(each.process.poll() is None for each in running) and time.monotonic() < end:
                time.sleep(0.1)
                for each in running:
                    each.copy_output()
            statuses = [each.process.poll() for each in running]
        for each, status in zip(running, statuses, strict=True):
            self._judge(each, status, before[each.job.name])
        self.journal.append(stage=stage.name, seconds=time.monotonic() - start)
        self.write_summary()
        for job in jobs:
            print(f"{job.name}: {summary.verdict_of(job, self.journal)}", flush=True)

    def write_summary(self) -> str:
        title = "Rehearsal, without a GPU" if self.plan.rehearse else "GPU check"
        text = summary.render(title, self.shown, self.journal)
        (self.plan.out / "summary.md").write_text(text, encoding="utf-8")
        return text

    def _unfinished(self, stage: Stage) -> list[Job]:
        last_turn = self.journal.last_turn
        return [job for job in stage.jobs if last_turn(job.name).get("verdict", UNFINISHED) == UNFINISHED]

    def _has_time_for(self, stage: Stage) -> bool:
        return self.deadline - time.monotonic() >= _SHORTEST_TURN * stage.seconds

    def _can_start(self, job: Job) -> bool:
        if job.needs_gpu and self.plan.rehearse:
            self.journal.append(job=job.name, verdict=NOT_REHEARSED)
        elif not shutil.which(job.command[0]):
            self.journal.append(job=job.name, verdict=FAILED, last_line=f"{job.command[0]} is not on PATH")
        else:
            return True
        return False

    def _judge(self, ended: _Running, status: int | None, done_before: int) -> None:
        job, printed = ended.job, ended.printed.decode(errors="replace")
        if job.complaint and (complaint := re.search(job.complaint, printed)):
            self.journal.append(job=job.name, complaint=complaint[0])
        progress = summary.progress_of(job, self.journal)
        done = len(progress.outcomes)
        if done_before < done < progress.planned:  # Stopped, or crashed with more to learn from the rest.
            verdict = UNFINISHED
            if status is not None:
                self.journal.append(job=job.name, complaint=f"ended early with {status}: {printed[-1000:]}")
        elif status is None and not 0 < progress.planned <= done:
            verdict = UNFINISHED
        else:
            only_skipped = progress.planned and not progress.count(PASSED)
            verdict = FAILED if status or progress.failures or only_skipped else PASSED
        last_line = printed.strip().rpartition("\n")[2][-200:]
        self.journal.append(job=job.name, verdict=verdict, last_line=last_line)
