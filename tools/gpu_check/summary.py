"""Where each job stands, as summary.md."""

import json
from collections.abc import Sequence

from tools.gpu_check.journal import FAILED, PASSED, SKIPPED, Journal, Progress
from tools.gpu_check.stages import Job, Stage

_FAILURES_SHOWN = 5  # For each job. The journal has them all.


def progress_of(job: Job, journal: Journal) -> Progress:
    if job.record is None or not job.record.exists():
        return journal.tests(job.name)
    record = json.loads(job.record.read_text())
    passed = {f"{result['group']}: {result['title']}": PASSED for result in record["results"]}
    return Progress(record["planned"], passed | dict.fromkeys(record["failures"], FAILED), record["failures"])


def verdict_of(job: Job, journal: Journal) -> str:
    if progress_of(job, journal).failures or journal.entries("complaint", job=job.name):
        return FAILED
    return journal.last_turn(job.name).get("verdict", "not started")


def _row(stage: Stage, job: Job, journal: Journal) -> str:
    progress = progress_of(job, journal)
    counts = ", ".join(f"{progress.count(each)} {each.lower()}" for each in (PASSED, FAILED, SKIPPED))
    cells = [
        stage.name,
        job.name,
        verdict_of(job, journal),
        f"{journal.seconds(stage.name):.0f}",
        f"{len(progress.outcomes)} of {progress.planned} ran: {counts}"
        if progress.planned
        else journal.last_turn(job.name).get("last_line", "").replace("|", "/"),
    ]
    return f"| {' | '.join(cells)} |"


def render(title: str, stages: Sequence[Stage], journal: Journal) -> str:
    """The table of jobs, then the benchmarks' tables, then the first failures."""
    rows = [_row(stage, job, journal) for stage in stages for job in stage.jobs]
    table = ["| stage | job | verdict | seconds | how far |", "|---|---|---|--:|---|", *rows]
    tables, failures = [], []
    for job in (job for stage in stages for job in stage.jobs):
        if job.record and job.record.with_suffix(".md").exists():
            tables.append(job.record.with_suffix(".md").read_text(encoding="utf-8").strip())
        complaints = [
            ("its output", each["complaint"]) for each in journal.entries("complaint", job=job.name)
        ]
        for name, detail in [*complaints, *progress_of(job, journal).failures.items()][:_FAILURES_SHOWN]:
            failures.append(f"## Failed in {job.name}: {name}\n\n```\n{detail}\n```")
    return "\n\n".join([f"# {title}", "\n".join(table), *tables, *failures]) + "\n"
