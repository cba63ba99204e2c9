"""Every result so far, one line of JSON each. Several processes append to it, and any may be killed."""

import contextlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

PASSED, FAILED, SKIPPED, UNFINISHED = "passed", "FAILED", "skipped", "unfinished"


@dataclass
class Progress:
    """How far a job has come through its tests or cases."""

    planned: int = 0
    outcomes: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def count(self, outcome: str) -> int:
        return sum(each == outcome for each in self.outcomes.values())


@dataclass(frozen=True)
class Journal:
    path: Path

    def append(self, **entry: Any) -> None:
        # One write, which starts its own line in case the last was cut short.
        with self.path.open("ab", buffering=0) as file:
            file.write(f"\n{json.dumps(entry)}".encode())

    def entries(self, having: str, **matching: str) -> list[dict[str, Any]]:
        found = []
        for line in self.path.read_text().splitlines() if self.path.exists() else ():
            with contextlib.suppress(json.JSONDecodeError):
                found.append(json.loads(line))
        return [entry for entry in found if having in entry and matching.items() <= entry.items()]

    def tests(self, job: str) -> Progress:
        progress = Progress()
        for entry in self.entries("planned", job=job):
            progress.planned = entry["planned"]
        for entry in self.entries("test", job=job):
            if entry["test"] not in progress.failures:
                progress.outcomes[entry["test"]] = entry["outcome"]
                if entry["outcome"] == FAILED:
                    progress.failures[entry["test"]] = entry["detail"]
        return progress

    def last_turn(self, job: str) -> dict[str, Any]:
        """The `verdict` and the `last_line` of output, or nothing if the job has not run."""
        return ([{}, *self.entries("verdict", job=job)])[-1]

    def seconds(self, stage: str) -> float:
        return sum(entry["seconds"] for entry in self.entries("seconds", stage=stage))
