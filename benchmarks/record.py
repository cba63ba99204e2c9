"""What a suite has found so far, and the files that hold it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from benchmarks.suite import Options
from fusednll.bench.bandwidth import copy_bandwidth
from fusednll.bench.measure import Result
from fusednll.bench.report import render, summarize
from fusednll.bench.settings import describe
from fusednll.cli import info


@dataclass
class Record:
    stem: Path
    description: str
    machine: str
    conditions: dict[str, Any]
    planned: int
    results: list[Result] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def start(name: str, description: str, planned: int, options: Options) -> "Record":
        """Asks the device everything now, so that writing works even once a case has broken it."""
        device = options.settings.device
        bandwidth = copy_bandwidth(device)
        hardware = describe(device)
        conditions = {
            "hardware": hardware,
            "torch": torch.__version__,
            "info": info.report(),
            "copy_bytes_per_second": bandwidth,
            "options": asdict(options),
        }
        marks = ["avx2"] * options.avx2 + [f"perturb{options.perturb}"] * (options.perturb is not None)
        stem = options.out / "-".join([name, device.type, *marks])
        machine = f"{hardware}, torch {torch.__version__}, copy at {bandwidth / 1e9:.0f} GB/s"
        record = Record(stem, description, machine, conditions, planned)
        if options.resume and record.path(".json").exists():
            earlier = json.loads(record.path(".json").read_text())
            if earlier["hardware"] != hardware:
                raise SystemExit(f"--resume: {stem}.json is from {earlier['hardware']}, not {hardware}")
            record.results, record.failures = (
                [*map(Result.from_dict, earlier["results"])],
                earlier["failures"],
            )
        return record

    def path(self, suffix: str) -> Path:
        return self.stem.with_suffix(suffix)

    def write(self, remarks: str = "") -> str:
        """Writes the JSON and the tables, and returns the tables."""
        done = len(self.results) + len(self.failures)
        sections = [
            f"## {self.description}",
            self.machine,
            f"Only {done} of {self.planned} cases have run." if done < self.planned else "",
            render(self.results),
            remarks,
            *(f"FAILED {label}: {error}" for label, error in self.failures.items()),
        ]
        text = "\n\n".join(filter(None, sections)) + "\n"
        data = {
            **self.conditions,
            "planned": self.planned,
            "summary": [asdict(summary) for summary in summarize(self.results)],
            "results": [asdict(result) for result in self.results],
            "failures": self.failures,
        }
        self.stem.parent.mkdir(parents=True, exist_ok=True)
        for suffix, content in ((".json", json.dumps(data, indent=1, default=str)), (".md", text)):
            # Whole or not at all, whenever the process is killed.
            self.path(".draft").write_text(content, encoding="utf-8")
            self.path(".draft").replace(self.path(suffix))
        return text
